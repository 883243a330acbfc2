"""Enumerations, shapes, loggers and the era."""

import enum
import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from .. import _native
from .._errors import Error, InputError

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


Era.choose(os.environ.get("FERRULE_TENSORRT_VERSION") or Era.version)


def _numbered(name: str, members: str) -> Any:
    return enum.IntEnum(name, members, start=0, module=__name__)


ActivationType = _numbered(
    "ActivationType",
    "RELU SIGMOID TANH LEAKY_RELU ELU SELU SOFTSIGN SOFTPLUS CLIP HARD_SIGMOID SCALED_TANH THRESHOLDED_RELU "
    "GELU_ERF GELU_TANH",
)
BuilderFlag = _numbered(
    "BuilderFlag",
    "FP16 INT8 DEBUG GPU_FALLBACK STRICT_TYPES REFIT "
    + ("TF32 DISABLE_TIMING_CACHE" if Era.major() >= 10 else "DISABLE_TIMING_CACHE TF32")
    + " SPARSE_WEIGHTS SAFETY_SCOPE OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS DIRECT_IO "
    "REJECT_EMPTY_ALGORITHMS ENABLE_TACTIC_HEURISTIC VERSION_COMPATIBLE EXCLUDE_LEAN_RUNTIME BF16",
)
CalibrationAlgoType = _numbered(
    "CalibrationAlgoType", "LEGACY_CALIBRATION ENTROPY_CALIBRATION ENTROPY_CALIBRATION_2 MINMAX_CALIBRATION"
)
DeviceType = _numbered("DeviceType", "GPU DLA")
ElementWiseOperation = _numbered(
    "ElementWiseOperation", "SUM PROD MAX MIN SUB DIV POW FLOOR_DIV AND OR XOR EQUAL GREATER LESS"
)
LayerType = _numbered(
    "LayerType",
    "CONVOLUTION FULLY_CONNECTED ACTIVATION POOLING LRN SCALE SOFTMAX DECONVOLUTION CONCATENATION ELEMENTWISE PLUGIN "
    "UNARY PADDING SHUFFLE REDUCE TOPK GATHER MATRIX_MULTIPLY RAGGED_SOFTMAX CONSTANT RNN_V2 IDENTITY PLUGIN_V2 SLICE "
    "SHAPE PARAMETRIC_RELU RESIZE",
)
MatrixOperation = _numbered("MatrixOperation", "NONE TRANSPOSE VECTOR")
MemoryPoolType = _numbered("MemoryPoolType", "WORKSPACE DLA_MANAGED_SRAM DLA_LOCAL_DRAM DLA_GLOBAL_DRAM TACTIC_DRAM")
NetworkDefinitionCreationFlag = _numbered(
    "NetworkDefinitionCreationFlag", "EXPLICIT_BATCH STRONGLY_TYPED EXPLICIT_PRECISION"
)
PaddingMode = _numbered(
    "PaddingMode", "EXPLICIT_ROUND_DOWN EXPLICIT_ROUND_UP SAME_UPPER SAME_LOWER CAFFE_ROUND_DOWN CAFFE_ROUND_UP"
)
PluginFieldType = _numbered("PluginFieldType", "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 CHAR DIMS UNKNOWN")
PoolingType = _numbered("PoolingType", "MAX AVERAGE")
ProfilingVerbosity = _numbered("ProfilingVerbosity", "LAYER_NAMES_ONLY NONE DETAILED")
ReduceOperation = _numbered("ReduceOperation", "SUM PROD MAX MIN AVG")
ResizeCoordinateTransformation = _numbered("ResizeCoordinateTransformation", "ALIGN_CORNERS ASYMMETRIC HALF_PIXEL")
ResizeMode = InterpolationMode = _numbered("InterpolationMode", "NEAREST LINEAR CUBIC")
ResizeRoundMode = _numbered("ResizeRoundMode", "HALF_UP HALF_DOWN FLOOR CEIL")
ScaleMode = _numbered("ScaleMode", "UNIFORM CHANNEL ELEMENTWISE")
TensorFormat = _numbered("TensorFormat", "LINEAR CHW2 HWC8 CHW4 CHW16 CHW32")
TensorIOMode = _numbered("TensorIOMode", "NONE INPUT OUTPUT")
TopKOperation = _numbered("TopKOperation", "MAX MIN")
UffInputOrder = _numbered("UffInputOrder", "NCHW NHWC NC")
UnaryOperation = _numbered(
    "UnaryOperation",
    "EXP LOG SQRT RECIP ABS NEG SIN COS TAN SINH COSH ASIN ACOS ATAN ASINH ACOSH ATANH CEIL FLOOR ERF NOT SIGN ROUND",
)

_NUMPY_NAMES = ("float32", "float16", "int8", "int32", "bool", "uint8", "float8", "bfloat16", "int64")


class DataType(enum.IntEnum):
    FLOAT, HALF, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64 = range(9)

    @property
    def itemsize(self) -> int:
        return (4, 2, 1, 4, 1, 1, 1, 2, 8)[self]


def dtype_name(dtype: DataType) -> str:
    return _NUMPY_NAMES[DataType(dtype)]


def dtype_named(name: str) -> DataType:
    if name not in _NUMPY_NAMES:
        raise InputError(
            "invalid_type", f"TensorRT's interface has no name for {name}", (), "set the tensor's dtype to another"
        )
    return DataType(_NUMPY_NAMES.index(name))


def nptype(trt_type: DataType) -> Any:
    return np.dtype(dtype_name(trt_type)).type


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class Dims(list[int]):
    """A shape that can be edited, and that prints, compares and slices as a tuple."""

    def __init__(self, *extents: Any) -> None:
        listed = extents[0] if len(extents) == 1 and not isinstance(extents[0], int) else extents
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
    def __init__(self, a: Any = None) -> None:
        self._array = np.zeros(0, np.float32) if a is None or isinstance(a, DataType) else np.asarray(a)
        self.size = self._array.size
        self.nbytes = self._array.nbytes

    def numpy(self) -> Any:
        return self._array


class Scoped:
    """Leaving a `with` block frees nothing, since scripts go on using the object."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def destroy(self) -> None:
        pass


class IHostMemory(bytes, Scoped):
    @property
    def nbytes(self) -> int:
        return len(self)


class ILogger:
    Severity = _numbered("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError("a logger must define log(severity, msg)")


class Logger(ILogger, Scoped):
    def __init__(self, min_severity: Any = ILogger.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[TRT] [{'FEWIV'[severity]}] {msg}", file=sys.stderr)


class Reporter:
    """Passes on what the library has said."""

    def __init__(self, logger: ILogger | None) -> None:
        self.logger = logger or Logger()
        self.messages = native.Messages()

    def flush(self) -> None:
        for is_warning, line in self.messages.take():
            self.logger.log(ILogger.WARNING if is_warning else ILogger.INFO, line)

    @contextmanager
    def catching(self) -> Iterator[list[Error]]:
        """For calls that TensorRT answers with None, False or -1. An error is logged, and put in the list."""
        errors: list[Error] = []
        try:
            yield errors
        except Error as error:
            errors.append(error)
        self.flush()
        for caught in errors:
            self.logger.log(ILogger.ERROR, str(caught))
