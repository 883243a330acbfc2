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


def check(model, x, tolerance, bytes_per_weight, original, operation="QuantisedProduct"):
    engine = ferrule.load(ferrule.build(model, effort=0).to_bytes())
    for rows in (x[:1], x[:3]):
        assert error_of(engine(rows), as_written(model, rows)) < tolerance
    assert not any(time.step.is_reference for time in engine.profile(x[:3]))
    assert any(operation in time.step.operation for time in engine.profile(x[:3])) or engine.info.device != "cpu"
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
    check(made, rng.standard_normal((3, depth), np.float32), 1e-4, 1, made, "WeightOnlyMatMul")


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("outlier", [3e2, 1e4, -1e9])
def test_an_outlier_costs_its_neighbours_no_digits(model, bits, outlier):
    rng = np.random.default_rng(0)
    most = 2 ** (bits - 1)
    codes = rng.integers(-most, most, (96, 40), np.int8)
    codes[5::16, :20] = 0
    made = model(
        "(float[1, 96] x) => (float[1, 40] y) { d = DequantizeLinear<axis=0, block_size=32>(w, s)  y = MatMul(x, d) }",
        s=np.full((3, 40), 0.01, np.float32),
    )
    kind = onnx.TensorProto.INT4 if bits == 4 else onnx.TensorProto.INT8
    made.graph.initializer.append(onnx.helper.make_tensor("w", kind, codes.shape, codes.flatten().tolist()))
    x = rng.standard_normal((1, 96), np.float32)
    x[0, 5::16] = outlier
    engine = ferrule.build(made, effort=0)
    y, exact = engine(x), x.astype(np.float64) @ codes * 0.01
    assert "WeightOnlyMatMul" in operations(engine, x)
    assert error_of(y[:, :20], exact[:, :20]) < 2e-5
    assert error_of(y[:, 20:], exact[:, 20:]) < 2e-5


def test_dynamic_products_of_whole_bytes_do_not_saturate(model):
    """ONNX Runtime's do on processors without VNNI, so the oracle is integer arithmetic."""
    rng = np.random.default_rng(0)
    weights, x = rng.integers(-127, 128, (384, 96), np.int8), rng.standard_normal((25, 384), np.float32)
    text = """(float[N, 384] x) => (float[N, 96] y) {
        q, scale, zero = DynamicQuantizeLinear(x)   sums = MatMulInteger(q, w, zero)   reals = Cast<to=1>(sums)
        both = Mul(scale, ws)   y = Mul(reals, both) }"""
    scale = (x.max() - x.min()) / np.float32(255)
    zero = np.rint(-x.min() / scale)
    centred = (np.clip(np.rint(x / scale) + zero, 0, 255) - zero).astype(np.int64)
    y = ferrule.build(model(text, w=weights, ws=np.float32(0.01)), effort=0)(x)
    assert error_of(y, centred @ weights * scale * 0.01) < 1e-6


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
        check(made, rng.standard_normal((3, 256), np.float32), 1e-4, 1, made, "QuantisedProduct" if most == 127 else "")


def operations(engine, inputs):
    return [time.step.operation for time in engine.profile(inputs)]


@pytest.fixture(scope="module")
def stored():
    rng = np.random.default_rng(0)
    return {"w": rng.integers(-127, 128, (64, 64), np.int8), "s": np.float32(1 / 512), "z": np.int8(0)}


def fake_quantised(x, stored):
    return np.clip(np.rint(x * 512), -128, 127) / 512 @ (stored["w"] / 512)


def test_weights_stay_codes_after_a_count_that_depends_on_data(model, stored):
    text = """(float[N, 64] x, bool[N] keep) => (float[M, 64] y) {
        wd = DequantizeLinear(w, s)   q = QuantizeLinear(x, s, z)   d = DequantizeLinear(q, s, z)
        first = MatMul(d, wd)   kept = Compress<axis=0>(first, keep)
        q2 = QuantizeLinear(kept, s, z)   d2 = DequantizeLinear(q2, s, z)   y = MatMul(d2, wd) }"""
    engine = ferrule.build(model(text, **stored), device="cpu")
    for count in (3, 9):
        inputs = {"x": np.random.default_rng(count).normal(0, 0.1, (count, 64)).astype(np.float32)}
        inputs["keep"] = np.arange(count) % 2 == 0
        expected = fake_quantised(fake_quantised(inputs["x"], stored)[::2], stored)
        assert error_of(engine.run(inputs)["y"], expected) < 2e-3
        assert sum("QuantisedProduct" in name for name in operations(engine, inputs)) == 2


def test_quantised_layers_inside_a_loop(model, stored):
    text = """(float[2, 64] x, int64 trips) => (float[2, 64] y) {
        y = Loop(trips, "", x) <body = step (int64 i, bool go, float[2, 64] state) => (bool on, float[2, 64] next) {
            on = Identity(go)   wd = DequantizeLinear(w, s)
            q = QuantizeLinear(state, s, z)   d = DequantizeLinear(q, s, z)   next = MatMul(d, wd) }> }"""
    x = np.random.default_rng(0).normal(0, 0.1, (2, 64)).astype(np.float32)
    y = ferrule.build(model(text, **stored))(x, np.array(2))
    assert error_of(y, fake_quantised(fake_quantised(x, stored), stored)) < 2e-3


def test_a_half_precision_model_that_quantises_between_casts(model, stored):
    text = """(float16[1, 64] x) => (float16[1, 64] y) {
        wide = Cast<to=1>(x)   q = QuantizeLinear(wide, s, z)   d = DequantizeLinear(q, s, z)   half = Cast<to=10>(d)
        wd = DequantizeLinear(w, s)   wh = Cast<to=10>(wd)   y = MatMul(half, wh) }"""
    engine = ferrule.build(model(text, **stored), device="cpu")
    x = np.random.default_rng(0).normal(0, 0.1, (5, 64)).astype(np.float16)
    assert error_of(engine(x), fake_quantised(x.astype(np.float32), stored)) < 1e-3
    assert any("QuantisedProduct" in name for name in operations(engine, x))


@pytest.mark.parametrize("width", [3, 20, 200])
def test_a_nan_becomes_the_lowest_code_on_the_cpu(width):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[8, {width}] x) => (uint8[8, {width}] y) '
        "<float s = {0.1}, uint8 z = {100}> { y = QuantizeLinear(x, s, z) }"
    )
    assert not ferrule.build(model, device="cpu")(np.full((8, width), np.nan, np.float32)).any()
