"""What ONNX's node tests leave out, against ONNX Runtime: old operator sets, functions, control flow, ONNX Runtime's
own operators, and one engine at several sizes."""

import numpy as np
import onnx
import onnx_cases
import pytest
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(7)
MODELS = {}


def real(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def whole(high, *shape, dtype=np.int64):
    return RANDOM.integers(0, high, shape).astype(dtype)


def i32(values):
    return np.array(values, np.int32)


def f32(values):
    return np.array(values, np.float32)


def model(name, opset, nodes, inputs, outputs="y", functions="", **weights):
    """`inputs` is a list of sets of inputs; an extent that differs among them is left open."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>'
    proto = onnx.parser.parse_model(f"{header} g () => () {{ {nodes} }} {functions}")
    for key, first in inputs[0].items():
        extents = zip(*(each[key].shape for each in inputs))
        shape = [options[0] if len(set(options)) == 1 else None for options in extents]
        proto.graph.input.append(
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(first.dtype), shape)
        )
    proto.graph.output.extend(helper.make_empty_tensor_value_info(output) for output in outputs.split())
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), key) for key, x in weights.items())
    MODELS[name] = proto, inputs


def sizes(*shapes):
    return [{"x": real(*shape)} for shape in shapes]


IMAGES = sizes((1, 4, 6, 8), (3, 4, 9, 5))
TOKENS = sizes((2, 5, 16), (3, 1, 16))

# Operator sets before the current one.
model("softmax_11", 11, "y = Softmax<axis=2>(x) z = LogSoftmax(x) w = Hardmax<axis=-2>(x)", IMAGES, "y z w")
model("attributes_9", 9, """a = Slice<starts=[1], ends=[99], axes=[2]>(x) b = Clip<min=-0.5, max=0.7>(a)
      c = Pad<pads=[0, 0, 1, 0, 0, 0, 2, 1], value=3.0>(b) d, e = Split<axis=1, split=[1, 3]>(c)
      f = Squeeze<axes=[1]>(d) g = Unsqueeze<axes=[0]>(f) y, i = TopK<k=2, axis=1>(e) z = ReduceSum<axes=[-1]>(g)""",
      IMAGES, "y z")  # fmt: skip
model("upsample_7", 7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)', IMAGES)
model("resize_10", 10, 'y = Resize(x, s) z = Resize<mode="linear">(x, s)', IMAGES, "y z", s=f32([1, 1, 0.6, 2.5]))
model("resize_11", 11, """y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, e, s)
      z = Resize(x, e, e, n)""", IMAGES, "y z", e=f32([]), s=f32([1, 1, 0.7, 1.9]), n=[3, 4, 7, 7])  # fmt: skip
model("group_norm_21", 21, "y = GroupNormalization<num_groups=2>(x, s, b)", IMAGES, s=real(4), b=real(4))
model("roi_10", 10, """y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, r, n)
      z = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, p)""", IMAGES, "y z", n=[0, 0],
      r=f32([[1, 2, 9, 7], [-20, 3, 40, 3.5]]), p=f32([[0, 1, 2, 9, 7], [0, 4, 4, 30, 5]]))  # fmt: skip
model("rearranging", 13, """a = DepthToSpace<blocksize=2, mode="CRD">(x) b = SpaceToDepth<blocksize=2>(a)
      y = Tile(b, r) z = Flatten<axis=-1>(x) v, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)
      w = LpPool<kernel_shape=[2, 3], p=3>(x) n = Shape(x)
      u = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(v, i, n)""",
      IMAGES, "y z i w u", r=[2, 1, 3, 2])  # fmt: skip
for number, (equation, *shapes) in enumerate(
    [
        ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij,jk,...k", (2, 3, 4), (4, 5), (1, 5)),
        ("iji,kj->ki", (3, 4, 3), (2, 4)),
        ("a,Bc->cBa", (3,), (2, 4)),
        ("abcd,dbe->", (2, 3, 4, 5), (5, 3, 2)),
    ]
):
    operands = {f"x{i}": real(*shape) for i, shape in enumerate(shapes)}
    model(f"einsum_{number}", 13, f'y = Einsum<equation="{equation}">({", ".join(operands)})', [operands])

# Functions and control flow.
model("functions", 18, "a = local.Twice<slope=0.5>(x) y = local.Leak(a, x)", IMAGES, functions="""
      <domain: "local", opset_import: ["" : 18]> Leak <alpha: float = 0.25> (v, w) => (r) {
        t = LeakyRelu<alpha: float = @alpha>(v) r = Add(t, w) }
      <domain: "local", opset_import: ["" : 18, "local" : 1]> Twice <slope> (v) => (r) {
        t = local.Leak<alpha: float = @slope>(v, v) r = local.Leak(t, v) }""")  # fmt: skip
model("if_on_data", 18, """s = ReduceSum<keepdims=0>(x) c = Less(s, zero) y = If(c) <
      then_branch = a () => (float[?, ?] t) { t = Concat<axis=0>(x, x) },
      else_branch = b () => (float[?, ?] e) { e = MatMul(x, w) }>""",
      [{"x": -abs(real(2, 3))}, {"x": abs(real(4, 3))}], zero=f32(0), w=real(3, 5))  # fmt: skip
model("if_squeezes", 13, """s = Shape(x) n = Gather(s, one) c = Equal(n, one) v = If(c) <
      then_branch = a () => (t) { t = Squeeze(x, one) }, else_branch = b () => (e) { e = Identity(x) }>
      y = Transpose(v)""", sizes((2, 1, 3), (4, 1, 5)), one=[1])  # fmt: skip
model("while_on_data", 18, """y, z = Loop("", yes, x) <body = b (int64 i, bool c, float[?] v)
      => (bool d, float[?] w, float m) {
      g = Add(v, v) w = Concat<axis=0>(g, x) m = ReduceMax<keepdims=0>(w) d = Less(m, limit) }>""",
      [{"x": f32([1, 2])}, {"x": f32([30])}], "y z", yes=True, limit=f32(50))  # fmt: skip
model("nested_loops", 18, """y, z = Loop(n, yes, x) <body = b (int64 i, bool c, float[3] v)
      => (bool d, float[3] w, float[3] r) { d = Identity(c) r = Neg(v)
      w = Loop(i, yes, v) <body = inner (int64 j, bool e, float[3] p) => (bool f, float[3] q) {
      f = Identity(e) q = Mul(p, x) }> }>""",
      [{"x": real(3), "n": np.array(n)} for n in (4, 1, 0)], "y z", yes=True)  # fmt: skip
model("scan_axes", 18, """y, z = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
      scan_output_axes=[-1], body = b (float[2, 3] p, float[2, 3] v) => (float[2, 3] q, float[2, 3] r) {
      q = Add(p, v) r = Mul(q, s) }>""", sizes((2, 4, 3), (2, 1, 3)), "y z", s=real(2, 3))  # fmt: skip
model("data_decides_shapes", 18, """p = Less(zero, x) i = NonZero(p) j = Transpose(i) v = GatherND(x, j)
      y = Sqrt(v) z = ScatterND(x, j, y)""", [*IMAGES, {"x": -abs(real(1, 4, 2, 2))}], "y z", zero=f32(0))  # fmt: skip

model("sequences", 18, """rows = SplitToSequence<axis=2, keepdims=0>(x) pairs = SplitToSequence<axis=-1>(x, two)
      parts = SplitToSequence<axis=1>(x, extents) n = SequenceLength(pairs) a = SequenceAt(rows, last)
      b = SequenceAt(rows, two) y = SequenceAt(pairs, last) z = SequenceAt(parts, last) e = SequenceEmpty()
      f = SequenceInsert(e, a) g = SequenceInsert(f, b, last) h = SequenceInsert(g, b) k = SequenceErase(h, last)
      w = ConcatFromSequence<axis=1, new_axis=1>(k)""", IMAGES, "n y z w", two=2, last=-1, extents=[1, 3])  # fmt: skip

# Recurrent layers.
SEQUENCES = [{"x": real(5, 3, 4), "n": i32([5, 2, 1])}, {"x": real(2, 1, 4), "n": i32([2])}]
for kind, gates, settings, results in [
    ("LSTM", 4, "clip=0.8, input_forget=1", "y h c"),
    ("GRU", 3, "linear_before_reset=1", "y h"),
    ("RNN", 1, 'activations=["LeakyRelu", "HardSigmoid"], activation_alpha=[0.3, 0.4], activation_beta=[0.6]', "y h"),
]:
    call = f'{results.replace(" ", ", ")} = {kind}<hidden_size=6, direction="bidirectional", {settings}>(x, w, r, b, n)'
    model(kind, 14, call, SEQUENCES, results, w=real(2, 6 * gates, 4), r=real(2, 6 * gates, 6), b=real(2, 12 * gates))
STATES = [
    {"x": real(steps, 3, 4), "n": i32([steps, 0, 1]), "s": real(2, 3, 6), "t": real(2, 3, 6)} for steps in (1, 300)
]
model("LSTM_from_states", 14, 'y, h, c = LSTM<hidden_size=6, direction="bidirectional">(x, w, r, b, n, s, t, p)',
      STATES, "y h c", w=real(2, 24, 4), r=real(2, 24, 6) / 4, b=real(2, 48), p=real(2, 18) / 4)  # fmt: skip
model("GRU_resetting_first", 14, 'y, h = GRU<hidden_size=6, direction="reverse">(x, w, r, b, n, s)',
      [{"x": real(steps, 3, 4), "n": i32([steps, 0, 1]), "s": real(1, 3, 6)} for steps in (1, 300)], "y h",
      w=real(1, 18, 4), r=real(1, 18, 6) / 4, b=real(1, 36))  # fmt: skip
model("RNN_with_weights_as_inputs", 14, "y, h = RNN<hidden_size=6>(x, w, r)",
      [{"x": real(steps, 2, 4), "w": real(1, 6, 4), "r": real(1, 6, 6) / 4} for steps in (2, 7)], "y h")  # fmt: skip

# Quantised operators. Rows this long have sums that float32 cannot hold.
model("deep_integer_product", 13, "y = MatMulInteger(x, w, z)",
      [{"x": 255 - whole(9, rows, 3000, dtype=np.uint8)} for rows in (1, 3)],
      w=255 - whole(9, 3000, 5, dtype=np.uint8), z=np.uint8(1))  # fmt: skip
CODES = {"s": f32(0.05), "z": np.uint8(120), "t": f32(0.0713)}
model("quantised_convolution", 13, """q = QuantizeLinear(x, s, z)
      c = QLinearConv<pads=[1, 1, 1, 1]>(q, s, z, w, ws, wz, t, z, b)
      a = com.microsoft.QLinearAdd(c, t, z, q, s, z, t, z) m = com.microsoft.QLinearSigmoid(a, t, z, s, z)
      j = com.microsoft.QLinearConcat<axis=1>(t, z, a, t, z, m, s, z) y = DequantizeLinear(j, t, z)
      i = ConvInteger(q, w, z)""", IMAGES, "y i", w=whole(255, 4, 4, 3, 3, dtype=np.uint8),
      wz=np.full(4, 128, np.uint8),
      ws=f32([0.001, 0.002, 0.0015, 0.0007]), b=whole(999, 4, dtype=np.int32), **CODES)  # fmt: skip
model("quantised_products", 13, """y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, z, b) q = QuantizeLinear(x, s, z)
      v = com.microsoft.MatMulIntegerToFloat(q, w, s, t, z, z, b) f = Flatten<axis=2>(q)
      g = com.microsoft.QGemm<alpha=0.5>(f, s, z, w, t, z, c)""", TOKENS, "y v g", ws=f32(0.01), b=real(6),
      w=whole(255, 16, 6, dtype=np.uint8), c=whole(999, 6, dtype=np.int32), **CODES)  # fmt: skip
model("four_bit_weights", 18, """y = com.microsoft.MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, w, s, z)
      v = com.microsoft.MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, w, s)""", sizes((2, 3, 40), (1, 1, 40)), "y v",
      w=whole(256, 6, 3, 8, dtype=np.uint8), s=real(6, 3) / 8, z=whole(256, 6, 2, dtype=np.uint8))  # fmt: skip

# What ONNX Runtime's transformer optimiser writes.
MASKED = [{"x": real(2, 5, 16), "m": i32([[1, 1, 1, 0, 0], [1] * 5])}, {"x": real(1, 2, 16), "m": i32([[1, 0]])}]
NORM = {"g": real(16), "b": real(16)}
model("bert_layer", 17, """e, n = com.microsoft.EmbedLayerNormalization(i, m, words, places, segments, g, b, m)
      a = com.microsoft.Attention<num_heads=4>(e, w, wb, n)
      s, "", "", t = com.microsoft.SkipLayerNormalization<epsilon=1e-5>(a, e, g, b, g) u = com.microsoft.BiasGelu(s, b)
      v = com.microsoft.FastGelu(u, g) k = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>(v, t, g)
      q = com.microsoft.QuickGelu(k) r = SimplifiedLayerNormalization(q, g)
      y = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(r, x)""",
      [each | {"i": whole(9, *each["m"].shape, dtype=np.int32)} for each in MASKED],
      words=real(9, 16), places=real(8, 16), segments=real(2, 16), w=real(16, 48) / 4, wb=real(48), **NORM)  # fmt: skip
model("gpt_attention", 17, "y, present = com.microsoft.Attention<num_heads=4, unidirectional=1>(x, w, b, m, past)",
      [{"x": real(2, new, 16), "past": real(2, 2, 4, old, 4),
        "m": i32([[1] * (old + new), [1] * (old + new - 1) + [0]])}
       for old, new in [(0, 3), (3, 2)]], "y present", w=real(16, 48) / 4, b=real(48))  # fmt: skip
model("multi_head_attention", 17, """k = Neg(x) v = Abs(x)
      y, pk, pv = com.microsoft.MultiHeadAttention<num_heads=2, scale=0.3>(x, k, v, b, m)
      z, qk, qv = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, v, "", "", "", pk, pv)""",
      MASKED, "y z qk", b=real(48))  # fmt: skip
ANGLES = {"cos": np.cos(f32(np.outer(range(9), range(8)))), "sin": np.sin(f32(np.outer(range(9), range(8))))}
model("rotary", 17, """y = com.microsoft.RotaryEmbedding(x, start, cos, sin)
      z = com.microsoft.RotaryEmbedding<interleaved=1, num_heads=1, rotary_embedding_dim=16>(x, start, cos, sin)""",
      sizes((2, 5, 32), (1, 1, 32)), "y z", start=[2], **ANGLES)  # fmt: skip
model("grouped_query_attention", 17, """y, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2,
      do_rotary=1, local_window_size=3>(x, "", "", pk, pv, lengths, total, cos, sin)""",
      [{"x": real(2, new, 128), "pk": real(2, 2, old, 16), "pv": real(2, 2, old, 16),
        "lengths": i32([old + new - 1] * 2), "total": i32(old + new)} for old, new in [(0, 5), (5, 1)]],
      "y k v", **ANGLES)  # fmt: skip


def scattered_boxes(count, spread, odd=0.0):
    """Sizes over three orders of magnitude, and one coordinate that is `odd`."""
    corner = real(2, count, 2) * spread
    boxes = np.concatenate([corner, corner + np.exp(real(2, count, 2))], -1)
    boxes[1, 0, 2] = odd
    return {"b": boxes, "s": real(2, 3, count)}


model("suppression", 11, "y = NonMaxSuppression(b, s, n, t) z = NonMaxSuppression(b, s, n)",
      [scattered_boxes(600, 1), scattered_boxes(900, 8), scattered_boxes(50, 2, 1e30), scattered_boxes(1, 0)],
      "y z", n=[500], t=f32([0.2]))  # fmt: skip
CENTRED = [{"b": np.abs(real(2, count, 4)) * f32([6, 6, 2, 2]), "s": real(2, 3, count)} for count in (300, 9)]
model("centred_suppression", 11, """y = NonMaxSuppression<center_point_box=1>(b, s, n, t, t)
      z = NonMaxSuppression<center_point_box=1>(b, s, n, t, high)""", CENTRED, "y z", n=[40], t=f32([0.3]),
      high=f32([99]))  # fmt: skip
# Only y's suppression may stop early: the rows of z are counted from the end, and w's are used twice.
model("first_of_suppression", 13, """a = NonMaxSuppression(b, s, all, t) c = Gather<axis=1>(a, two) d = Squeeze(c, one)
      y = Slice(d, zero, n, zero) e = NonMaxSuppression(b, s, all, u) z = Slice(e, zero, back, zero)
      f = NonMaxSuppression(b, s, all, u, t) w = Slice(f, zero, n) v = Shape(f)""",
      [scattered_boxes(600, 4), scattered_boxes(12, 2)], "y z w v", all=[2**63 - 1], t=f32([0.2]), u=f32([0.4]),
      zero=[0], one=[1], two=[2], n=[20], back=[-5])  # fmt: skip


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    cases = []
    for name, (proto, inputs) in MODELS.items():
        run = onnx_cases.open_onnxruntime(proto)
        cases.append(onnx_cases.Case(name, proto, [(each, run(each)) for each in inputs], rtol=1e-4, atol=5e-5))
    return onnx_cases.run_ferrule(cases, tmp_path_factory.mktemp("models"))


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnxruntime(name, verdicts):
    assert verdicts[name].kind == "passed", verdicts[name].detail
