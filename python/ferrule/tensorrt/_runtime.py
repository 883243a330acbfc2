"""Loading engines, and asking about them."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ._context import Binding, IExecutionContext
from ._registry import IPluginRegistry, get_plugin_registry
from ._types import DataType, Dims, Flagged, IHostMemory, ILogger, Reporter, Reporting, enums, native


class IGpuAllocator:
    """Gives the GPU memory of the engines that a builder or a runtime makes, and of their contexts."""

    def allocate(self, size: int, alignment: int, flags: int) -> Any:
        return self.allocate_async(size, alignment, flags, 0)

    def deallocate(self, memory: int) -> Any:
        return self.free(memory) if hasattr(self, "free") else self.deallocate_async(memory, 0)

    def allocate_async(self, size: int, alignment: int, flags: int, stream: int) -> Any:
        raise NotImplementedError("an allocator must define allocate(size, alignment, flags)")

    def deallocate_async(self, memory: int, stream: int) -> Any:
        raise NotImplementedError("an allocator must define deallocate(memory)")


class IGpuAsyncAllocator(IGpuAllocator):
    pass


@dataclass(eq=False)
class _Loan:
    address: int


def lender_of(allocator: IGpuAllocator | None) -> Callable[[int], _Loan | None] | None:
    """The library keeps a loan for as long as it needs the memory."""
    if allocator is None:
        return None

    def lend(size: int) -> _Loan | None:
        loan = _Loan(int(allocator.allocate(size, 256, 0) or 0))
        if not loan.address:
            return None
        weakref.finalize(loan, allocator.deallocate, loan.address).atexit = False
        return loan

    return lend


class IStreamReader:
    def read(self, size: int) -> bytes:
        raise NotImplementedError("a reader must define read(size)")


class IStreamReaderV2:
    def read(self, num_bytes: int, stream: int) -> bytes:
        raise NotImplementedError("a reader must define read(num_bytes, stream)")


class ISerializationConfig(Flagged):
    """An engine is always saved whole."""


class IRuntimeConfig:
    _strategy = enums.ExecutionContextAllocationStrategy.STATIC

    def set_execution_context_allocation_strategy(self, strategy: int) -> None:
        self._strategy = strategy

    def get_execution_context_allocation_strategy(self) -> Any:
        return self._strategy


class EngineInspector(Reporting):
    """An engine's layers are the steps of its plan."""

    def __init__(self, engine: "ICudaEngine") -> None:
        super().__init__(engine._reporter)
        self._engine = engine
        self.execution_context = None

    @property
    def execution_context(self) -> IExecutionContext | None:
        return self._context

    @execution_context.setter
    def execution_context(self, context: IExecutionContext | None) -> None:
        self._context = context
        self._listed: Any = None

    def _steps(self, afresh: bool) -> Any:
        if afresh or self._listed is None:
            self._listed = self._engine._plan.steps(self._context and self._context._session)
        return self._listed

    def get_layer_information(self, layer_index: int, format: int) -> str:
        return self._steps(layer_index == 0).one(layer_index, format == enums.LayerInformationFormat.JSON)

    def get_engine_information(self, format: int) -> str:
        return self._steps(True).all(format == enums.LayerInformationFormat.JSON)


