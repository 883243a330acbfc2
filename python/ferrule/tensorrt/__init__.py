"""TensorRT's Python interface, of every era at once, over Ferrule. It is not NVIDIA's."""
# ruff: noqa: F401

import builtins
import sys

from .._scripts import stand_in as _stand_in
from ._builder import Builder, IBuilderConfig, IInt8Calibrator, IOptimizationProfile, ITimingCache
from ._layers import (
    ILayer,
    IPluginCreator,
    IPluginRegistry,
    IPluginV2,
    ITensor,
    PluginField,
    get_plugin_registry,
    init_libnvinfer_plugins,
)
from ._legacy import infer, parsers, utils
from ._network import INetworkDefinition
from ._parsers import CaffeParser, IBlobNameToTensor, OnnxParser, ParserError, UffParser
from ._runtime import ICudaEngine, IExecutionContext, IOutputAllocator, IProfiler, Runtime
from ._types import (
    ActivationType,
    BuilderFlag,
    CalibrationAlgoType,
    DataType,
    DeviceType,
    Dims,
    ElementWiseOperation,
    IHostMemory,
    ILogger,
    InterpolationMode,
    LayerType,
    Logger,
    MatrixOperation,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    PaddingMode,
    PluginFieldType,
    PoolingType,
    ProfilingVerbosity,
    ReduceOperation,
    ResizeCoordinateTransformation,
    ResizeMode,
    ResizeRoundMode,
    ScaleMode,
    TensorFormat,
    TensorIOMode,
    TopKOperation,
    UffInputOrder,
    UnaryOperation,
    Weights,
    nptype,
    volume,
)
from ._types import Era as _Era

__version__ = _Era.version

float32, float16, int8, int32, bool, uint8, fp8, bfloat16, int64 = DataType
Dims2 = Dims3 = Dims4 = DimsHW = DimsCHW = DimsNCHW = Permutation = Dims
IInt8EntropyCalibrator = IInt8EntropyCalibrator2 = IInt8MinMaxCalibrator = IInt8LegacyCalibrator = IInt8Calibrator
PluginFieldCollection = list
Profiler = IProfiler


def set_version(version: str | int) -> None:
    """Chooses `__version__`, and with it what later calls mean where the eras conflict."""
    global __version__
    _Era.choose(version)
    __version__ = _Era.version


def install(replace: builtins.bool = False) -> None:
    """Makes `import tensorrt` give this module, in this process. Hiding NVIDIA's package takes `replace`."""
    _stand_in("tensorrt", sys.modules[__name__], (infer, parsers, parsers.uffparser, utils), replace)
