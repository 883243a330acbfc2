"""What ONNX Runtime's optimiser and quantisers write, against ONNX Runtime."""

import ferrule
import numpy as np
import onnx
import pytest
from oracle import LEVELS, check, normal, operators, parse, session

quantization = pytest.importorskip("onnxruntime.quantization")

IMAGES = [{"x": normal(2, 8, 6, 6, seed=seed)} for seed in range(3)]
TOKENS = [{"ids": np.int32([[1, 5, 2, 0], [7, 3, 3, 9]]), "mask": np.int32([[1, 1, 1, 0], [1, 1, 1, 1]])}]
ACTIVATIONS = ["Relu(c)", "LeakyRelu<alpha=0.3>(c)", "Tanh(c)", "Sigmoid(c)", "HardSigmoid<alpha=0.4, beta=0.3>(c)"]


def classifier():
    """Its means are of nine values, since one of an even number may lie halfway between two quantised ones."""
    text = """(float[N, 8, 6, 6] x) => (float[N, 5] y) {
        c = Conv<pads=[1, 1, 1, 1]>(x, w, b) r = Relu(c) m = MaxPool<kernel_shape=[2, 2]>(r)
        d = Conv(m, v) l = LeakyRelu(d) s = Sigmoid(d) p = Mul(l, s) a = Add(p, m)
        j = Concat<axis=1>(a, m) chosen = Where(even, j, other)
        q = AveragePool<kernel_shape=[3, 3]>(chosen) g = GlobalAveragePool(q)
        f = Flatten(g) h = MatMul(f, u) o = Gemm(h, t, e) y = Softmax(o) }"""
    sizes = {"w": (8, 8, 3, 3), "b": (8,), "v": (8, 8, 1, 1), "u": (16, 16), "t": (16, 5), "e": (5,), "other": (5,)}
    return parse(text, even=np.arange(5) % 2 == 0, **{name: normal(*size, scale=0.2) for name, size in sizes.items()})


def encoder():
    text = """(int32[B, S] ids, int32[B, S] mask) => (float[B, S, 32] y) {
        e, lengths = com.microsoft.EmbedLayerNormalization(ids, mask, words, places, segments, g, b, mask)
        a = com.microsoft.Attention<num_heads=2>(e, w, bias, lengths)
        n = com.microsoft.SkipLayerNormalization(a, e, g, b) h = MatMul(n, u) y = Add(h, b) }"""
    sizes = {"words": (10, 32), "places": (8, 32), "segments": (2, 32), "w": (32, 96), "bias": (96,), "u": (32, 32)}
    model = parse(
        text, g=normal(32), b=normal(32, seed=1), **{k: normal(*size, scale=0.3) for k, size in sizes.items()}
    )
    model.graph.value_info.extend(onnx.helper.make_tensor_value_info(name, 1, ["B", "S", 32]) for name in "eanh")
    return model


def optimised(model, folder, level=LEVELS.ORT_ENABLE_EXTENDED):
    session(model, level, folder / "optimised.onnx")
    return onnx.load(folder / "optimised.onnx")


def quantised_statically(model, feeds, folder, **options):
    class Samples(quantization.CalibrationDataReader):
        def get_next(self, remaining=iter(feeds)):  # noqa: B008
            return next(remaining, None)

    quantization.quantize_static(model, folder / "quantised.onnx", Samples(), **options)
    return onnx.load(folder / "quantised.onnx")


@pytest.mark.parametrize("activation", [*ACTIVATIONS, "Clip(c, low, high)"])
def test_fused_convolutions(activation, tmp_path):
    text = f"(float[N, 8, 6, 6] x) => (float[] y) {{ c = Conv<group=2>(x, w, b) y = {activation} }}"
    weights = {"w": normal(4, 4, 3, 3), "b": normal(4), "low": np.float32(-1), "high": np.float32(2)}
    model = optimised(parse(text, **weights), tmp_path)
    assert operators(model) == {"FusedConv"}
    check(model, IMAGES[0])


def test_a_fused_convolution_adds_before_it_activates():
    text = '(float[N, 8, 6, 6] x) => (float[] y) { y = com.microsoft.FusedConv<activation="Relu">(x, w, "", x) }'
    check(parse(text, w=normal(8, 8, 1, 1)), IMAGES[0])


