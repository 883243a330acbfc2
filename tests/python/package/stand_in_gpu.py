"""The tests that test_stand_in_gpu.py runs in a process of their own, on the stand-in driver.

That runs no kernel, but it knows which work is ordered before which.
"""

import ctypes
import gc
import os
import sys
import types
import weakref

import ferrule
import ferrule.onnxruntime as ort
import numpy as np
import pytest

cuda = ctypes.CDLL(os.environ["FERRULE_CUDA_DRIVER"])
OURS, THEIRS, THIRD = 0x1000, 0x2000, 0x3000
LEGACY = 1


def keep_busy(stream):
    cuda.cuGraphLaunch(None, ctypes.c_void_p(stream))


def unordered(stream):
    """How much of all work so far may still be running when `stream` starts its next."""
    return cuda.fake_cuda_unordered(ctypes.c_void_p(stream))


@pytest.fixture
def engine(layer):
    engine = ferrule.build(layer, device="cuda", effort=0)
    engine(np.zeros((2, 4), np.float32))
    cuda.fake_cuda_watch_order(True)
    return engine


@pytest.fixture
def memory(model):
    """Makes a float32 ferrule.DeviceArray that is ready."""
    reshaped = {}

    def make(shape):
        if len(shape) not in reshaped:
            axes = ", ".join(f"a{axis}" for axis in range(len(shape)))
            text = f"(float[{axes}] x) => (float[{axes}] y) {{ y = Neg(x) }}"
            reshaped[len(shape)] = ferrule.build(model(text), device="cuda", effort=0)
        array = reshaped[len(shape)].run({"x": np.zeros(shape, np.float32)}, stream=0)["y"]
        reshaped[len(shape)].synchronise()
        return array

    return make


class OnlyDLPack:
    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=-1)


def with_interface(array, **changes):
    return types.SimpleNamespace(array=array, __cuda_array_interface__=array.__cuda_array_interface__ | changes)


def test_a_producer_is_told_the_runs_stream(engine, memory):
    x = OnlyDLPack(memory((2, 4)))
    assert isinstance(engine(x), np.ndarray)
    engine.run({"x": x}, stream=0)
    engine.run({"x": x}, stream=OURS)
    assert x.streams == [LEGACY, LEGACY, OURS]


def test_a_consumers_stream_waits_for_a_result(engine):
    y = engine.run({"x": np.zeros((2, 4), np.float32)}, stream=OURS)["y"]
    y.__dlpack__(stream=-1)
    assert unordered(THEIRS) > 0
    y.__dlpack__(stream=THEIRS, max_version=(1, 0), dl_device=y.__dlpack_device__(), copy=None)
    assert unordered(THEIRS) == 0 and unordered(LEGACY) > 0
    y.__dlpack__()
    assert unordered(LEGACY) == 0 and unordered(THIRD) > 0
    assert y.__cuda_array_interface__["shape"] == (2, 3) and unordered(THIRD) == 0


def test_the_stream_of_a_cuda_array_interface_is_waited_for(engine, memory):
    x = with_interface(memory((2, 4)), stream=THEIRS)
    keep_busy(THEIRS)
    engine.run({"x": x}, stream=OURS)
    assert unordered(OURS) == 0


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"mask": 1}, "mask"), ({"strides": (6, 4)}, "strides"), ({"shape": (9, 4)}, "needs 144 bytes")],
)
def test_a_wrong_cuda_array_interface_is_refused(engine, memory, changes, words):
    with pytest.raises(ferrule.InputError, match=words):
        engine(with_interface(memory((2, 4)), **changes))


def test_an_input_is_kept_until_the_gpu_has_read_it(engine, memory):
    x = OnlyDLPack(memory((2, 4)))
    seen = weakref.ref(x)
    engine.run({"x": x}, stream=OURS)
    del x
    engine.run({"x": np.zeros((2, 4), np.float32)}, stream=OURS)
    gc.collect()
    assert seen() is not None
    engine.synchronise()
    assert seen() is None


def test_a_librarys_current_stream_is_used_or_ordered_both_ways(engine, memory, monkeypatch):
    class Array(OnlyDLPack):
        def __init__(self, shape, _dtype=None):
            super().__init__(memory(shape))
            self.data = types.SimpleNamespace(ptr=self.array.__cuda_array_interface__["data"][0])

    class Device(int):
        __enter__ = __exit__ = lambda *_: None

    streams = types.SimpleNamespace(Device=Device, get_current_stream=lambda: types.SimpleNamespace(ptr=THEIRS))
    library = types.ModuleType("cupy")
    vars(library).update(ndarray=Array, empty=Array, cuda=streams)
    monkeypatch.setitem(sys.modules, "cupy", library)
    x, y = Array((2, 4)), Array((2, 3))
    assert isinstance(engine(x), Array)
    assert unordered(THEIRS) == 0 and unordered(OURS) > 0
    keep_busy(THEIRS)
    engine.run({"x": x}, {"y": y}, stream=OURS)
    assert unordered(OURS) == unordered(THEIRS) == 0 and unordered(THIRD) > 0
    assert set(x.streams) == {-1}


def test_onnx_runtimes_values_go_to_the_gpu_and_back(layer):
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    value = ort.OrtValue.ortvalue_from_numpy(x, "cuda", 0)
    assert value.data_ptr() != x.ctypes.data and value.numpy().tolist() == x.tolist()
    session = ort.InferenceSession(layer.SerializeToString(), providers=ort.get_available_providers())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    for device in ("cuda", "cpu"):
        binding.bind_output("y", device)
        session.run_with_iobinding(binding)
        assert [(y.device_name(), y.numpy().shape) for y in binding.get_outputs()] == [(device, (2, 3))]
