"""One quantised engine on the CPU and on a GPU. A single code that differed would change many in the later layers."""

import ferrule
import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from quantised_models import convolutional, images, parsed
from test_quantised_files import Reader


def on_gpu(engine):
    try:
        return ferrule.load(engine.to_bytes(), device="cuda")
    except ferrule.Error as error:
        if error.code != "no_device":
            raise
        pytest.skip("there is no GPU")


def for_batch(model, batch=64):
    """With an open batch, a GPU would compile kernels for many sizes."""
    del model.graph.value_info[:]
    for port in (model.graph.input[0], model.graph.output[0]):
        port.type.tensor_type.shape.dim[0].dim_value = batch
    return model


def check_same_bits(engine):
    x = images(64, seed=3)
    np.testing.assert_array_equal(on_gpu(engine)(x), engine(x))


def mobile():
    """An inverted residual with ReLU6, and a squeeze-and-excite block."""
    rng = np.random.default_rng(4)
    shapes = {"a": (24, 3, 3, 3), "b": (96, 24, 1, 1), "c": (96, 1, 3, 3), "d": (24, 96, 1, 1)}
    shapes |= {"e": (8, 24, 1, 1), "f": (24, 8, 1, 1), "g": (16, 24, 1, 1)}
    weights = {f"w{name}": rng.standard_normal(size) * (2 / np.prod(size[1:])) ** 0.5 for name, size in shapes.items()}
    weights |= {"low": np.array(0.0), "high": np.array(6.0)}
    text = """(float[N, 3, 16, 16] x) => (float[N, 16, 16, 16] y) {
        stem = Conv<pads=[1, 1, 1, 1]>(x, wa)   wide = Conv(stem, wb)   wide_relu = Clip(wide, low, high)
        filtered = Conv<pads=[1, 1, 1, 1], group=96>(wide_relu, wc)   filtered_relu = Clip(filtered, low, high)
        narrow = Conv(filtered_relu, wd)   block = Add(narrow, stem)
        mean = GlobalAveragePool(block)   hidden = Conv(mean, we)   hidden_relu = Relu(hidden)
        logits = Conv(hidden_relu, wf)   gates = HardSigmoid(logits)   excited = Mul(block, gates)
        y = Conv(excited, wg) }"""
    return parsed(text, weights)


def test_a_calibrated_network_gives_the_same_bits():
    options = {"precision": "int8", "calibrate": images(64), "max_error": np.inf, "effort": 0}
    check_same_bits(ferrule.build(for_batch(convolutional()), device="cpu", outputs=["mixed"], **options))


@pytest.mark.parametrize("make", [convolutional, mobile])
def test_a_quantised_file_gives_the_same_bits(tmp_path, make):
    quantization.quantize_static(make(), tmp_path / "model.onnx", Reader(images(8)), per_channel=True)
    check_same_bits(
        ferrule.build(for_batch(onnx.load(tmp_path / "model.onnx")), device="cpu", precision="int8", effort=0)
    )


@pytest.mark.parametrize(("precision", "layers"), [("int8", 5), ("fp8", 1)])
def test_layers_that_would_gain_nothing_stay_in_floats(precision, layers):
    engine = ferrule.build(
        mobile(), device="cpu", precision=precision, calibrate=images(32), max_error=np.inf, effort=0
    )
    assert engine.info.quantisation.quantised_layers == layers


def test_a_gpu_widens_the_whole_of_a_block_that_it_fuses():
    model = for_batch(mobile(), 1)
    on_gpu(ferrule.build(model, device="cpu", effort=0))
    options = {"precision": "int8", "calibrate": images(40), "max_error": 0.013, "effort": 0}
    block = {"wide", "filtered", "narrow"}
    assert block & set(ferrule.build(model, device="cpu", **options).info.quantisation.widened) == {"wide"}
    assert block <= set(ferrule.build(model, device="cuda", **options).info.quantisation.widened)
