"""Tensors in the memory of the host or a GPU."""

import functools
import math
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import _native
from .._errors import make_error

#: By ONNX's number for an element type: ONNX Runtime's name, and NumPy's.
ELEMENT_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
}
TYPE_NAMES = {dtype: f"tensor({name})" for name, dtype in ELEMENT_TYPES.values()}
_DTYPE_NAMES = {name: dtype for dtype, name in TYPE_NAMES.items()}
_gpu = functools.cache(_native.onnxruntime.gpu)


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return np.dtype(_DTYPE_NAMES[ort_type]).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(sys.modules["torch"], _DTYPE_NAMES[ort_type])


def gpu_of(device_type: str, device_id: int | None) -> int | None:
    if device_type not in ("cpu", "cuda"):
        raise make_error("invalid_argument", f'there is no device type "{device_type}"', hint='use "cpu" or "cuda"')
    return int(device_id or 0) if device_type == "cuda" else None


def _dtype_of(element_type: Any) -> np.dtype:
    return np.dtype(ELEMENT_TYPES[element_type][1] if isinstance(element_type, int) else element_type)


class OrtValue:
    """A dense tensor at an address, which `owner` keeps alive. `gpu` is None on the host."""

    def __init__(self, address: int, shape: Sequence[int], element_type: Any, gpu: int | None, owner: Any) -> None:
        self._address, self._shape, self._dtype = int(address), tuple(map(int, shape)), _dtype_of(element_type)
        self._gpu, self._owner = gpu, owner

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        gpu = gpu_of(device_type, device_id)
        if gpu is None:
            return cls.ortvalue_from_numpy(np.zeros(shape, _dtype_of(element_type)))
        memory = _gpu(gpu).allocate(math.prod(shape) * _dtype_of(element_type).itemsize)
        return cls(memory.address(), shape, element_type, gpu, memory)

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Any, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """On the host it shares the memory of a dense array."""
        array = np.asarray(numpy_obj, order="C")
        value = cls(array.ctypes.data, array.shape, array.dtype, None, array)
        return value._on(gpu_of(device_type, device_id))

    @classmethod
    def _of_result(cls, result: Any, gpu: int | None) -> "OrtValue":
        if isinstance(result, np.ndarray):
            return cls.ortvalue_from_numpy(result)
        return cls(result.__cuda_array_interface__["data"][0], result.shape, result.dtype, gpu, result)

    def _on(self, gpu: int | None) -> "OrtValue":
        if gpu == self._gpu:
            return self
        copy = self.ortvalue_from_shape_and_type(self._shape, self._dtype, "cpu" if gpu is None else "cuda", gpu or 0)
        copy.update_inplace(self)
        return copy

    def _array(self) -> Any:
        """A view of the memory, which an engine takes."""
        if isinstance(self._owner, np.ndarray):
            return self._owner
        interface = {"data": (self._address, False), "shape": self._shape, "typestr": self._dtype.str, "version": 3}
        if self._gpu is not None:
            return SimpleNamespace(__cuda_array_interface__=interface, owner=self)
        if 0 in self._shape:
            return np.empty(self._shape, self._dtype)
        if self._address == 0:
            raise make_error("invalid_argument", "a tensor's buffer_ptr is 0", hint="pass its first element's address")
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self))

    def update_inplace(self, np_arr: Any) -> None:
        source = np_arr if isinstance(np_arr, OrtValue) else self.ortvalue_from_numpy(np_arr)
        if (source._shape, source._dtype) != (self._shape, self._dtype):
            message = f"cannot copy {source._dtype}{source.shape()} to {self._dtype}{self.shape()}"
            raise make_error("invalid_argument", message, hint="give both the same type and shape")
        gpu = self._gpu if self._gpu is not None else source._gpu
        if gpu is None:
            self._array()[...] = source._array()
        else:
            _gpu(gpu).copy(source._address, self._address, self.tensor_size_in_bytes())

    def numpy(self) -> np.ndarray:
        return self._on(None)._array()

    def data_ptr(self) -> int:
        return self._address

    def device_name(self) -> str:
        return "cpu" if self._gpu is None else "cuda"

    def shape(self) -> list[int]:
        return list(self._shape)

    def data_type(self) -> str:
        return TYPE_NAMES[self._dtype.name]

    def element_type(self) -> int:
        return next(number for number, (_, dtype) in ELEMENT_TYPES.items() if dtype == self._dtype.name)

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self._shape) * self._dtype.itemsize

    def is_tensor(self) -> bool:
        return True

    has_value = is_tensor
