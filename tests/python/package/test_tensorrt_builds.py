"""INT8, refitting, and what a script may hang on a builder or an engine."""

import json
import struct

import ferrule
import ferrule.tensorrt as trt
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorrt_runs import Net, normal, run

pytestmark = pytest.mark.usefixtures("tensorrt_on_the_cpu")
X = normal(4, 32, 8, 8)
KERNELS = [normal(32, 32, 1, 1, seed=seed) / 6 for seed in range(3)]


def convolutions(net, kernels=KERNELS[:2]):
    x = net.input(X)
    for index, kernel in enumerate(kernels):
        x = net.activation(net.convolution_nd(x, 32, (1, 1), kernel, name=f"conv{index}"), trt.ActivationType.RELU)
        x.name = f"act{index}"
    return x


def expected(kernels=KERNELS[:2], x=X):
    for kernel in kernels:
        x = np.einsum("nchw,kc->nkhw", x, kernel[..., 0, 0]).clip(0)
    return x


def error(actual, wanted):
    return np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


class Calibrator(trt.IInt8EntropyCalibrator2):
    def __init__(self, cache=None):
        self.cache, self.batches = cache, [normal(*X.shape, seed=seed) for seed in range(1, 9)]

    def get_batch(self, names):
        assert names == ["x0"]
        self.current = self.batches.pop() if self.batches else None
        return None if self.current is None else [self.current.ctypes.data]

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.cache = bytes(cache)


def in_int8(calibrator):
    net = Net()
    net.config.set_flag(trt.BuilderFlag.INT8)
    net.config.int8_calibrator = calibrator
    return net


def test_a_calibrator_is_read_and_its_cache_serves_the_next_build():
    first = Calibrator()
    net = in_int8(first)
    assert 1e-3 < error(net.run(convolutions(net)), expected()) < 0.05
    assert first.batches == [] and first.cache.startswith(b"TRT-8601-EntropyCalibration2\n")
    assert b"\nx0: " in first.cache and b"\nact0: " in first.cache
    # As an editor on Windows would save it.
    second = Calibrator(b"\xef\xbb\xbf" + first.cache.replace(b"\n", b"\r\n") + b"\r\n")
    net = in_int8(second)
    assert 1e-3 < error(net.run(convolutions(net)), expected()) < 0.05
    assert len(second.batches) == 8


def test_calibration_has_no_bound_on_the_error():
    """A plugin's detections come in any order, and so seem as wrong as these fast waves."""
    net = in_int8(Calibrator())
    scaled = net.elementwise(
        convolutions(net), net.constant(np.full((1, 1, 1, 1), 1e4, np.float32)), trt.ElementWiseOperation.PROD
    )
    assert error(net.run(net.unary(scaled, trt.UnaryOperation.SIN)), np.sin(1e4 * expected())) > 0.5


def test_a_cache_and_a_dynamic_range_clip_alike():
    net = in_int8(Calibrator(b"TRT-7200-MinMaxCalibration\nx0: " + struct.pack(">f", 1 / 127).hex().encode()))
    cached = net.run(convolutions(net, KERNELS[:1]))
    net = in_int8(None)
    y = convolutions(net, KERNELS[:1])
    net.network.get_input(0).dynamic_range = (-1, 1)
    assert_allclose(net.run(y), cached, atol=1e-5)
    assert error(cached, expected(KERNELS[:1], X.clip(-1, 1))) < 0.02


def test_a_layer_in_floats_is_not_quantised():
    net = in_int8(None)
    y = convolutions(net, KERNELS[:1])
    net.network.get_input(0).dynamic_range = (-1, 1)
    net.network[0].precision = trt.float32
    assert_allclose(net.run(y), expected(KERNELS[:1]), atol=1e-5)


def test_a_damaged_cache_and_a_calibrator_without_data_are_named():
    net = in_int8(Calibrator(b"TRT-8601-EntropyCalibration2\nx0: 0.5\n"))
    with pytest.raises(ferrule.Error, match="line 2 of the calibration cache"):
        net.build(convolutions(net))
    net = in_int8(trt.IInt8MinMaxCalibrator())
    with pytest.raises(ferrule.Error, match="no batch and no cache"):
        net.build(convolutions(net))


def test_int8_bindings_are_scaled_by_their_ranges():
    net, codes = Net(), np.int8([-127, 0, 50])
    x = net.input(codes)
    x.dynamic_range = (-2, 2)
    y = net.activation(x, trt.ActivationType.RELU)
    y.dtype, y.dynamic_range = trt.int8, (-1, 1)
    assert net.run(y).tolist() == [0, 0, 100]


def test_a_loaded_engine_is_refitted_by_layer_and_by_name():
    net = Net()
    y = convolutions(net)
    assert net.network.set_weights_name(KERNELS[1], "second")
    net.config.set_flag(trt.BuilderFlag.REFIT)
    engine = net.build(y)
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, net.log)
    assert_allclose(run(context, net.feed)[0], expected(), atol=1e-5)
    assert (engine.refittable, sorted(refitter.get_all_weights())) == (True, ["conv0 KERNEL", "second"])
    assert refitter.set_weights("conv0", trt.WeightsRole.KERNEL, KERNELS[2]) and refitter.refit_cuda_engine()
    assert_allclose(run(context, net.feed)[0], expected([KERNELS[2], KERNELS[1]]), atol=1e-5)
    assert not refitter.set_named_weights("second", KERNELS[0][:3]) and "give 1024 values" in net.log.text
    assert refitter.set_named_weights("second", KERNELS[0]) and refitter.refit_cuda_engine()
    again = trt.Runtime(None).deserialize_cuda_engine(engine.serialize())
    assert_allclose(run(again.create_execution_context(), net.feed)[0], expected([KERNELS[2], KERNELS[0]]), atol=1e-5)


