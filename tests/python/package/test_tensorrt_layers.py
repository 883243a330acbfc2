"""Defaults, padding modes and types of ferrule.tensorrt, against the formulas that TensorRT documents."""

import threading

import ferrule
import ferrule.tensorrt as trt
import numpy as np
import pytest
from numpy.testing import assert_allclose

Mode = trt.PaddingMode
LINE = np.arange(1, 6, dtype=np.float32).reshape(1, 1, 1, 5)


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("FERRULE_DEVICE", "cpu")


def start(x):
    builder = trt.Builder(None)
    network = builder.create_network(1)
    return builder, network, network.add_input("x", trt.float32, x.shape)


def context_of(add, x, **properties):
    builder, network, tensor = start(x)
    layer = add(network, tensor)
    for name, value in properties.items():
        setattr(layer, name, value)
    layer.get_output(0).name = "y"
    network.mark_output(layer.get_output(0))
    return builder.build_engine(network).create_execution_context()


def result(add, x, **properties):
    context = context_of(add, x, **properties)
    y = np.zeros(context.get_tensor_shape("y"), trt.nptype(context.engine.get_tensor_dtype("y")))
    context.execute_v2([x.ctypes.data, y.ctypes.data])
    return y


@pytest.mark.parametrize(("shape", "axis"), [((4,), 0), ((4, 1), 0), ((2, 3, 4), 0), ((2, 3, 4, 1), 1), ((2,) * 5, 2)])
def test_softmax_takes_the_third_axis_from_the_end(shape, axis):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    assert_allclose(result(trt.INetworkDefinition.add_softmax, x), np.exp(x) / np.exp(x).sum(axis, keepdims=True), 1e-5)
    _, network, tensor = start(x)
    assert network.add_softmax(tensor).axes == 1 << axis


@pytest.mark.parametrize(
    ("kind", "mode", "window", "excludes", "expected"),
    [
        ("MAX", Mode.EXPLICIT_ROUND_DOWN, 2, True, [1, 3, 5]),
        ("MAX", Mode.EXPLICIT_ROUND_UP, 2, True, [1, 3, 5, -np.inf]),
        ("MAX", Mode.CAFFE_ROUND_UP, 2, True, [1, 3, 5]),
        ("AVERAGE", Mode.EXPLICIT_ROUND_UP, 2, True, [1, 2.5, 4.5, 0]),
        ("AVERAGE", Mode.EXPLICIT_ROUND_UP, 4, True, [2, 3.5, 4.5]),
        ("AVERAGE", Mode.EXPLICIT_ROUND_UP, 4, False, [1.5, 3.5, 3]),
    ],
)
def test_pooling_rounds_as_its_mode_says(kind, mode, window, excludes, expected):
    def add(network, x):
        return network.add_pooling_nd(x, trt.PoolingType[kind], (1, window))

    y = result(
        add, LINE, stride_nd=(1, 2), padding_nd=(0, 1), padding_mode=mode, average_count_excludes_padding=excludes
    )
    assert_allclose(y.ravel(), expected)


@pytest.mark.parametrize(
    ("kind", "kernel", "mode", "expected"),
    [
        ("convolution", 2, Mode.EXPLICIT_ROUND_UP, [3, 7, 5]),
        ("deconvolution", 1, Mode.SAME_UPPER, [1, 0, 2, 0, 3, 0, 4, 0, 5]),
        ("deconvolution", 3, Mode.SAME_UPPER, [1, 1, 3, 2, 5, 3, 7, 4, 9, 5]),
        ("deconvolution", 3, Mode.SAME_LOWER, [1, 3, 2, 5, 3, 7, 4, 9, 5, 5]),
        ("deconvolution", 2, Mode.EXPLICIT_ROUND_UP, [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]),
    ],
)
def test_filters_pad_as_their_mode_says(kind, kernel, mode, expected):
    def add(network, x):
        return getattr(network, f"add_{kind}_nd")(x, 1, (1, kernel), np.ones(kernel, np.float32))

    assert_allclose(result(add, LINE, stride_nd=(1, 2), padding_mode=mode).ravel(), expected)