class ICudaEngine(Reporting):
    profiling_verbosity = enums.ProfilingVerbosity.DETAILED
    engine_capability = enums.EngineCapability.STANDARD
    hardware_compatibility_level = enums.HardwareCompatibilityLevel.NONE
    # A context brings its own memory and streams, and all weights are on the device.
    device_memory_size = device_memory_size_v2 = max_workspace_size = num_aux_streams = tactic_sources = 0
    streamable_weights_size = weight_streaming_budget = weight_streaming_budget_v2 = 0
    minimum_weight_streaming_budget = weight_streaming_scratch_memory_size = 0

    def __init__(self, plan: Any, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._plan = plan
        self.num_io_tensors, self.num_optimization_profiles, max_batch, self.name = plan.summary()
        self.num_bindings: int = self.num_io_tensors * self.num_optimization_profiles
        self.has_implicit_batch_dimension: bool = max_batch > 0
        self.max_batch_size: int = max(max_batch, 1)

    def _index(self, binding: Binding) -> int:
        return self._plan.index_of(binding) if isinstance(binding, str) else binding

    def __len__(self) -> int:
        return self.num_bindings

    def __iter__(self) -> Iterator[str]:
        return map(self.get_binding_name, range(self.num_bindings))

    def __getitem__(self, binding: Binding) -> Any:
        if isinstance(binding, str):
            return self.get_binding_index(binding)
        return self.get_binding_name(range(self.num_bindings)[binding])

    @property
    def num_layers(self) -> int:
        return len(self._plan.steps(None))

    @property
    def refittable(self) -> bool:
        return self._plan.is_refittable()

    def get_engine_stat(self, stat: int) -> int:
        return self._plan.weight_bytes() if stat == enums.EngineStat.TOTAL_WEIGHTS_SIZE else 0

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._plan.to_bytes())

    def create_serialization_config(self) -> ISerializationConfig:
        return ISerializationConfig()

    def serialize_with_config(self, config: ISerializationConfig) -> IHostMemory:
        return self.serialize()

    def create_runtime_config(self) -> IRuntimeConfig:
        return IRuntimeConfig()

    def create_execution_context(self, strategy: Any = None, runtime_config: Any = None) -> IExecutionContext:
        return IExecutionContext(self)

    create_execution_context_without_device_memory = create_execution_context

    def create_engine_inspector(self) -> EngineInspector:
        return EngineInspector(self)

    def get_binding_index(self, name: str) -> int:
        with self._reporter.catching():
            return self._index(name)
        return -1

    def get_binding_name(self, index: int) -> str:
        return self._plan.binding(index)[0]

    def binding_is_input(self, index: Binding) -> bool:
        return self._plan.binding(self._index(index))[1]

    def get_binding_dtype(self, index: Binding) -> Any:
        return DataType(self._plan.binding(self._index(index))[2][0])

    def get_binding_shape(self, index: Binding) -> Dims:
        return Dims(self._plan.binding(self._index(index))[2][1])

    def is_shape_binding(self, binding: Binding) -> bool:
        return self._plan.binding(self._index(binding))[3]

    def is_execution_binding(self, binding: Binding) -> bool:
        return not self.is_shape_binding(binding)

    def get_location(self, index: Binding) -> Any:
        return enums.TensorLocation(self._plan.binding(self._index(index))[4])

    def get_profile_shape(self, profile_index: int, binding: Binding) -> list[Dims]:
        return [Dims(self._plan.profile_shape(self._index(binding), profile_index, which)) for which in range(3)]

    def get_profile_shape_input(self, profile_index: int, binding: Binding) -> list[list[int]]:
        return [self._plan.profile_values(self._index(binding), profile_index, which) for which in range(3)]

    get_tensor_name = get_binding_name

    def get_tensor_dtype(self, name: str) -> Any:
        return self.get_binding_dtype(name)

    def get_tensor_shape(self, name: str) -> Dims:
        return self.get_binding_shape(name)

    def get_tensor_mode(self, name: str) -> Any:
        return enums.TensorIOMode.INPUT if self.binding_is_input(name) else enums.TensorIOMode.OUTPUT

    def get_tensor_location(self, name: str) -> Any:
        return self.get_location(name)

    def is_shape_inference_io(self, name: str) -> bool:
        return self.is_shape_binding(name)

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        return self.get_profile_shape(profile_index, name)

    def get_tensor_profile_values(self, profile_index: int, name: str) -> list[list[int]]:
        return self.get_profile_shape_input(profile_index, name)

    def get_tensor_bytes_per_component(self, name: Binding, profile_index: int = 0) -> int:
        return self.get_binding_dtype(name).itemsize

    def get_tensor_format(self, name: Binding, profile_index: int = 0) -> Any:
        return enums.TensorFormat.LINEAR

    def get_tensor_format_desc(self, name: Binding, profile_index: int = 0) -> str:
        return "Row major linear format"

    def get_tensor_vectorized_dim(self, name: Binding, profile_index: int = 0) -> int:
        return -1

    def get_tensor_components_per_element(self, name: Binding, profile_index: int = 0) -> int:
        return 1

    get_binding_bytes_per_component = get_tensor_bytes_per_component
    get_binding_components_per_element = get_tensor_components_per_element
    get_binding_format = get_tensor_format
    get_binding_format_desc = get_tensor_format_desc
    get_binding_vectorized_dim = get_tensor_vectorized_dim

    def get_aliased_input_tensor(self, name: str) -> None:
        return None

    def is_debug_tensor(self, name: str) -> bool:
        return False

    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        return 0

    get_device_memory_size_for_profile_v2 = get_device_memory_size_for_profile

    def get_weight_streaming_automatic_budget(self) -> int:
        return 0


def _read_all(source: Any) -> bytes:
    if not isinstance(source, IStreamReader | IStreamReaderV2):
        return bytes(source)
    stream = [0] if isinstance(source, IStreamReaderV2) else []
    return b"".join(iter(lambda: bytes(source.read(1 << 24, *stream) or b""), b""))


class Runtime(Reporting):
    num_DLA_cores = 0
    DLA_core = -1
    max_threads = 1
    engine_host_code_allowed = False
    temporary_directory = None
    tempfile_control_flags = 3
    gpu_allocator: IGpuAllocator | None = None

    def __init__(self, logger: ILogger | None) -> None:
        super().__init__(Reporter(logger))

    def get_plugin_registry(self) -> IPluginRegistry:
        return get_plugin_registry()

    def load_runtime(self, path: str) -> "Runtime":
        """Any release of Ferrule runs the engines of those before it."""
        return self

    def deserialize_cuda_engine(self, serialized_engine: Any, plugin_factory: Any = None) -> ICudaEngine | None:
        """A failure is logged and gives None, on which scripts build the engine again."""
        with self._reporter.catching():
            plan = native.load(_read_all(serialized_engine), self._reporter.messages, lender_of(self.gpu_allocator))
            return ICudaEngine(plan, self._reporter)
        return None