def scaled_convolution(kernel, factor):
    """The scale is folded into the kernel, which a refit must do again."""
    nodes = [onnx.helper.make_node("Conv", ["x", "w"], ["c"]), onnx.helper.make_node("Mul", ["c", "k"], ["y"])]
    ports = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, X.shape)] for name in "xy"]
    weights = [onnx.numpy_helper.from_array(kernel, "w"), onnx.numpy_helper.from_array(np.float32([factor]), "k")]
    return onnx.helper.make_model(onnx.helper.make_graph(nodes, "net", *ports, weights)).SerializeToString()


def test_a_stripped_engine_is_refitted_from_a_model():
    net = Net()
    assert trt.OnnxParser(net.network).parse(scaled_convolution(KERNELS[0], 1))
    net.config.set_flag(trt.BuilderFlag.STRIP_PLAN)
    engine = net.build()
    refitter = trt.Refitter(engine, net.log)
    assert trt.OnnxParserRefitter(refitter, net.log).refit_from_bytes(scaled_convolution(KERNELS[1], 2))
    assert refitter.refit_cuda_engine()
    assert_allclose(run(engine.create_execution_context(), {"x": X})[0].clip(0), 2 * expected(KERNELS[1:2]), atol=1e-5)


def test_ferrules_own_engine_takes_new_weights():
    model = scaled_convolution(KERNELS[0], 3)
    engine = ferrule.load(ferrule.build(model, device="cpu", refittable=True).to_bytes(), device="cpu")
    assert [(each.name, each.shape) for each in engine.refittable_weights] == [("k", (1,)), ("w", (32, 32, 1, 1))]
    before = engine(X)
    assert_allclose(engine.refit({"w": KERNELS[1]})(X).clip(0), 3 * expected(KERNELS[1:2]), atol=1e-4)
    assert_array_equal(engine(X), before)
    for weights, words in [({"W": KERNELS[1]}, 'no weight "W"'), ({"w": X}, r"float32\[32, 32, 1, 1\]")]:
        with pytest.raises(ferrule.InputError, match=words):
            engine.refit(weights)
    with pytest.raises(ferrule.Error, match="refittable"):
        ferrule.build(model, device="cpu").refit({"w": KERNELS[1]})


def test_a_monitor_hears_nested_phases_and_may_end_the_build():
    class Monitor(trt.IProgressMonitor):
        open, goes_on, phases = [], True, 0

        def phase_start(self, phase_name, parent_phase, num_steps):
            assert parent_phase == (self.open[-1] if self.open else None)
            self.open.append(phase_name)
            self.phases += 1

        def step_complete(self, phase_name, step):
            return self.goes_on

        def phase_finish(self, phase_name):
            assert self.open.pop() == phase_name

    net = Net()
    net.config.progress_monitor = monitor = Monitor()
    net.build(convolutions(net))
    assert monitor.phases > 1 and monitor.open == []
    monitor.goes_on = False
    with pytest.raises(ferrule.Error, match="cancelled"):
        net.build()
    assert monitor.open == []


def test_a_recorder_takes_the_loggers_errors_and_the_inspector_lists_the_steps():
    class Recorder(trt.IErrorRecorder):
        def report_error(self, val, desc):
            self.last = val, desc

    net = Net()
    engine = net.build(convolutions(net))
    engine.error_recorder = recorder = Recorder()
    assert not engine.create_execution_context().set_input_shape("x0", (1, 2))
    assert recorder.last[0] == trt.ErrorCodeTRT.INVALID_ARGUMENT and "[1, 2]" in recorder.last[1] not in net.log.text
    inspector = engine.create_engine_inspector()
    layers = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))["Layers"]
    assert len(layers) == engine.num_layers and any("conv1" in layer["Name"] for layer in layers)
    assert layers[0]["Name"] in inspector.get_layer_information(0, trt.LayerInformationFormat.ONELINE)


def test_an_allocator_lends_all_gpu_memory_and_gets_it_back(monkeypatch):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    monkeypatch.setenv("FERRULE_DEVICE", "cuda")
    lent = {}

    class Allocator(trt.IGpuAllocator):
        def allocate(self, size, alignment, flags):
            memory = torch.empty(size, dtype=torch.uint8, device="cuda")
            lent[memory.data_ptr()] = memory
            return memory.data_ptr()

        def deallocate(self, memory):
            del lent[memory]

    net, runtime = Net(), trt.Runtime(None)
    runtime.gpu_allocator = Allocator()
    context = runtime.deserialize_cuda_engine(net.build(convolutions(net)).serialize()).create_execution_context()
    x, y = torch.from_numpy(X).cuda(), torch.zeros(X.shape, device="cuda")
    context.execute_v2([x.data_ptr(), y.data_ptr()])
    assert lent and error(y.cpu().numpy(), expected()) < 1e-2
    del context
    assert not lent
