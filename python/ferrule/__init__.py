"""Ferrule compiles a trained neural network and runs it on an NVIDIA GPU or a CPU."""

from . import _native
from ._detection import Detection, RotatedBox
from ._detector import Detector, Frame
from ._diagnosis import Comparison, Step, StepError, StepTime
from ._engine import Engine, EngineInfo, TensorInfo, build, compare, load, load_plugin
from ._errors import DeviceError, Error, FileError, InputError, ModelError, ResourceError
from ._frameworks import DeviceArray
from ._images import Nv12
from ._quantisation import Quantisation

__version__: str = _native.version

__all__ = [
    "Comparison",
    "Detection",
    "Detector",
    "DeviceArray",
    "DeviceError",
    "Engine",
    "EngineInfo",
    "Error",
    "FileError",
    "Frame",
    "InputError",
    "ModelError",
    "Quantisation",
    "Nv12",
    "ResourceError",
    "RotatedBox",
    "Step",
    "StepError",
    "StepTime",
    "TensorInfo",
    "build",
    "compare",
    "load",
    "load_plugin",
]
