"""Engine files that a release saved lie beside the corpus, with the inputs and outputs that it gave."""

import ferrule
import numpy as np
import pytest


def test_released_engines_give_their_saved_outputs(corpus):
    examples = sorted((corpus.parent / "released").glob("*/*.npz"))
    if not examples:
        pytest.skip("there are no released engines beside the corpus")
    for example in examples:
        arrays = dict(np.load(example))
        inputs = {name[3:]: arrays.pop(name) for name in list(arrays) if name.startswith("in:")}
        outputs = ferrule.load(example.with_suffix(".engine"), device="cpu").run(inputs)
        assert {f"out:{name}" for name in outputs} == set(arrays)
        for name, output in outputs.items():
            np.testing.assert_allclose(output, arrays[f"out:{name}"], rtol=1e-4, atol=1e-5, err_msg=example.stem)
