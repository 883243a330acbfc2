"""Models that other tools have quantised, against ONNX Runtime."""

import ferrule
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from quantised_models import convolutional, error_of, images, tokens, transformer

QUInt8, QInt8 = quantization.QuantType.QUInt8, quantization.QuantType.QInt8


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(({"x": sample[None]} for sample in self.samples), None)


def as_written(model, x):
    """Without its optimiser, ONNX Runtime computes what the file says, and its AVX2 kernels do not saturate."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


def check(model, x, tolerance, bytes_per_weight, original):
    engine = ferrule.load(ferrule.build(model, effort=0).to_bytes())
    for rows in (x[:1], x[:3]):
        assert error_of(engine(rows), as_written(model, rows)) < tolerance
    weights = sum(np.prod(tensor.dims) for tensor in original.graph.initializer)
    assert len(engine.to_bytes()) < 1.15 * bytes_per_weight * weights + 40_000
    assert ferrule.compare(engine, x[:2]).matches


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
@pytest.mark.parametrize(("activations", "per_channel"), [(QUInt8, True), (QInt8, False)])
@pytest.mark.parametrize(("make", "data"), [(convolutional, images), (transformer, tokens)])
def test_static_quantisation(tmp_path, form, activations, per_channel, make, data):
    original = make()
    path = tmp_path / "quantised.onnx"
    quantization.quantize_static(
        make(), path, Reader(data(8)), form, per_channel=per_channel, reduce_range=True, activation_type=activations
    )
    check(onnx.load(path), data(3, seed=1), 2e-2, 1, original)


@pytest.mark.parametrize(("weights", "per_channel"), [(QInt8, True), (QUInt8, False)])
def test_dynamic_quantisation(tmp_path, weights, per_channel):
    path = tmp_path / "quantised.onnx"
    quantization.quantize_dynamic(transformer(), path, per_channel=per_channel, reduce_range=True, weight_type=weights)
    check(onnx.load(path), tokens(3), 1e-2, 1, transformer())


def test_dynamic_convolutions(tmp_path):
    path = tmp_path / "quantised.onnx"
    quantization.quantize_dynamic(convolutional(), path, reduce_range=True, weight_type=QUInt8)
    check(onnx.load(path), images(3), 1e-2, 1, convolutional())


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [True, False])
def test_blocks_of_weights_stay_packed(model, bits, has_zeros):
    rng = np.random.default_rng(0)
    depth, columns, blocks = 400, 384, 13
    inputs = "x, w, s, z" if has_zeros else "x, w, s"
    made = model(
        f"""(float[N, {depth}] x) => (float[N, {columns}] y) {{
            y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size=32>({inputs})
        }}""",
        w=rng.integers(0, 256, (columns, blocks, 4 * bits), np.uint8),
        s=rng.random(columns * blocks, np.float32),
        z=rng.integers(0, 256, columns * -(-blocks * bits // 8), np.uint8),
    )
    made.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    check(made, rng.standard_normal((3, depth), np.float32), 1e-4, 1, made)


def test_weights_that_are_quantised_in_the_graph_as_pytorch_and_modelopt_export_them(model):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((256, 256), np.float32)
    for codes, most in ((onnx.TensorProto.INT8, 127), (onnx.TensorProto.FLOAT8E4M3FN, 448)):
        made = model(
            """(float[N, 256] x) => (float[N, 256] y) {
                xq = QuantizeLinear(x, s, z)   xd = DequantizeLinear(xq, s, z)
                wq = QuantizeLinear<axis=0>(w, ws, wz)   wd = DequantizeLinear<axis=0>(wq, ws, wz)
                t = Transpose(wd)   p = MatMul(xd, t)   y = Mul(p, ws) }""",
            w=weights,
            s=np.float32(4 / most),
            ws=np.abs(weights).max(1) / np.float32(most),
        )
        zeros = [onnx.helper.make_tensor("z", codes, [], [0]), onnx.helper.make_tensor("wz", codes, [256], [0] * 256)]
        made.graph.initializer.extend(zeros)
        check(made, rng.standard_normal((3, 256), np.float32), 1e-4, 1, made)
