"""Options and execution providers, as keywords of `ferrule.build`."""

import ctypes
import enum
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .._errors import make_error

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_LAYOUT, ORT_ENABLE_ALL = 0, 1, 2, 3, 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL, ORT_PARALLEL = range(2)


class ExecutionOrder(enum.IntEnum):
    DEFAULT, PRIORITY_BASED, MEMORY_EFFICIENT = range(3)


def refuse(name: str, hint: str) -> NoReturn:
    raise make_error("unsupported", f"ferrule.onnxruntime does not support {name}", hint=hint)


@dataclass(slots=True)
class SessionOptions:
    """Apart from the threads and the level, these steer only ONNX Runtime's own workings, and change nothing."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    #: A session refuses these two, since it would not write their files.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    _entries: dict[str, str] = field(default_factory=dict)
    _extents: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        self._extents[dim_name] = dim_value

    def add_initializer(self, *_arguments: object) -> None:
        refuse("replacing a model's initialisers", "save the model with the values that it should have")

    add_external_initializers = add_initializer

    def register_custom_ops_library(self, _path: str) -> None:
        refuse("ONNX Runtime's custom operators", "write them for ferrule.load_plugin")


@dataclass(slots=True)
class RunOptions:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    only_execute_path_to_fetches: bool = False
    #: A run that has started is not stopped.
    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        pass


@functools.cache
def cuda_driver() -> ctypes.CDLL | None:
    """It is not started, since a process that has started it cannot fork."""
    try:
        return ctypes.CDLL(os.environ.get("FERRULE_CUDA_DRIVER", "libcuda.so.1"))
    except OSError:
        return None


def get_all_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if cuda_driver() else [CPU]


def get_device() -> str:
    return "GPU" if cuda_driver() else "CPU"


def _is_on(value: Any) -> bool:
    return str(value).lower() in ("1", "true")


def choose_provider(
    providers: Providers | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> tuple[str, dict[str, Any]]:
    """The first provider that Ferrule has, and its keywords."""
    if not providers:
        return CUDA, {"device": "auto"}
    for index, provider in enumerate(providers):
        name, given = (
            (provider, (provider_options or [{}] * len(providers))[index]) if isinstance(provider, str) else provider
        )
        if name == CPU:
            break
        if name not in (CUDA, TENSORRT):
            logging.getLogger("ferrule").warning("Ferrule has no %s, and takes the next provider", name)
            continue
        if "user_compute_stream" in given:
            refuse("user_compute_stream", "leave it out, or call session.engine.run(inputs, stream=stream)")
        precision = "tf32" if _is_on(given.get("use_tf32", 1)) else "fp32"
        precision = "fp16" if _is_on(given.get("trt_fp16_enable")) else precision
        return name, {"device": f"cuda:{int(given.get('device_id') or 0)}", "precision": precision}
    return CPU, {"device": "cpu"}
