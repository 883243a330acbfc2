"""Ferrule compiles a trained neural network and runs it on an NVIDIA GPU or a CPU."""

from . import _native
from ._detection import Detection, RotatedBox
from ._detector import Detector, Frame
from ._engine import Engine, EngineInfo, TensorInfo, build, load, load_plugin
from ._errors import DeviceError, Error, FileError, InputError, ModelError, ResourceError

__version__: str = _native.version

__all__ = [
    "Detection",
    "Detector",
    "DeviceError",
    "Engine",
    "EngineInfo",
    "Error",
    "FileError",
    "Frame",
    "InputError",
    "ModelError",
    "ResourceError",
    "RotatedBox",
    "TensorInfo",
    "build",
    "load",
    "load_plugin",
]
