"""TensorRT's Python interface, of every era at once, over Ferrule. It is not NVIDIA's."""
# ruff: noqa: F401

import builtins
import sys

from .._scripts import stand_in as _stand_in
from ._builder import (
    Builder,
    IBuilderConfig,
    IOptimizationProfile,
    IProgressMonitor,
    IStreamWriter,
)
from ._calibrators import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
)
from ._context import IDebugListener, IExecutionContext, IOutputAllocator, IProfiler
from ._layers import CLASSES as _LAYER_CLASSES
from ._layers import IIfConditionalBoundaryLayer, ILayer, ILoopBoundaryLayer, ITensor
from ._legacy import infer, parsers, utils
from ._network import IIfConditional, ILoop, INetworkDefinition
from ._parsers import CaffeParser, IBlobNameToTensor, OnnxParser, OnnxParserRefitter, ParserError, UffParser
from ._plugin_interfaces import (
    IPluginCapability,
    IPluginResource,
    IPluginResourceContext,
    IPluginV2,
    IPluginV2DynamicExt,
    IPluginV2Ext,
    IPluginV3,
    IPluginV3OneBuild,
    IPluginV3OneBuildV2,
    IPluginV3OneCore,
    IPluginV3OneRuntime,
)
from ._plugins import (
    DimsExprs,
    DynamicPluginTensorDesc,
    IDimensionExpr,
    IExprBuilder,
    PluginField,
    PluginFieldCollection,
    PluginTensorDesc,
)
from ._refitter import Refitter
from ._registry import (
    IPluginCreator,
    IPluginCreatorInterface,
    IPluginCreatorV3One,
    IPluginRegistry,
    get_builder_plugin_registry,
    get_plugin_registry,
    init_libnvinfer_plugins,
)
from ._runtime import (
    EngineInspector,
    ICudaEngine,
    IGpuAllocator,
    IGpuAsyncAllocator,
    IRuntimeConfig,
    ISerializationConfig,
    IStreamReader,
    IStreamReaderV2,
    Runtime,
)
from ._tactics import (
    IAlgorithm,
    IAlgorithmContext,
    IAlgorithmIOInfo,
    IAlgorithmSelector,
    IAlgorithmVariant,
    ITimingCache,
    TimingCacheKey,
    TimingCacheValue,
)
from ._types import (
    DataType,
    Dims,
    IErrorRecorder,
    IHostMemory,
    ILogger,
    InterfaceInfo,
    IVersionedInterface,
    Logger,
    Weights,
    nptype,
    volume,
)
from ._types import Era as _Era
from ._types import enums as _enums

globals().update(vars(_enums) | {cls.__name__: cls for cls in _LAYER_CLASSES.values()})

__version__ = _Era.version

float32, float16, int8, int32, bool, uint8, fp8, bfloat16, int64, int4, fp4, e8m0 = DataType
Dims2 = Dims3 = Dims4 = DimsHW = DimsCHW = DimsNCHW = Permutation = Dims
PluginFieldCollection_ = PluginFieldCollection
NodeIndices = list
Profiler = IProfiler
tensorrt = sys.modules[__name__]


def set_version(version: str | int) -> None:
    """Chooses `__version__`, and with it what later calls mean where the eras conflict."""
    global __version__
    _Era.choose(version)
    __version__ = _Era.version


def get_nv_onnx_parser_version() -> int:
    return 100


def shutdown_protobuf_library() -> None:
    """The parsers keep nothing."""


def install(replace: builtins.bool = False) -> None:
    """Makes `import tensorrt` give this module, in this process. Hiding NVIDIA's package takes `replace`."""
    _stand_in("tensorrt", tensorrt, (infer, parsers, parsers.uffparser, utils), replace)
    sys.modules["tensorrt.tensorrt"] = tensorrt
