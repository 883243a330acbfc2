"""Plugins that are written in Python, and C++ ones as Python sees them."""

import ctypes
import gc

import ferrule
import ferrule.tensorrt as trt
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorrt_models import write_onnx
from tensorrt_runs import Net, normal, run

pytestmark = pytest.mark.usefixtures("tensorrt_on_the_cpu")
Dimension = trt.DimensionOperation


def array_at(address, desc):
    dtype = np.dtype(trt.nptype(desc.type))
    memory = (ctypes.c_char * (trt.volume(desc.dims) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(desc.dims)


class Repeat(trt.IPluginV2DynamicExt):
    """Repeats the last axis, in FP16 alone."""

    plugin_type = "Repeat"
    running = 0

    def __init__(self, times):
        self.times = int(times)

    def get_output_datatype(self, index, input_types):
        return input_types[0]

    def get_output_dimensions(self, output_index, inputs, builder):
        dims = trt.DimsExprs(inputs[0])
        dims[-1] = builder.operation(Dimension.PROD, dims[-1], builder.constant(self.times))
        return dims

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].type == trt.float16

    def initialize(self):
        Repeat.running += 1

    def terminate(self):
        Repeat.running -= 1

    def serialize(self):
        return str(self.times)

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        array_at(outputs[0], output_desc[0])[:] = np.tile(array_at(inputs[0], input_desc[0]), self.times)


class RepeatCreator(trt.IPluginCreator):
    name = "Repeat"
    field_names = trt.PluginFieldCollection([trt.PluginField("times", np.array([]), trt.PluginFieldType.INT32)])

    def create_plugin(self, name, fc):
        return Repeat(fc[0].data[0])

    def deserialize_plugin(self, name, data):
        return Repeat(data)


class Above(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    """The elements above a threshold, their number, and as many ones as a shape input says."""

    plugin_name = "Above"
    num_outputs = 3

    def __init__(self, threshold):
        self.threshold = threshold

    def get_capability_interface(self, type):
        return self

    def get_output_data_types(self, input_types):
        return [trt.float32, trt.int32, trt.float32]

    def get_output_shapes(self, inputs, shape_inputs, builder):
        count = builder.declare_size_tensor(1, inputs[0][0], inputs[0][0])
        return [trt.DimsExprs([count]), trt.DimsExprs(0), shape_inputs[0]]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return pos > 0 or in_out[0].desc.type == trt.float32

    def get_fields_to_serialize(self):
        return [trt.PluginField("threshold", np.float32([self.threshold]))]

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        x = array_at(inputs[0], input_desc[0])
        found, count, ones = map(array_at, outputs, output_desc)
        count[...] = (x > self.threshold).sum()
        found[:count], ones[:] = x[x > self.threshold], 1


class AboveCreator(trt.IPluginCreatorV3One):
    name = "Above"

    def create_plugin(self, name, fc, phase):
        return Above(fc[0].data[0])


@pytest.fixture
def registry():
    registry, creators = trt.get_plugin_registry(), [RepeatCreator(), AboveCreator()]
    assert all(registry.register_creator(creator, "") for creator in creators)
    assert not registry.register_creator(RepeatCreator(), "")
    yield registry
    assert all(map(registry.deregister_creator, creators))


def test_a_dynamic_plugin_gets_the_type_that_it_takes_and_ends_with_its_engine(registry):
    net = Net()
    y = net.plugin_v2([net.input(normal(2, 3), (-1, 3))], Repeat(2))
    assert (y.shape, y.dtype) == ((-1, 6), trt.float32)
    context = net.build(y).create_execution_context()
    for rows in (2, 7, 1):
        assert_array_equal(run(context, {"x0": normal(rows, 3)})[0], np.tile(normal(rows, 3).astype(np.float16), 2))
    assert Repeat.running > 0
    del net, y, context
    gc.collect()
    assert Repeat.running == 0


def test_a_python_plugin_serves_an_onnx_node(registry, tmp_path):
    net = Net()
    model = write_onnx(tmp_path / "net.onnx", [onnx.helper.make_node("Repeat", ["x"], ["y"], times=3)], ("N", 2))
    assert trt.OnnxParser(net.network).parse_from_file(model), net.log.text
    assert net.network.get_output(0).shape == (-1, 6)
    assert_allclose(run(net.build().create_execution_context(), {"x": normal(4, 2)})[0], np.tile(normal(4, 2), 3), 1e-3)


def test_a_v3_plugin_has_shape_inputs_and_a_size_that_depends_on_data(registry):
    net, x = Net(), normal(9)
    tensor = net.input(x, (-1,))
    shape = net.concatenation([net.shape(tensor), net.constant([2], np.int32)])
    found = net.plugin_v3([tensor], [shape], Above(0.25))
    found, count, ones = net.run(found, net.last.get_output(1), net.last.get_output(2))
    assert (found.tolist(), count) == (x[x > 0.25].tolist(), (x > 0.25).sum())
    assert_array_equal(ones, np.ones((9, 2)))


def test_what_a_plugin_raises_is_reported_with_its_name(registry, monkeypatch):
    net = Net()
    context = net.build(net.plugin_v2([net.input(normal(2, 3))], Repeat(2))).create_execution_context()
    monkeypatch.setattr(Repeat, "enqueue", lambda *_: 1 / 0)
    with pytest.raises(ferrule.Error, match='(?s)"Repeat".*ZeroDivisionError'):
        run(context, net.feed)


def test_a_library_that_ctypes_opens_is_in_the_registry(libraries):
    ctypes.CDLL(str(libraries / "libtensorrt_test_plugin.so"))
    [creator] = [each for each in trt.get_plugin_registry().plugin_creator_list if each.name == "Times"]
    assert [field.name for field in creator.field_names] == ["factor"]
    plugin = creator.create_plugin("times", trt.PluginFieldCollection([trt.PluginField("factor", np.float32([3]))]))
    net = Net()
    assert_allclose(net.run(net.plugin_v2([net.input(normal(2, 5))], plugin)), 3 * normal(2, 5))
