"""Enumerations, shapes, loggers and the era."""

import copy
import ctypes
import enum
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar

import numpy as np

from .. import _native
from .._errors import Error, InputError, make_error

native = _native.tensorrt
_Self = TypeVar("_Self")


class Era:
    """The TensorRT release that the script expects."""

    version = "8.6.1"

    @classmethod
    def choose(cls, version: str | int) -> None:
        parts = str(version).split(".")
        if not all(part.isdigit() for part in parts) or not 3 <= int(parts[0]) <= 11:
            raise InputError(
                "invalid_argument", f"there is no TensorRT {version}", (), "name one from 3 to 11, as in 7.2.3"
            )
        cls.version = ".".join(parts + ["6" if parts[0] == "8" else "0", "1"][len(parts) - 1 :])

    @classmethod
    def major(cls) -> int:
        return int(cls.version.split(".")[0])

    @classmethod
    def number(cls) -> int:
        """As NV_TENSORRT_VERSION has it."""
        major, minor, patch = map(int, cls.version.split(".")[:3])
        return major * (10000 if major >= 10 else 1000) + minor * 100 + patch


Era.choose(os.environ.get("FERRULE_TENSORRT_VERSION") or Era.version)


class _Enumeration(enum.IntEnum):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


def _enumeration(name: str, members: str | list[tuple[str, int]]) -> Any:
    make: Any = _Enumeration
    return make(name, members, start=0, module=__name__)


def _all_enumerations() -> SimpleNamespace:
    table = native.enumerations(Era.major())
    table["LayerType"] = [(name.replace("KVCACHE", "KV_CACHE"), number) for name, number in table["LayerType"]]
    table["ErrorCodeTRT"] = table.pop("ErrorCode")
    table["ErrorCode"] = (
        "SUCCESS INTERNAL_ERROR MEM_ALLOC_FAILED MODEL_DESERIALIZE_FAILED INVALID_VALUE INVALID_GRAPH INVALID_NODE "
        "UNSUPPORTED_GRAPH UNSUPPORTED_NODE UNSUPPORTED_NODE_ATTR UNSUPPORTED_NODE_INPUT UNSUPPORTED_NODE_DATATYPE "
        "UNSUPPORTED_NODE_DYNAMIC UNSUPPORTED_NODE_SHAPE REFIT_FAILED"
    )
    table["UffInputOrder"] = "NCHW NHWC NC"
    table["OnnxParserFlag"] = (
        "NATIVE_INSTANCENORM ENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA REPORT_CAPABILITY_DLA "
        "ENABLE_PLUGIN_OVERRIDE ADJUST_FOR_DLA"
    )
    made = {name: _enumeration(name, members) for name, members in table.items()}
    return SimpleNamespace(**made, ResizeMode=made["InterpolationMode"], SliceMode=made["SampleMode"])


enums = _all_enumerations()
DataType: Any = enums.DataType
DataType.itemsize = property(lambda self: (4, 2, 1, 4, 1, 1, 1, 2, 8, 0.5, 0.5, 1)[self])

_NUMPY_NAMES = ("float32", "float16", "int8", "int32", "bool", "uint8", "float8_e4m3fn", "bfloat16", "int64")


def flag_names(enumeration: Any, mask: int) -> list[str]:
    return [flag.name for flag in enumeration if mask >> flag & 1]


def refused(call: str, remedy: str) -> Callable[..., NoReturn]:
    """A method that would change results, and that Ferrule lacks."""

    def refuse(*arguments: Any, **named: Any) -> NoReturn:
        raise make_error("unsupported", f"Ferrule cannot honour {call}", hint=remedy)

    return refuse


def nptype(trt_type: int) -> Any:
    if trt_type >= len(_NUMPY_NAMES):
        raise TypeError(f"NumPy has no type for {trt_type}")
    return np.dtype(_NUMPY_NAMES[trt_type]).type


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


def _extent_at(axis: int) -> property:
    return property(lambda dims: dims[axis], lambda dims, extent: dims.__setitem__(axis, extent))


class Dims(list[int]):
    """A shape that can be edited, and that prints, compares and slices as a tuple."""

    MAX_DIMS = 8
    n, c, h, w = map(_extent_at, range(-4, 0))

    def __init__(self, *extents: Any) -> None:
        listed = extents[0] if len(extents) == 1 and isinstance(extents[0], Iterable | None) else extents
        super().__init__(() if listed is None else map(int, listed))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(tuple(self))


