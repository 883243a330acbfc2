"""ONNX Runtime's Python interface for inference, over Ferrule. It is not Microsoft's."""
# ruff: noqa: F401

import sys

from .._errors import DeviceError, Error, FileError, InputError, ModelError
from .._scripts import module_of, stand_in
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_all_providers,
    get_available_providers,
    get_device,
)
from ._session import InferenceSession, IOBinding, ModelMetadata, NodeArg
from ._values import OrtValue, TypeHelper

#: The release whose interface this follows.
__version__ = "1.22.0"

_state = module_of(
    "onnxruntime.capi.onnxruntime_pybind11_state",
    EPFail=DeviceError,
    Fail=Error,
    InvalidArgument=InputError,
    InvalidGraph=ModelError,
    InvalidProtobuf=FileError,
    NoSuchFile=FileError,
    NotImplemented=ModelError,
    RuntimeException=Error,
)
_helper = module_of("onnxruntime.transformers.io_binding_helper", TypeHelper=TypeHelper)
capi = module_of("onnxruntime.capi", onnxruntime_pybind11_state=_state)
transformers = module_of("onnxruntime.transformers", io_binding_helper=_helper)


def _without_effect(*_arguments: object, **_keywords: object) -> None:
    """Ferrule logs through `logging`, sends no telemetry, and needs none of NVIDIA's libraries loaded ahead."""


set_default_logger_severity = set_default_logger_verbosity = disable_telemetry_events = preload_dlls = _without_effect


enable_telemetry_events = _without_effect
SessionIOBinding = IOBinding


def install(replace: bool = False) -> None:
    """Makes `import onnxruntime` give this module, in this process. Hiding Microsoft's package takes `replace`."""
    stand_in("onnxruntime", sys.modules[__name__], (capi, _state, transformers, _helper), replace)
