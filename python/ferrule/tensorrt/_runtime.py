"""Loading and running engines. Addresses and streams are integers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsInt

from ._types import DataType, Dims, IHostMemory, ILogger, Reporter, Scoped, TensorIOMode, dtype_named, native, volume

Binding = int | str
Addresses = Sequence[SupportsInt | None]


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms}ms")


class IOutputAllocator:
    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> SupportsInt | None:
        return None

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> SupportsInt | None:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class ICudaEngine(Scoped):
    name = "Unnamed Network"
    device_memory_size = 0

    def __init__(self, plan: Any, reporter: Reporter) -> None:
        self._plan = plan
        self._reporter = reporter
        self.num_io_tensors, self.num_optimization_profiles, max_batch, self.num_layers = plan.summary()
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

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._plan.to_bytes())

    def create_execution_context(self) -> "IExecutionContext":
        return IExecutionContext(self)

    def get_binding_index(self, name: str) -> int:
        with self._reporter.catching():
            return self._index(name)
        return -1

    def get_binding_name(self, index: int) -> str:
        return self._plan.binding(index)[0]

    def binding_is_input(self, index: Binding) -> bool:
        return self._plan.binding(self._index(index))[1]

    def get_binding_dtype(self, index: Binding) -> DataType:
        return dtype_named(self._plan.binding(self._index(index))[2][0])

    def get_binding_shape(self, index: Binding) -> Dims:
        return Dims(self._plan.binding(self._index(index))[2][1])

    def get_profile_shape(self, profile_index: int, binding: Binding) -> list[Dims]:
        return [Dims(self._plan.profile_shape(self._index(binding), profile_index, which)) for which in range(3)]

    get_tensor_name = get_binding_name

    def get_tensor_dtype(self, name: str) -> DataType:
        return self.get_binding_dtype(name)

    def get_tensor_shape(self, name: str) -> Dims:
        return self.get_binding_shape(name)

    def get_tensor_mode(self, name: str) -> Any:
        return TensorIOMode.INPUT if self.binding_is_input(name) else TensorIOMode.OUTPUT

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        return self.get_profile_shape(profile_index, name)


class IExecutionContext(Scoped):
    """A run that fails raises, since scripts ignore the False that TensorRT gives."""

    def __init__(self, engine: ICudaEngine) -> None:
        self.engine = engine
        self.profiler: IProfiler | None = None
        self._session = engine._plan.session()
        self._profile = 0
        self._allocators: dict[str, Callable[..., int]] = {}

    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    @active_optimization_profile.setter
    def active_optimization_profile(self, index: int) -> None:
        self._session.select_profile(index)
        self._profile = index

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        self.active_optimization_profile = profile_index
        return True

    def set_binding_shape(self, binding: Binding, shape: Sequence[int]) -> bool:
        with self.engine._reporter.catching() as errors:
            self._session.set_shape(self.engine._index(binding), Dims(shape))
        return not errors

    def get_binding_shape(self, binding: Binding) -> Dims:
        return Dims(self._session.shape(self.engine._index(binding)))

    def set_input_shape(self, name: str, shape: Sequence[int]) -> bool:
        return self.set_binding_shape(name, shape)

    def get_tensor_shape(self, name: str) -> Dims:
        return self.get_binding_shape(name)

    def infer_shapes(self) -> list[str]:
        return list(map(self.engine.get_binding_name, self._session.open_inputs()))

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self.infer_shapes()

    all_shape_inputs_specified = all_binding_shapes_specified

    def get_max_output_size(self, name: str) -> int:
        shape = self.get_tensor_shape(name)
        return (
            -1
            if -1 in shape
            else volume(shape) * self.engine.max_batch_size * self.engine.get_tensor_dtype(name).itemsize
        )

    def set_tensor_address(self, name: str, memory: SupportsInt | None) -> bool:
        self._session.set_address(self.engine._index(name), int(memory or 0))
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._session.address(self.engine._index(name))

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator) -> bool:
        def allocate(shape: Sequence[int], size: int, current: int, stream: int) -> int:
            memory = output_allocator.reallocate_output_async(name, current, size, 256, stream)
            output_allocator.notify_shape(name, Dims(shape))
            return int(memory or 0)

        self._session.set_allocator(self.engine._index(name), allocate)
        self._allocators[name] = allocate
        return True

    def _run(self, batch: int | None, bindings: Addresses | None, stream: int | None, event: Any = None) -> bool:
        addresses = None if bindings is None else [int(address or 0) for address in bindings]
        waits = stream is None or self.profiler is not None
        self._session.run(addresses, batch, int(stream or 0), int(getattr(event, "handle", event) or 0), waits)
        if self.profiler is not None:
            for name, milliseconds in self._session.profile_steps():
                self.profiler.report_layer_time(name, milliseconds)
        self.engine._reporter.flush()
        return True

    def execute(self, batch_size: int = 1, bindings: Addresses = ()) -> bool:
        return self._run(batch_size, bindings, None)

    def execute_async(
        self, batch_size: int = 1, bindings: Addresses = (), stream_handle: int = 0, input_consumed: Any = None
    ) -> bool:
        return self._run(batch_size, bindings, stream_handle, input_consumed)

    enqueue = execute_async

    def execute_v2(self, bindings: Addresses) -> bool:
        return self._run(None, bindings, None)

    def execute_async_v2(self, bindings: Addresses, stream_handle: int, input_consumed: Any = None) -> bool:
        return self._run(None, bindings, stream_handle, input_consumed)

    def execute_async_v3(self, stream_handle: int) -> bool:
        return self._run(None, None, stream_handle)


class Runtime(Scoped):
    num_DLA_cores = 0

    def __init__(self, logger: ILogger | None) -> None:
        self._reporter = Reporter(logger)
        self.logger = logger

    def deserialize_cuda_engine(self, serialized_engine: Any, plugin_factory: Any = None) -> ICudaEngine | None:
        """A failure is logged and gives None, on which scripts build the engine again."""
        with self._reporter.catching():
            return ICudaEngine(native.load(bytes(serialized_engine), self._reporter.messages), self._reporter)
        return None
