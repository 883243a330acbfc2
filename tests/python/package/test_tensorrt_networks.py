"""The layers of TensorRT 7 to 11 against NumPy: shape tensors, indexing, norms, attention, loops and conditionals."""

import ferrule
import ferrule.tensorrt as trt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorrt_models import write_caffe
from tensorrt_runs import Net, normal, run, softmax

Op = trt.ElementWiseOperation
X = normal(2, 4, 3, 5)
STRONG = 1 << trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED

pytestmark = pytest.mark.usefixtures("tensorrt_on_the_cpu")


def ints(net, *values):
    return net.constant(values, np.int32)


def standardised(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def normalised(net, x, shape, axes, version="", **properties):
    return getattr(net, f"normalization{version}")(
        x, net.constant(normal(*shape)), net.constant(normal(*shape, seed=1)), axes, **properties
    )


def affine(y, *shape):
    return y * normal(*shape) + normal(*shape, seed=1)


def sampled(mode, fill=()):
    return lambda net, x: net.slice(
        x,
        (0, 0, -4, -3),
        (2, 4, 9, 5),
        (1, 1, 1, 3),
        mode=mode,
        inputs={4: net.constant(fill[0], np.float32)} if fill else {},
    )


def padded(mode, **values):
    return np.pad(X, [(0, 0), (0, 0), (4, 2), (3, 5)], mode, **values)[..., ::3]


GROUPS = standardised(X.reshape(2, 2, -1), 2)
PICKS = np.int32([[2, 0], [1, 1]])
CASES = {
    "cast": (lambda net, x: net.cast(x, trt.int32), X.astype(np.int32)),
    "cast_to_half": (lambda net, x: net.cast(x, trt.float16), X.astype(np.float16)),
    "select": (
        lambda net, x: net.select(
            net.elementwise(x, net.unary(x, trt.UnaryOperation.NEG), Op.GREATER),
            x,
            net.constant(np.ones((1, 1, 1, 1), np.float32)),
        ),
        np.where(X > 0, X, np.float32(1)),
    ),
    "is_nan": (lambda net, x: net.unary(net.unary(x, trt.UnaryOperation.SQRT), trt.UnaryOperation.ISNAN), X < 0),
    "einsum": (lambda net, x: net.einsum([x, x], "abij,abkj->aik"), np.einsum("abij,abkj->aik", X, X)),
    "layer_norm": (
        lambda net, x: normalised(net, x, (1, 1, 1, 5), 8, epsilon=0.1),
        affine(standardised(X, 3, 0.1), 1, 1, 1, 5),
    ),
    "instance_norm": (lambda net, x: normalised(net, x, (1, 4, 1, 1), 12), affine(standardised(X, (2, 3)), 1, 4, 1, 1)),
    "channel_norm": (lambda net, x: normalised(net, x, (1, 4, 1, 1), 2), affine(standardised(X, 1), 1, 4, 1, 1)),
    "group_norm": (
        lambda net, x: normalised(net, x, (1, 2, 1, 1), 12, num_groups=2),
        affine(GROUPS[..., None], 1, 2, 1, 1).reshape(X.shape),
    ),
    "group_norm_v2": (
        lambda net, x: normalised(net, x, (1, 4, 1, 1), 12, "_v2", num_groups=2),
        affine(GROUPS.reshape(X.shape), 1, 4, 1, 1),
    ),
    "wrap": (sampled(trt.SampleMode.WRAP), padded("wrap")),
    "clamp": (sampled(trt.SampleMode.CLAMP), padded("edge")),
    "reflect": (sampled(trt.SampleMode.REFLECT), padded("reflect")),
    "fill_outside": (sampled(trt.SampleMode.FILL, [7]), padded("constant", constant_values=7)),
    "stride_0": (lambda net, x: net.slice(x, (0, 1, 0, 0), (2, 3, 3, 5), (1, 0, 1, 1)), X[:, [1, 1, 1]]),
    "slice_axes": (lambda net, x: net.slice(x, (4,), (3,), (-2,), axes=(3,)), X[..., ::-2]),
    "gather_nd": (lambda net, x: net.gather_v2(x, net.constant(PICKS[:, ::-1]), trt.GatherMode.ND), X[[0, 1], [2, 1]]),
    "gather_elements": (
        lambda net, x: net.gather_v2(x, net.constant(X.argsort(3), np.int32), trt.GatherMode.ELEMENT, axis=3),
        np.sort(X),
    ),
    "gather_by_item": (
        lambda net, x: net.gather(x, net.input(PICKS), 2, num_elementwise_dims=1),
        np.stack([X[0][:, [2, 0]], X[1][:, [1, 1]]]),
    ),
    "scatter": (
        lambda net, x: net.scatter(x, net.constant([[1]], np.int32), net.constant(2 * X[:1]), trt.ScatterMode.ND),
        np.stack([X[0], 2 * X[0]]),
    ),
    "one_hot": (
        lambda net, x: net.one_hot(net.input(PICKS), net.constant([0, 5], np.float32), net.constant(3, np.int32), -1),
        5 * np.eye(3, dtype=np.float32)[PICKS],
    ),
    "non_zero": (lambda net, x: net.non_zero(net.activation(x, trt.ActivationType.RELU)), np.int32(np.nonzero(X > 0))),
    "cumulative": (
        lambda net, x: net.cumulative(x, net.constant(3, np.int32), 0, False, True),
        X[..., ::-1].cumsum(3)[..., ::-1],
    ),
    "squeeze": (lambda net, x: net.squeeze(net.unsqueeze(x, ints(net, 0, 2)), ints(net, 0)), X[:, None]),
    "reverse": (
        lambda net, x: net.reverse_sequence(x, ints(net, 5, 1), batch_axis=0, sequence_axis=3),
        np.stack([X[0, ..., ::-1], X[1]]),
    ),
    "linspace": (
        lambda net, x: net.fill(
            (),
            trt.FillOperation.LINSPACE,
            inputs={0: ints(net, 2, 3), 1: net.constant(1, np.float32), 2: net.constant([100, 10], np.float32)},
        ),
        np.float32([[1, 11, 21], [101, 111, 121]]),
    ),
    "range": (
        lambda net, x: net.fill((4,), trt.FillOperation.LINSPACE, trt.int32, alpha=3, beta=-2),
        np.int32([3, 1, -1, -3]),
    ),
    "blend": (
        lambda net, x: net.pooling_nd(x, trt.PoolingType.MAX_AVERAGE_BLEND, (3, 5), blend_factor=0.25),
        0.75 * X.max((2, 3), keepdims=True) + 0.25 * X.mean((2, 3), keepdims=True),
    ),
    "kernel_as_input": (
        lambda net, x: net.convolution_nd(x, 2, (1, 1), None, inputs={1: net.input(normal(2, 4, 1, 1))}),
        np.einsum("nchw,kc->nkhw", X, normal(2, 4, 1, 1)[..., 0, 0]),
    ),
    "five_axes": (
        lambda net, x: net.pooling_nd(net.unsqueeze(x, ints(net, 1)), trt.PoolingType.MAX, (3, 1)),
        X.max(2, keepdims=True)[:, None],
    ),
    "grid_sample": (
        lambda net, x: net.grid_sample(x, net.constant([[[[-1, 1], [3, 0]]]] * 2, np.float32), align_corners=True),
        np.stack([X[..., 2:, 0], 0 * X[..., 2:, 0]], 3),
    ),
    "ragged": (
        lambda net, x: net.ragged_softmax(net.input(X[0, :1]), net.constant([[[5], [2], [1]]], np.int32)),
        softmax(np.where(np.arange(5) < [[5], [2], [1]], X[0, :1], -np.inf)),
    ),
    "quantize": (
        lambda net, x: net.dequantize(
            net.quantize(x, scale := net.constant([0.5, 0.1, 0.01, 1], np.float32), axis=1), scale, axis=1
        ),
        (X / (step := np.float32([0.5, 0.1, 0.01, 1])[:, None, None])).round().clip(-128, 127) * step,
    ),
    "fp8": (
        lambda net, x: net.dequantize(
            net.quantize(net.input(np.float32([1.05, 17, 1000])), scale := net.constant(1, np.float32), trt.fp8), scale
        ),
        np.float32([1, 16, 448]),
    ),
    "cache": (
        lambda net, x: net.kv_cache_update(x, net.constant(np.zeros((2, 4, 1, 5), np.float32)), ints(net, 0, 2), 0),
        X * np.float32([[0, 1, 1], [1, 1, 0]])[:, None, :, None],
    ),
    "rotary": (
        lambda net, x: net.rotary_embedding(
            net.input(X[..., :4]),
            net.constant(np.zeros((2, 3, 2), np.float32)),
            net.constant(np.ones((2, 3, 2), np.float32)),
        ),
        np.concatenate([-X[..., 2:4], X[..., :2]], 3),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    add, expected = CASES[name]
    net = Net()
    y = net.run(add(net, net.input(X)))
    assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
    assert_allclose(y, expected, rtol=1e-4, atol=1e-5)


def test_shapes_go_through_arithmetic_into_other_layers():
    net = Net()
    x = net.input(X, (-1, 4, -1, -1))
    doubled = net.elementwise(net.shape(x), ints(net, 1, 1, 2, 2), Op.PROD)
    larger = net.resize(x, inputs={1: doubled})
    half = net.slice(
        larger, (0,) * 4, (1,) * 4, (1,) * 4, inputs={2: net.elementwise(doubled, ints(net, 1, 2, 1, 1), Op.FLOOR_DIV)}
    )
    flat = net.shuffle(half, inputs={1: net.concatenation([net.gather(net.shape(x), ints(net, 0), 0), ints(net, -1)])})
    assert (doubled.is_shape_tensor, x.is_shape_tensor, len(flat.shape)) == (True, False, 2)
    context = net.build(flat).create_execution_context()
    for each in (X, normal(3, 4, 2, 7)):
        assert_array_equal(run(context, {"x0": each})[0], each.repeat(2, 2).repeat(2, 3)[:, :2].reshape(len(each), -1))


def test_a_shape_input_is_on_the_host_and_decides_the_outputs_shape():
    net = Net()
    engine = net.build(net.shuffle(net.input(X), inputs={1: net.input(np.int32([8, 15]))}))
    assert (engine.is_shape_inference_io("x1"), engine.get_tensor_location("x1")) == (True, trt.TensorLocation.HOST)
    context = engine.create_execution_context()
    assert context.infer_shapes() == ["x1"]
    context.set_tensor_address("x1", net.feed["x1"].ctypes.data)
    for shape in [(8, 15), (40, 3)]:
        net.feed["x1"][:] = shape
        assert context.get_tensor_shape("y0") == shape
        assert_array_equal(run(context, net.feed)[0], X.reshape(shape))


def test_an_assertion_stops_the_run_with_its_message():
    net = Net()
    x = net.input(X, (-1, 4, 3, 5))
    net.network.add_assertion(net.elementwise(net.shape(x), ints(net, 3, 9, 9, 9), Op.LESS), "at most two images")
    context = net.build(net.identity(x)).create_execution_context()
    assert_array_equal(run(context, net.feed)[0], X)
    with pytest.raises(ferrule.Error, match="at most two images"):
        run(context, {"x0": normal(3, 4, 3, 5)})


def test_nms_sorts_by_item_and_then_by_score():
    boxes = np.float32([[[0, 0, 1, 1], [0, 0, 1, 1.1], [2, 2, 3, 3]]] * 2)
    scores = np.float32([[[0.5, 0], [0.6, 0.2], [0.1, 0.9]], [[0, 0.7], [0, 0], [0.8, 0]]])
    for given in (boxes, boxes[:, :, None].repeat(2, 2)):
        net = Net()
        rows = net.nms(
            net.input(given),
            net.input(scores),
            net.constant(5, np.int32),
            inputs={3: net.constant(0.5, np.float32), 4: net.constant(0.15, np.float32)},
        )
        rows, count = net.run(rows, net.last.get_output(1))
        assert (rows.tolist(), count) == ([[0, 1, 2], [0, 0, 1], [0, 1, 1], [1, 0, 2], [1, 1, 0]], 5)


@pytest.mark.parametrize(("kind", "diagonal"), [("NONE", 9), ("UPPER_LEFT", 0), ("LOWER_RIGHT", 2)])
def test_attention_is_not_scaled(kind, diagonal):
    q, k, v, bias = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 8, seed=1), normal(1, 1, 3, 5)
    net = Net()
    y = net.attention_v2(
        *map(net.input, (q, k, v)), trt.AttentionNormalizationOp.SOFTMAX, trt.CausalMaskKind[kind], mask=net.input(bias)
    )
    scores = np.where(np.tri(3, 5, diagonal), q @ k.repeat(2, 1).swapaxes(2, 3) + bias, -np.inf)
    assert_allclose(net.run(y), softmax(scores) @ v.repeat(2, 1), atol=1e-5)


def test_experts_are_weighted_by_their_scores():
    x, scores, chosen = normal(1, 2, 4), normal(1, 2, 2), PICKS[None]
    gate, up, down = normal(3, 4, 6), normal(3, 4, 6, seed=1), normal(3, 6, 4)
    net = Net()
    y = net.moe(*map(net.input, (x, chosen, scores)))
    net.last.set_gated_weights(*map(net.constant, (gate, up, down)), trt.MoEActType.SILU)
    each = np.stack([(x @ g / (1 + np.exp(-x @ g)) * (x @ u)) @ d for g, u, d in zip(gate, up, down)], 2)
    assert_allclose(net.run(y), (np.take_along_axis(each, chosen[..., None], 2) * scores[..., None]).sum(2), atol=1e-4)


def test_a_loop_iterates_carries_and_stacks():
    net = Net()
    x, count = net.input(X), net.constant(3, np.int32)
    loop = net.network.add_loop()
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    total = loop.add_recurrence(net.constant(np.zeros((2, 4, 5), np.float32)))
    step = net.elementwise(total.get_output(0), loop.add_iterator(x, 2, True).get_output(0), Op.SUM)
    assert step.shape == (2, 4, 5)
    total.set_input(1, step)
    stack = loop.add_loop_output(step, trt.LoopOutput.REVERSE, 2)
    stack.set_input(1, count)
    last, sums = net.run(
        loop.add_loop_output(total.get_output(0), trt.LoopOutput.LAST_VALUE).get_output(0), stack.get_output(0)
    )
    assert_allclose(last, X.sum(2), atol=1e-6)
    assert_allclose(sums, X[:, :, ::-1].cumsum(2)[:, :, ::-1], atol=1e-6)
    with pytest.raises(ferrule.ModelError, match="inside a loop"):
        net.build(step)


@pytest.mark.parametrize(("start", "steps"), [(6, 8), (1, 0), (7, 16)])
def test_a_conditional_in_a_while_loop_counts_collatz_steps(start, steps):
    net = Net()
    one, two, three = (net.constant(each, np.int32) for each in (1, 2, 3))
    loop = net.network.add_loop()
    number, count = loop.add_recurrence(net.input(np.int32(start))), loop.add_recurrence(net.constant(0, np.int32))
    n = number.get_output(0)
    loop.add_trip_limit(net.elementwise(n, one, Op.GREATER), trt.TripLimit.WHILE)
    choice = net.network.add_if_conditional()
    choice.set_condition(
        net.elementwise(net.elementwise(net.elementwise(n, two, Op.FLOOR_DIV), two, Op.PROD), n, Op.EQUAL)
    )
    inner = choice.add_input(n).get_output(0)
    odd = net.elementwise(net.elementwise(inner, three, Op.PROD), one, Op.SUM)
    number.set_input(1, choice.add_output(net.elementwise(inner, two, Op.FLOOR_DIV), odd).get_output(0))
    count.set_input(1, net.elementwise(count.get_output(0), one, Op.SUM))
    assert net.run(loop.add_loop_output(count.get_output(0), trt.LoopOutput.LAST_VALUE).get_output(0)) == steps


def test_an_lstm_takes_its_weights_gate_by_gate():
    x, gates = normal(2, 3, 4), [trt.RNNGateType[name] for name in ("INPUT", "FORGET", "CELL", "OUTPUT")]
    w, r, b = normal(4, 5, 4), normal(4, 5, 5), normal(4, 5)
    net = Net()
    y = net.rnn_v2(net.input(x), 1, 5, 3, trt.RNNOperation.LSTM)
    for index, gate in enumerate(gates):
        net.last.set_weights_for_gate(0, gate, True, w[index])
        net.last.set_weights_for_gate(0, gate, False, r[index])
        net.last.set_bias_for_gate(0, gate, False, b[index])
    h = c = np.zeros((2, 5))
    for step in range(3):
        i, f, g, o = x[:, step] @ w.swapaxes(1, 2) + h @ r.swapaxes(1, 2) + b[:, None]
        c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        h = np.tanh(c) / (1 + np.exp(-o))
    steps, cells = net.run(y, net.last.get_output(2))
    assert_allclose(steps[:, -1], h, atol=1e-5)
    assert_allclose(cells[:, 0], c, atol=1e-5)


def test_a_strongly_typed_network_keeps_its_types():
    net = Net(STRONG)
    half = net.activation(net.input(X.astype(np.float16)), trt.ActivationType.RELU)
    large = net.scale(net.cast(half, trt.float32), trt.ScaleMode.UNIFORM, None, np.float32([1e6]))
    engine = net.build(half, large)
    assert [engine.get_tensor_dtype(name) for name in ("y0", "y1")] == [trt.float16, trt.float32]
    info = ferrule.load(engine.serialize(), device="cpu").info
    assert info.precision == "fp16" and any("scale" in name for name in info.kept_fp32)


def test_constants_and_gathers_under_an_implicit_batch():
    net = Net(0)
    net.builder.max_batch_size = 2
    table, picks = normal(3, 5), net.input(PICKS, (2,))
    engine = net.build(net.concatenation([net.gather(net.constant(table), picks, 0), net.constant(table[:1])]))
    y = np.zeros((2, 3, 5), np.float32)
    engine.create_execution_context().execute(2, [PICKS.ctypes.data, y.ctypes.data])
    assert_array_equal(y, table[[[2, 0, 0], [1, 1, 0]]])


def test_a_parsed_model_lists_its_layers_and_takes_another_input(tmp_path):
    def result(shift):
        net = Net(0)
        blobs = trt.CaffeParser().parse(*write_caffe(tmp_path), net.network)
        first = net.network.get_layer(0)
        assert (first.name, first.type, str(first.get_input(0).dtype)) == (
            "conv",
            trt.LayerType.CONVOLUTION,
            "DataType.FLOAT",
        )
        with pytest.raises(AttributeError, match="parsed"):
            first.stride_nd = (2, 2)
        if shift:
            first.set_input(0, net.scale(first.get_input(0), trt.ScaleMode.UNIFORM, np.float32([shift])))
        x, y = normal(2, 6, 6) - shift, np.zeros(5, np.float32)
        assert blobs.find("prob").shape == (5, 1, 1)
        net.build(blobs.find("prob")).create_execution_context().execute(1, [x.ctypes.data, y.ctypes.data])
        return y

    assert_allclose(result(3), result(0), atol=1e-5)


def test_every_class_has_a_value_for_every_property():
    net = Net()
    x = net.input(X)
    for name in ("add_resize", "add_shuffle", "add_softmax", "add_non_zero"):
        layer = getattr(net.network, name)(x)
        assert all(getattr(layer, key) is not None for key in dir(layer) if not hasattr(trt.ILayer, key))
    net.grid_sample(x, x)
    assert (net.last.interpolation_mode, net.last.sample_mode) == (trt.InterpolationMode.LINEAR, trt.SampleMode.FILL)
    net.resize(x)
    assert (net.last.cubic_coeff, type(net.last), net.network[-1]) == (-0.75, trt.IResizeLayer, net.last)


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda net, x: net.dynamic_quantize(x, 3, 16, trt.fp4, trt.fp8), "kFP4"),
        (lambda net, x: net.cast(x, trt.fp4), "kFP4"),
        (lambda net, x: net.attention(x, x, x, 1, False, query_form=1), "packed sequences"),
        (lambda net, x: net.slice(x, (0, 0, 0, 3), (2, 4, 3, 5), (1, 1, 1, 1)), "leaves its input"),
        (lambda net, x: net.slice(x, (0, 0, 0, 3), (1,) * 4, (1,) * 4, inputs={2: net.shape(x)}), "slice"),
    ],
)
def test_what_is_missing_or_wrong_is_named(add, words):
    net = Net()
    with pytest.raises(ferrule.Error, match=words):
        net.run(add(net, net.input(X)))
