"""What public Python scripts ask of the interface beyond the usual: loose profiles, blocks of scales, loop lengths."""

import ferrule
import ferrule.tensorrt as trt
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorrt_runs import Net, normal, run, softmax

STRONG = 1 << trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED

pytestmark = pytest.mark.usefixtures("tensorrt_on_the_cpu")


def rounded(x, codes):
    if codes == trt.int8:
        return np.clip(np.round(x), -128, 127)
    return np.clip(x, -448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)


def test_the_bounds_of_a_profile_need_not_suit_the_network():
    net, weights = Net(), normal(5, 6)
    y = net.matrix_multiply(
        net.input(normal(3, 5), (-1, -1)), trt.MatrixOperation.NONE, net.constant(weights), trt.MatrixOperation.NONE
    )
    profile = net.builder.create_optimization_profile()
    profile.set_shape("x0", (1, 1), (3, 5), (8, 10))
    net.config.add_optimization_profile(profile)
    engine = net.build(y)
    assert engine.get_tensor_shape("y0") == (-1, 6) and "profile's minimum" in net.log.text
    assert engine.get_engine_stat(trt.EngineStat.TOTAL_WEIGHTS_SIZE) >= weights.nbytes
    assert_allclose(run(engine.create_execution_context(), {"x0": normal(7, 5)})[0], normal(7, 5) @ weights, atol=1e-5)
    with pytest.raises(ferrule.InputError):
        run(engine.create_execution_context(), {"x0": normal(1, 1)})


def test_int4_constants_are_packed_two_to_a_byte():
    net, codes = Net(STRONG), np.arange(-8, 8).reshape(2, 8)
    packed = (codes.ravel()[::2] & 15 | (codes.ravel()[1::2] & 15) << 4).astype(np.uint8)
    weights = net.network.add_constant(codes.shape, trt.Weights(trt.int4, packed.ctypes.data, codes.size)).get_output(0)
    y = net.elementwise(
        net.input(normal(2, 8)),
        net.dequantize(weights, net.constant(0.5, np.float32), trt.float32),
        trt.ElementWiseOperation.SUM,
    )
    assert_allclose(net.run(y), normal(2, 8) + codes / 2, atol=1e-6)


@pytest.mark.parametrize("scale_type", [trt.float32, trt.fp8])
@pytest.mark.parametrize(("codes", "block"), [(trt.fp8, (1, 16)), (trt.int8, (2, 8)), (trt.fp8, (1, -1))])
def test_dynamic_quantisation_scales_each_block(codes, block, scale_type):
    net, x, second = Net(STRONG), normal(4, 32), np.float32(1 / 1024)
    x[:2, :16] = 0
    if block == (1, 16):
        y = net.dynamic_quantize(net.input(x), -1, 16, codes, scale_type)
    else:
        y = net.dynamic_quantize_v2(net.input(x), block, codes, scale_type)
    layer, scales = net.last, net.last.get_output(1)
    rows, columns = block[0], block[1] if block[1] > 0 else 32
    expected = abs(x).reshape(-1, rows, 32 // columns, columns).max((1, 3)) / np.float32(
        127 if codes == trt.int8 else 448
    )
    if scale_type == trt.fp8:
        layer.set_input(1, net.constant(second))
        scales, expected = (
            net.dequantize(scales, net.constant(second), trt.float32),
            rounded(expected / second, trt.fp8) * second,
        )
    restored, found = net.run(net.dequantize(y, scales, trt.float32), scales)
    each = expected.repeat(rows, 0).repeat(columns, 1)
    assert_allclose(found, expected, rtol=1e-6)
    assert_allclose(restored, rounded(x / np.where(each == 0, 1, each), codes) * each, rtol=1e-5)


