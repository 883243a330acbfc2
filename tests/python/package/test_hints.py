"""Hints name Python's own functions and arguments."""

import pytest

pytest.importorskip("ferrule._native", reason="the Python package is not built; `make test` builds it")

import ferrule  # noqa: E402


def hint_of(call):
    with pytest.raises(ferrule.Error) as caught:
        call()
    return caught.value.hint


def test_hints_name_no_flags(model, tmp_path):
    (prototxt := tmp_path / "net.prototxt").write_text(
        'input: "x" input_shape { dim: 1 dim: 2 } layer { name: "s" type: "Scale" bottom: "x" top: "y" }'
    )
    weights = hint_of(lambda: ferrule.build(prototxt, device="cpu"))
    assert 'weights="FILE.caffemodel"' in weights and "random_weights=True" in weights
    unknown = model("(float[2] x) => (float[2] y) { y = example.Absent(x) }")
    operator = hint_of(lambda: ferrule.build(unknown, device="cpu"))
    assert "outputs=[NAME]" in operator and "ferrule.load_plugin" in operator
    assert "ferrule.build" in hint_of(lambda: ferrule.load(prototxt, device="cpu"))
