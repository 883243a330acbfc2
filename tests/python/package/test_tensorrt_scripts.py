"""A whole script of each era: with host buffers, and with its own CUDA context, stream and allocations."""

import ctypes
import json
import subprocess
import sys

import ferrule.tensorrt as trt
import numpy as np
import onnx
import pytest
from caffe_files import noise
from numpy.testing import assert_allclose, assert_array_equal
from tensorrt_models import write_onnx


class Host:
    stream = 0

    def __init__(self):
        self.buffers = {}

    def upload(self, array):
        kept = np.array(array, order="C")
        self.buffers[kept.ctypes.data] = kept
        return kept.ctypes.data

    def download(self, address, array):
        array[...] = self.buffers[address]


class Gpu:
    """What PyCUDA's `autoinit`, `mem_alloc` and `Stream` do. The context is not the primary one."""

    def __init__(self, driver):
        self.driver = driver
        self.context, stream = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuCtxCreate_v2", ctypes.byref(self.context), 0, 0)
        self.call("cuStreamCreate", ctypes.byref(stream), 1)
        self.stream = stream.value

    def call(self, name, *arguments):
        words = [ctypes.c_void_p(word) if isinstance(word, int) else word for word in arguments]
        assert getattr(self.driver, name)(*words) == 0, name

    def upload(self, array):
        address, dense = ctypes.c_void_p(), np.ascontiguousarray(array)
        self.call("cuMemAlloc_v2", ctypes.byref(address), dense.nbytes)
        self.call("cuMemcpyHtoDAsync_v2", address, dense.ctypes.data, dense.nbytes, self.stream)
        return address.value

    def download(self, address, array):
        self.call("cuMemcpyDtoHAsync_v2", array.ctypes.data, address, array.nbytes, self.stream)
        self.call("cuStreamSynchronize", self.stream)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    monkeypatch.setenv("FERRULE_DEVICE", request.param)
    if request.param == "cpu":
        yield Host()
        return
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("there is no NVIDIA driver")
    if driver.cuInit(0) != 0:
        pytest.skip("there is no GPU")
    gpu = Gpu(driver)
    yield gpu
    gpu.call("cuCtxPopCurrent_v2", ctypes.byref(gpu.context))


def infer(device, engine, images):
    shapes = {name: (len(images), *engine.get_binding_shape(name)) for name in engine}
    outputs = [np.zeros(shapes[name], trt.nptype(engine.get_binding_dtype(name))) for name in list(engine)[1:]]
    bindings = [device.upload(array) for array in (images, *outputs)]
    with engine.create_execution_context() as context:
        assert context.execute_async(len(images), bindings, device.stream)
        for address, output in zip(bindings[1:], outputs, strict=True):
            device.download(address, output)
    return outputs


def read_case(folder):
    case = json.loads((folder / "case.json").read_text())
    [images] = [np.load(folder / file) for file in case["inputs"].values()]
    return case, images, {name: np.load(folder / file) for name, file in case["outputs"].items()}


def test_caffe_lenet_in_fp16_through_a_saved_engine(device, corpus, tmp_path):
    folder = corpus / "caffe/lenet_digits"
    case, images, expected = read_case(folder)
    name = list(expected)[-1]
    with trt.Builder(trt.Logger()) as builder, builder.create_network() as network, trt.CaffeParser() as parser:
        builder.max_batch_size, builder.fp16_mode = len(images), True
        blobs = parser.parse(str(folder / case["model"]), str(folder / case["weights"]), network, trt.float16)
        network.mark_output(blobs.find(name))
        (tmp_path / "engine").write_bytes(builder.build_cuda_engine(network).serialize())
    with trt.Runtime(trt.Logger()) as runtime:
        [actual] = infer(device, runtime.deserialize_cuda_engine((tmp_path / "engine").read_bytes()), images)
    assert np.linalg.norm(actual.ravel() - expected[name].ravel()) < 1e-2 * np.linalg.norm(expected[name])


def test_uff_ssd(device, corpus, tmp_path):
    folder = corpus / "uff/ssd_mobilenet_v1_egohands_text"
    _, images, expected = read_case(folder)
    subprocess.run([sys.executable, "-B", corpus / "fill_weights.py", folder, tmp_path / "ssd.uff"], check=True)
    with trt.Builder(trt.Logger()) as builder, builder.create_network() as network, trt.UffParser() as parser:
        parser.register_input("Input", images.shape[1:])
        parser.register_output("MarkOutput_0")
        assert parser.parse(str(tmp_path / "ssd.uff"), network)
        rows, count = infer(device, builder.build_cuda_engine(network), images)
    assert_allclose(rows.reshape(expected["NMS"].shape)[..., 2], expected["NMS"][..., 2], atol=1e-3)
    assert_array_equal(count.ravel(), expected["NMS_1"].ravel())


def test_onnx_with_named_tensors_and_open_extents(device, tmp_path):
    nodes = [onnx.helper.make_node("Relu", ["x"], ["r"]), onnx.helper.make_node("Softmax", ["r"], ["y"])]
    builder = trt.Builder(trt.Logger())
    network = builder.create_network(0)
    assert trt.OnnxParser(network, None).parse_from_file(write_onnx(tmp_path / "net.onnx", nodes, ("N", 5)))
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    profile.set_shape("x", (1, 5), (2, 5), (8, 5))
    config.add_optimization_profile(profile)
    engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(builder.build_serialized_network(network, config))
    context = engine.create_execution_context()
    for batch in (2, 7):
        x = noise(batch, 5)
        assert context.set_input_shape("x", x.shape)
        y = np.zeros(context.get_tensor_shape("y"), np.float32)
        context.set_tensor_address("x", device.upload(x))
        context.set_tensor_address("y", address := device.upload(y))
        assert context.execute_async_v3(device.stream)
        device.download(address, y)
        powers = np.exp(x.clip(0))
        assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=1e-5)
