"""What differs between the libraries whose arrays an engine takes. None is imported here: the caller has done so."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from ._errors import make_error

Shape = tuple[int, ...]
#: DLPack's numbers for the memory of an NVIDIA GPU, and for managed memory.
_ON_GPU = (2, 13)
#: How DLPack and the CUDA array interface name the stream that CUDA calls 0.
_DEFAULT_STREAM = 1


class _PyTorch:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._device = functools.cache(lambda gpu: torch.device("cpu" if gpu is None else f"cuda:{gpu}"))

    def export(self, array: Any) -> Any:
        """A DLPack capsule, for which no stream waits."""
        try:
            return self._torch.utils.dlpack.to_dlpack(array.detach())
        except (BufferError, RuntimeError):
            return None

    def dense(self, array: Any) -> Any:
        return array.detach().contiguous()

    def current_stream(self, gpu: int) -> int:
        return int(self._torch.cuda.current_stream(gpu).cuda_stream)

    def empty(self, shape: Shape, dtype: str, count: int, gpu: int | None) -> tuple[int, tuple[Any, ...]]:
        """`count` new arrays that lie one after another, and the address of the first."""
        torch = self._torch
        whole = torch.empty(
            shape if count == 1 else (count, *shape), dtype=getattr(torch, dtype), device=self._device(gpu)
        )
        return whole.data_ptr(), (whole,) if count == 1 else whole.unbind()


class _CuPy:
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def export(self, array: Any) -> Any:
        return array.__dlpack__(stream=-1)

    def dense(self, array: Any) -> Any:
        with array.device:
            return array.copy(order="C")

    def current_stream(self, gpu: int) -> int:
        with self._cupy.cuda.Device(gpu):
            return int(self._cupy.cuda.get_current_stream().ptr)

    def empty(self, shape: Shape, dtype: str, count: int, gpu: int) -> tuple[int, tuple[Any, ...]]:
        with self._cupy.cuda.Device(gpu):
            whole = self._cupy.empty(shape if count == 1 else (count, *shape), dtype)
        return whole.data.ptr, (whole,) if count == 1 else tuple(whole)


@functools.cache
def _library(kind: type, module: Any) -> Any:
    return kind(module)


def library_of(array_type: type) -> _PyTorch | _CuPy | None:
    for name, base, kind in (("torch", "Tensor", _PyTorch), ("cupy", "ndarray", _CuPy)):
        module = sys.modules.get(name)
        if issubclass(array_type, getattr(module, base, ())):
            return _library(kind, module)
    return None


class CudaArray(NamedTuple):
    """What `__cuda_array_interface__` says, with the strides in elements."""

    address: int
    shape: Shape
    dtype: str
    strides: Shape | None
    stream: int | None


def _cuda_array(interface: dict[str, Any], is_written: bool) -> CudaArray:
    dtype, strides = np.dtype(interface["typestr"]), interface.get("strides")
    address, is_read_only = interface["data"]
    for is_wrong, problem in [
        (is_read_only and is_written, "is read-only"),
        (interface.get("mask") is not None, "has a mask"),
        (not dtype.isnative, "is big-endian"),
        (any(stride % dtype.itemsize for stride in strides or ()), "has strides that are not whole elements"),
    ]:
        if is_wrong:
            raise make_error("invalid_argument", f"a GPU array {problem}", hint="pass a plain copy of it")
    steps = None if strides is None else tuple(stride // dtype.itemsize for stride in strides)
    return CudaArray(address or 0, tuple(interface["shape"]), dtype.name, steps, interface.get("stream"))


def is_on_gpu(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in _ON_GPU
    return hasattr(array, "__cuda_array_interface__")


def export(array: Any, stream: int, is_written: bool) -> Any:
    """For a GPU array of any other library: a DLPack capsule that is ready on `stream`, or else a CudaArray."""
    if not hasattr(array, "__dlpack_device__"):
        interface = getattr(array, "__cuda_array_interface__", None)
        return array if interface is None else _cuda_array(interface, is_written)
    if array.__dlpack_device__()[0] not in _ON_GPU:
        return array
    try:
        return array.__dlpack__(stream=stream or _DEFAULT_STREAM, max_version=(1, 0))
    except TypeError:
        return array.__dlpack__(stream=stream or _DEFAULT_STREAM)


def coerce(value: Any) -> Any:
    """A second try for what DLPack and the buffer protocol refuse, such as a list or a tensor with gradients."""
    if hasattr(value, "detach"):
        return value.detach()
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return value
    dtype = np.dtype(np.float32) if array.dtype.name == "bfloat16" else array.dtype.newbyteorder("=")
    return array.astype(dtype, order="C")


class DeviceArray:
    """A result on the GPU, for any library's `from_dlpack` or `asarray`. The consumer's stream waits for the run."""

    def __init__(self, memory: Any, address: int, shape: Shape, dtype: str, ready: Any) -> None:
        self.shape = shape
        self.dtype = dtype
        self._memory = memory
        self._address = address
        self._ready = ready

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._memory.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if stream != -1 and self._ready is not None:
            self._ready.precede(stream or _DEFAULT_STREAM)
        return self._memory.__dlpack__(**options)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.dtype == "bfloat16":
            raise AttributeError("the CUDA array interface has no bfloat16; use DLPack")
        # The run's own stream may be gone by now, and some consumers, such as PyTorch, ignore the one that is named.
        if self._ready is not None:
            self._ready.wait()
        data = self._address if 0 not in self.shape else 0, False
        return {"shape": self.shape, "typestr": np.dtype(self.dtype).str, "data": data, "version": 3, "stream": None}