@pytest.mark.parametrize(
    "activation",
    [*ACTIVATIONS, "Elu<alpha=0.5>(c)", "Selu<gamma=2.0>(c)", "Softplus(c)", "Softsign(c)", "ThresholdedRelu(c)"],
)
def test_fused_products(activation, tmp_path):
    text = f"(float[N, 6] x) => (float[] y) {{ c = Gemm<transB=1, alpha=0.5>(x, w, b) y = {activation} }}"
    model = optimised(parse(text, w=normal(4, 6), b=normal(4)), tmp_path)
    assert operators(model) == {"FusedGemm"}
    check(model, {"x": normal(3, 6)})


def test_a_model_laid_out_for_one_processor_is_explained():
    model = parse("(float[1, 8, 6, 6] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    with pytest.raises(ferrule.Error, match="ORT_ENABLE_EXTENDED"):
        ferrule.build(model)


@pytest.mark.parametrize("level", [None, LEVELS.ORT_ENABLE_EXTENDED, LEVELS.ORT_ENABLE_ALL], ids=str)
@pytest.mark.parametrize("form", ["QOperator", "QDQ"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_static_quantisation(form, level, per_channel, tmp_path):
    options = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
    options |= {"per_channel": per_channel, "reduce_range": True, "extra_options": {"ForceQuantizeNoInputCheck": True}}
    model = quantised_statically(classifier(), IMAGES, tmp_path, **options)
    assert form == "QDQ" or {"QLinearAveragePool", "QLinearSoftmax", "QLinearWhere", "QGemm"} <= operators(model)
    # A value near a tie may round to the next of the 256 steps.
    check(model if level is None else optimised(model, tmp_path, level), *IMAGES, tolerance=1.01 / 256)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantisation(per_channel, tmp_path):
    quantization.quantize_dynamic(encoder(), tmp_path / "quantised.onnx", per_channel=per_channel, reduce_range=True)
    model = onnx.load(tmp_path / "quantised.onnx")
    assert {"QAttention", "QEmbedLayerNormalization"} <= operators(model)
    check(model, *TOKENS, tolerance=1e-3)
    model = optimised(model, tmp_path)
    assert "DynamicQuantizeMatMul" in operators(model)
    check(model, *TOKENS, tolerance=1e-3)


def octets(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("opset", [11, 13])
def test_quantised_softmax_follows_its_operator_set(opset):
    text = f"""(uint8[2, 3, 4] x) => (uint8[] y) {{
        y = com.microsoft.QLinearSoftmax<axis=1, opset={opset}>(x, s, z, t, z) }}"""
    check(parse(text, s=np.float32(0.02), t=np.float32(1 / 256), z=np.uint8(0)), {"x": octets(2, 3, 4)}, tolerance=1)


@pytest.mark.parametrize(("dtype", "axes", "keeps"), [("uint8", (1,), 0), ("int8", (1, -1), 1)])
def test_quantised_means(dtype, axes, keeps):
    """ONNX Runtime defines the operator and has no kernel for it."""
    text = f"""({dtype}[N, 3, 5] x) => ({dtype}[] y) {{
        y = com.microsoft.QLinearReduceMean<axes={list(axes)}, keepdims={keeps}>(x, s, z, t, u) }}"""
    x, zeros = octets(4, 3, 5).view(dtype), np.array([7, 3], dtype)
    model = parse(text, s=np.float32(0.5), z=zeros[0], t=np.float32(0.25), u=zeros[1])
    real = (x - 7.0).mean(axes, keepdims=bool(keeps)) * 0.5
    expected = np.clip(np.rint(real / 0.25) + 3, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    np.testing.assert_array_equal(ferrule.build(model, effort=0)(x), expected, strict=True)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bitsandbytes_weights(quant_type):
    text = f"""(float[N, 15] x) => (float[] y) {{
        y = com.microsoft.MatMulBnb4<K=15, N=7, block_size=16, quant_type={quant_type}>(x, w, s) }}"""
    check(parse(text, w=octets(53), s=normal(7)), {"x": normal(3, 15)})


def test_block_quantised_rows_in_another_order():
    text = """(float[N, 32] x) => (float[] y) {
        y = com.microsoft.MatMulNBits<K=32, N=4, block_size=16, bits=4>(x, w, s, z, g) }"""
    weights = {
        "w": octets(4, 2, 8),
        "s": normal(4, 2),
        "z": normal(4, 2, seed=1),
        "g": np.arange(32, dtype=np.int32) % 2,
    }
    check(parse(text, **weights), {"x": normal(3, 32)}, tolerance=1e-4)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("kind", "bits", "gathered", "quantised"),
    [
        ("UINT8", 8, 0, 1),
        ("UINT8", 4, 0, 1),
        ("UINT8", 2, 0, 1),
        ("INT4", 4, 0, 1),
        ("UINT4", 4, 1, 0),
        ("INT4", 4, 0, 0),
    ],
)
def test_block_quantised_tables(kind, bits, gathered, quantised, has_zero_points):
    def codes(name, *shape):
        if kind == "UINT8":
            return octets(shape[0], -(-shape[1] * bits // 8))
        return onnx.helper.make_tensor(name, getattr(onnx.TensorProto, kind), shape, octets(*shape).ravel() % 8)

    blocks = (3, 40) if quantised == 0 else (36, 3)
    weights = {"t": codes("t", 36, 40), "s": normal(*blocks)} | ({"z": codes("z", *blocks)} if has_zero_points else {})
    settings = f"gather_axis={gathered}, quantize_axis={quantised}, block_size=16, bits={bits}"
    node = f"y = com.microsoft.GatherBlockQuantized<{settings}>(t, x, s{', z' if has_zero_points else ''})"
    check(
        parse(f"(int64[2, 3] x) => (float[] y) {{ {node} }}", 21, **weights),
        {"x": np.array([[0, 35, -1], [17, 99, 2]])},
    )


# ONNX Runtime runs these only on a GPU, so the oracle is the graph that its optimiser makes them from.
FOR_GPUS = {
    "BiasSoftmax<axis=3, is_inner_broadcast=1>(x, rows)": "a = Add(x, rows) y = Softmax(a)",
    "BiasSoftmax<axis=3, is_inner_broadcast=0>(x, plane)": "a = Add(x, plane) y = Softmax(a)",
    "BiasDropout(x, line, x)": "a = Add(x, line) y = Add(a, x)",
    "SwiGLU(x, x)": "s = Sigmoid(x) a = Mul(x, s) y = Mul(a, x)",
    "NhwcConv(x, w)": "a = Transpose<perm=[0, 3, 1, 2]>(x) v = Transpose<perm=[0, 3, 1, 2]>(w) c = Conv(a, v) "
    "y = Transpose<perm=[0, 2, 3, 1]>(c)",
    'NhwcFusedConv<activation="LeakyRelu", activation_params=[0.3], pads=[1, 0, 1, 1]>(x, filters, line, x)': "a = "
    "Transpose<perm=[0, 3, 1, 2]>(x) c = Conv<pads=[1, 0, 1, 1]>(a, filters, line) "
    "t = Transpose<perm=[0, 2, 3, 1]>(c) s = Add(t, x) y = LeakyRelu<alpha=0.3>(s)",
    "SkipGroupNorm<groups=2, activation=0, channels_last=0>(x, g, g, x)": "a = Add(x, x) "
    "y = GroupNormalization<num_groups=2>(a, g, g)",
}


@pytest.mark.parametrize("fused", FOR_GPUS)
def test_fusions_for_gpus(fused):
    sizes = {"rows": (2, 1, 1, 6), "plane": (6, 6), "line": (6,), "w": (4, 3, 2, 6), "g": (8,)}
    sizes["filters"] = 6, 6, 3, 2
    weights = {name: normal(*size) for name, size in sizes.items()}
    ours, theirs = (
        parse(f"(float[2, 8, 6, 6] x) => (float[] y) {{ {nodes} }}", 21, **weights)
        for nodes in (f"y = com.microsoft.{fused}", FOR_GPUS[fused])
    )
    check(ours, IMAGES[0], oracle=theirs)