@pytest.mark.parametrize(("dtype", "expected"), [(trt.int32, [0, 2]), (trt.float16, 2 * np.float16([0.6, 1.7]))])
def test_an_identity_layers_output_type_is_a_cast(dtype, expected):
    def add(network, x):
        cast = network.add_identity(x)
        cast.set_output_type(0, dtype)
        return network.add_elementwise(cast.get_output(0), cast.get_output(0), trt.ElementWiseOperation.SUM)

    assert result(add, np.float32([0.6, 1.7])).tolist() == list(expected)


def test_what_cannot_be_honoured_is_refused_by_name():
    def add(network, x):
        layer = network.add_activation(x, trt.ActivationType.RELU)
        layer.set_output_type(0, trt.int32)
        return layer

    with pytest.raises(ferrule.ModelError, match="setOutputType"):
        result(add, LINE)
    with pytest.raises(ferrule.ModelError, match="plugin_factory_ext"):
        trt.CaffeParser().plugin_factory_ext = object()
    creator = trt.get_plugin_registry().get_plugin_creator("NMS_TRT", "1")
    with pytest.raises(ferrule.ModelError, match="codeType"):
        creator.create_plugin("nms", [trt.PluginField("codeType", b"CENTER", trt.PluginFieldType.CHAR)])
    assert trt.get_plugin_registry().get_plugin_creator("NMS_TRT", "2") is None


def test_the_bf16_flag_builds_in_bf16():
    builder, network, x = start(LINE)
    network.mark_output(network.add_identity(x).get_output(0))
    config = builder.create_builder_config()
    config.flags = 1 << trt.BuilderFlag.BF16
    assert ferrule.load(builder.build_serialized_network(network, config), device="cpu").info.precision == "bf16"


def test_every_property_can_be_read_before_it_is_set():
    _, network, x = start(LINE)
    conv = network.add_convolution_nd(x, 1, (1, 2), np.ones(2, np.float32))
    assert (conv.stride_nd, conv.padding_nd, conv.dilation_nd, conv.num_groups) == ((1, 1), (0, 0), (1, 1), 1)
    assert conv.padding_mode is Mode.EXPLICIT_ROUND_DOWN
    conv.padding_nd = (0, 3)
    assert conv.pre_padding == conv.post_padding == (0, 3)
    pool = network.add_pooling_nd(x, trt.PoolingType.AVERAGE, (1, 2))
    assert (pool.type, pool.window_size, pool.average_count_excludes_padding) == (trt.PoolingType.AVERAGE, (1, 2), True)
    resize = network.add_resize(x)
    assert (resize.resize_mode, resize.nearest_rounding, resize.align_corners) == (0, trt.ResizeRoundMode.FLOOR, False)
    assert network.add_concatenation([x, x]).axis == network.add_scale(x, trt.ScaleMode.UNIFORM).channel_axis == 1
    assert network.add_shuffle(x).first_transpose[:4] == (0, 1, 2, 3)
    assert network.add_lrn(x, 3, 1.0, 0.5, 2.5).k == 2.5


def test_an_allocator_gets_the_runs_stream_and_a_size_above_zero():
    class Allocator(trt.IOutputAllocator):
        def reallocate_output_async(self, tensor_name, memory, size, alignment, stream):
            self.asked = size, stream
            return LINE.ctypes.data

    context, allocator = context_of(trt.INetworkDefinition.add_identity, np.zeros((0, 3))), Allocator()
    context.set_output_allocator("y", allocator)
    context.execute_async_v3(77)
    assert allocator.asked == (1, 77)


def test_a_run_is_refused_if_another_thread_has_changed_its_addresses():
    context = context_of(trt.INetworkDefinition.add_identity, LINE)
    mine, theirs = np.zeros_like(LINE), np.zeros_like(LINE)

    def set_elsewhere(name, array):
        thread = threading.Thread(target=context.set_tensor_address, args=(name, array.ctypes.data))
        thread.start()
        thread.join()

    set_elsewhere("x", LINE)
    context.set_tensor_address("y", mine.ctypes.data)
    set_elsewhere("y", theirs)
    with pytest.raises(ferrule.InputError, match='another thread .* "y"'):
        context.execute_async_v3(0)
    context.set_tensor_address("y", mine.ctypes.data)
    assert context.execute_async_v3(0) and (mine == LINE).all() and not theirs.any()
