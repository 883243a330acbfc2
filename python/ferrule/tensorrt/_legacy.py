"""The separate API of TensorRT 3 and 4, for UFF models: `infer`, `parsers.uffparser` and `utils`."""

import pathlib
from typing import Any

from .._scripts import module_of
from ._builder import Builder
from ._parsers import Path, UffParser
from ._runtime import ICudaEngine, Runtime
from ._types import DataType, ILogger, Logger


def uff_to_trt_engine(
    logger: ILogger,
    stream: Any,
    parser: UffParser,
    max_batch_size: int,
    max_workspace_size: int,
    datatype: int = DataType.FLOAT,
) -> ICudaEngine:
    builder = Builder(logger)
    builder.max_batch_size = max_batch_size
    builder.fp16_mode = datatype != DataType.FLOAT
    network = builder.create_network()
    parser.parse_buffer(stream, network)
    return builder.build_cuda_engine(network)


def write_engine_to_file(path: Path, data: bytes) -> bool:
    return pathlib.Path(path).write_bytes(data) == len(data)


def load_engine(logger: ILogger, path: Path) -> ICudaEngine | None:
    return Runtime(logger).deserialize_cuda_engine(pathlib.Path(path).read_bytes())


infer = module_of(
    "tensorrt.infer",
    ConsoleLogger=Logger,
    LogSeverity=ILogger.Severity,
    DataType=DataType,
    create_infer_runtime=Runtime,
)
parsers = module_of("tensorrt.parsers", uffparser=module_of("tensorrt.parsers.uffparser", create_uff_parser=UffParser))
utils = module_of(
    "tensorrt.utils",
    uff_to_trt_engine=uff_to_trt_engine,
    write_engine_to_file=write_engine_to_file,
    load_engine=load_engine,
)