def test_the_last_block_of_scales_may_be_short():
    net, x, scales = Net(STRONG), normal(2, 10), np.float32([[0.05, 0.1], [0.2, 0.4]])
    codes = net.quantize(net.input(x), net.constant(scales), trt.int8, block_shape=(1, 8))
    each = scales.repeat(8, 1)[:, :10]
    y = net.run(net.dequantize(codes, net.constant(scales), trt.float32, block_shape=(1, 8)))
    assert_allclose(y, rounded(x / each, trt.int8) * each, rtol=1e-6)


@pytest.mark.parametrize("codes", [trt.int8, trt.fp8])
def test_attention_quantises_its_probabilities(codes):
    net, q, k, v, step = (
        Net(STRONG),
        normal(2, 4, 3, 8),
        normal(2, 2, 5, 8),
        normal(2, 2, 5, 8, seed=1),
        np.float32(1 / 16),
    )
    y = net.attention(
        *map(net.input, (q, k, v)),
        trt.AttentionNormalizationOp.SOFTMAX,
        False,
        normalization_quantize_scale=net.constant([step]),
        normalization_quantize_to_type=codes,
    )
    weights = rounded(softmax(q @ k.repeat(2, 1).swapaxes(2, 3)) / step, codes) * step
    assert_allclose(net.run(y), weights @ v.repeat(2, 1), atol=1e-5)


@pytest.mark.parametrize("limit", ["count", "while"])
def test_a_loop_s_stack_has_its_shape_before_the_run(limit):
    net = Net()
    loop = net.network.add_loop()
    carried = loop.add_recurrence(net.input(np.float32([1, 1])))
    value = carried.get_output(0)
    carried.set_input(1, net.elementwise(value, value, trt.ElementWiseOperation.SUM))
    if limit == "count":
        length = net.input(np.int32(4))
        loop.add_trip_limit(length, trt.TripLimit.COUNT)
    else:
        length = net.constant(4, np.int32)
        loop.add_trip_limit(
            net.elementwise(
                net.reduce(value, trt.ReduceOperation.MAX, 1, False),
                net.constant(9, np.float32),
                trt.ElementWiseOperation.LESS,
            ),
            trt.TripLimit.WHILE,
        )
    stack = loop.add_loop_output(value, trt.LoopOutput.CONCATENATE, 0)
    stack.set_input(1, length)
    assert isinstance(stack, trt.ILoopBoundaryLayer) and stack.loop is loop
    context = net.build(stack.get_output(0)).create_execution_context()
    for name, array in net.feed.items():
        context.set_tensor_address(name, array.ctypes.data)
    assert context.get_tensor_shape("y0") == (4, 2)
    assert_array_equal(run(context, net.feed)[0].T, [[1, 2, 4, 8]] * 2)


def test_a_resize_with_no_size_keeps_its_input():
    net = Net()
    assert_array_equal(net.run(net.resize(net.input(normal(1, 2, 3, 3)))), normal(1, 2, 3, 3))


def test_named_extents_are_the_list_s_own():
    window = trt.DimsHW(1, 1)
    window.h, window.w = 3, 5
    assert window == (3, 5) and trt.DimsCHW(2, 3, 4).c == 2


def test_a_shared_resource_is_released_by_its_last_user():
    released = []

    class Resource(trt.IPluginResource):
        def release(self):
            released.append(self)

    registry = trt.get_plugin_registry()
    first = registry.acquire_plugin_resource("table", Resource())
    assert registry.acquire_plugin_resource("table", Resource()) is first
    assert (registry.release_plugin_resource("table"), released) == (0, [])
    assert (registry.release_plugin_resource("table"), released) == (0, [first])
    assert registry.release_plugin_resource("table") == -1


def test_a_parser_s_error_has_a_code_and_other_ranks_are_refused():
    net = Net()
    parser = trt.OnnxParser(Net().network)
    assert parser.load_model_proto(b"no model") and not parser.parse_model_proto()
    assert parser.get_error(0).code() == trt.ErrorCode.MODEL_DESERIALIZE_FAILED
    with pytest.raises(ferrule.Error, match="num_ranks"):
        net.identity(net.input(normal(2)), num_ranks=2)
