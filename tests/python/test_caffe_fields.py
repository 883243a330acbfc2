"""Fields of a prototxt that Caffe does not have."""

import pytest
from caffe_files import declare, layer, write

INPUT = declare({"x": [1, 2, 4, 4]})
POOL = "pooling_param { kernel_size: 2 }"
SLIPS = {
    "a parameter": (layer("ReLU", "relu_param { negative_slop: 0.1 }"), 'did you mean "negative_slope"'),
    "a fork's parameter": (layer("Pooling", "pooling_param { kernel_size: 2 hole: 2 }"), 'no field "hole"'),
    "a nested parameter": (layer("Reshape", "reshape_param { shape { dim: 0 dims: -1 } }"), 'did you mean "dim"'),
    "a block": (layer("ReLU", "relu_parm { negative_slope: 0.1 }"), 'did you mean "relu_param"'),
    "a shortened block": (layer("Pooling", "pool_param { kernel_size: 2 }"), 'did you mean "pooling_param"'),
    "a parameter outside its block": (layer("Pooling", f"{POOL} stride: 2"), "move it into pooling_param"),
    "a layer's field": (layer("Eltwise", 'botom: "x"'), 'did you mean "bottom"'),
    "a rule": (layer("ReLU", "exclde { phase: TEST }"), 'did you mean "exclude"'),
    "a rule's field": (layer("ReLU", "exclude { phse: TRAIN }"), 'did you mean "phase"'),
    "a layer": (layer("ReLU") + layer("TanH", "", "y", "y").replace("layer", "layr"), 'did you mean "layer"'),
    "an input": ('layer { type: "Input" top: "z" input_param { shape { dim: 1 din: 2 } } }', 'did you mean "dim"'),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_refused_at_its_line(ferrule, tmp_path, slip):
    text, words = SLIPS[slip]
    error = ferrule.fails("build", *write(tmp_path, INPUT + text), "-o", tmp_path / "engine")
    assert words in error and "at line " in error


def test_a_forks_own_blocks_are_named_and_skipped(ferrule, tmp_path):
    text = "quantize: false\n" + layer("Pooling", f"{POOL} quantization_param {{ bits: 8 }} forward_type: FLOAT16")
    said = ferrule("build", *write(tmp_path, INPUT + text), "-o", tmp_path / "engine").stderr
    assert '"quantization_param"' in said and '"quantize"' in said and "forward_type" not in said