class Weights:
    """`Weights(array)`, `Weights(type)` for none, or `Weights(type, address, count)`."""

    def __init__(self, a: Any = None, ptr: int = 0, count: int = 0, type: Any = None) -> None:
        self._array: Any = None
        if a is None or isinstance(a, DataType):
            self.dtype, self._address, self.size = DataType(a or type or 0), ptr, count
            return
        array = np.asarray(a)
        self._array = np.ravel(array.astype(np.float32) if array.dtype == np.float64 else array)
        if array.dtype.name not in (*_NUMPY_NAMES, "float64"):
            raise InputError("invalid_type", f"weights cannot be {array.dtype}", (), "convert them to float32")
        self.dtype = DataType(_NUMPY_NAMES.index(self._array.dtype.name))
        self._address, self.size = self._array.ctypes.data, self._array.size

    @classmethod
    def _of(cls, given: Any) -> "Weights":
        return given if isinstance(given, cls) else cls(given)

    @property
    def nbytes(self) -> int:
        return math.ceil(self.size * self.dtype.itemsize)

    def __len__(self) -> int:
        return self.size

    def numpy(self) -> Any:
        if self._array is not None:
            return self._array
        memory = ctypes.string_at(self._address, self.nbytes) if self._address else b""
        return np.frombuffer(memory, nptype(self.dtype))


@dataclass
class InterfaceInfo:
    kind: str = ""
    major: int = 1
    minor: int = 0


class IVersionedInterface:
    api_language = enums.APILanguage.PYTHON
    interface_info = InterfaceInfo()


class Scoped:
    """Leaving a `with` block frees nothing, since scripts go on using the object."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def destroy(self) -> None:
        pass


class Flagged:
    """A mask with a bit for each enumerator."""

    flags = 0

    def set_flag(self, flag: int) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: int) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: int) -> bool:
        return bool(self.flags >> flag & 1)


class IHostMemory(bytes, Scoped):
    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)


class ILogger:
    Severity = _enumeration("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError("a logger must define log(severity, msg)")


class Logger(ILogger, Scoped):
    def __init__(self, min_severity: Any = ILogger.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[TRT] [{'FEWIV'[severity]}] {msg}", file=sys.stderr)


class IErrorRecorder:
    """While an object has one, the errors that it would log go to that instead."""

    MAX_DESC_LENGTH = 127

    def report_error(self, val: Any, desc: str) -> bool:
        raise NotImplementedError("a recorder must define report_error(val, desc)")


_RECORDED_CODES = {
    "internal": "INTERNAL_ERROR",
    "unsupported": "UNSUPPORTED_STATE",
    "out_of_memory": "FAILED_ALLOCATION",
}


class Reporter:
    """Passes on what the library has said."""

    def __init__(self, logger: ILogger | None) -> None:
        self.logger = logger or Logger()
        self.recorder: IErrorRecorder | None = None
        self.messages = native.Messages()

    def flush(self) -> None:
        for is_warning, line in self.messages.take():
            self.logger.log(ILogger.WARNING if is_warning else ILogger.INFO, line)

    def ignore(self, call: str, consequence: str) -> bool:
        self.logger.log(ILogger.WARNING, f"{call} has no effect in Ferrule: {consequence}")
        return True

    def record(self, error: Error) -> None:
        if self.recorder is not None:
            code = enums.ErrorCodeTRT[_RECORDED_CODES.get(error.code, "INVALID_ARGUMENT")]
            self.recorder.report_error(code, str(error))

    @contextmanager
    def raising(self) -> Iterator[None]:
        """For calls whose failure is raised. A recorder hears of it too."""
        try:
            yield
        except Error as error:
            self.record(error)
            raise
        finally:
            self.flush()

    @contextmanager
    def catching(self) -> Iterator[list[Error]]:
        """For calls that TensorRT answers with None, False or -1. An error is reported, and put in the list."""
        errors: list[Error] = []
        try:
            with self.raising():
                yield errors
        except Error as error:
            errors.append(error)
            if self.recorder is None:
                self.logger.log(ILogger.ERROR, str(error))


class Reporting(Scoped):
    """It starts with its maker's logger and recorder."""

    def __init__(self, maker: Reporter) -> None:
        self._reporter = copy.copy(maker)

    @property
    def logger(self) -> ILogger:
        return self._reporter.logger

    @property
    def error_recorder(self) -> IErrorRecorder | None:
        return self._reporter.recorder

    @error_recorder.setter
    def error_recorder(self, recorder: IErrorRecorder | None) -> None:
        self._reporter.recorder = recorder
