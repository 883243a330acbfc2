"""Running engines. Addresses and streams are integers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, SupportsInt

from .._errors import Error
from ._types import Dims, Reporting, enums, refused, volume

if TYPE_CHECKING:
    from ._runtime import ICudaEngine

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


class IDebugListener:
    """Never called, since no tensor can be marked for it."""


class IExecutionContext(Reporting):
    """A run that fails raises, since scripts ignore the False that TensorRT gives."""

    name = ""
    enqueue_emits_profile = True
    # A context brings its own memory and streams.
    device_memory = persistent_cache_limit = 0
    debug_sync = unfused_tensors_debug_state = False
    temporary_allocator = None
    nvtx_verbosity = enums.ProfilingVerbosity.LAYER_NAMES_ONLY

    def __init__(self, engine: "ICudaEngine") -> None:
        super().__init__(engine._reporter)
        self.engine = engine
        self.profiler: IProfiler | None = None
        self._session = engine._plan.session()
        self._profile = 0
        self._allocators: dict[str, tuple[IOutputAllocator, Callable[..., int]]] = {}
        self._input_consumed = 0
        self._listener: IDebugListener | None = None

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
        try:
            self._session.set_shape(self.engine._index(binding), tuple(map(int, shape)))
        except Error:
            with self._reporter.catching():
                raise
            return False
        return True

    def set_shape_input(self, binding: Binding, shape: Sequence[int]) -> bool:
        with self._reporter.catching() as errors:
            self._session.set_values(self.engine._index(binding), list(map(int, shape)))
        return not errors

    def get_shape(self, binding: Binding) -> list[int]:
        return self._session.values(self.engine._index(binding))

    def get_tensor_strides(self, name: Binding) -> Dims:
        shape = self.get_binding_shape(name)
        return Dims(volume(shape[axis + 1 :]) for axis in range(len(shape)))

    get_strides = get_tensor_strides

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
        return all(-1 not in self.get_binding_shape(index) for index in self._session.open_inputs())

    @property
    def all_shape_inputs_specified(self) -> bool:
        return not any(map(self.engine.is_shape_binding, self._session.open_inputs()))

    def get_max_output_size(self, name: str) -> int:
        return self._session.most_bytes(self.engine._index(name))

    def update_device_memory_size_for_shapes(self) -> int:
        return 0

    def set_device_memory(self, memory: int, size: int) -> None:
        pass

    def set_aux_streams(self, aux_streams: Sequence[int]) -> None:
        pass

    def set_all_tensors_debug_state(self, flag: bool) -> bool:
        return True

    def set_tensor_debug_state(self, name: str, flag: bool) -> bool:
        return True

    def get_debug_state(self, name: str) -> bool:
        return False

    def get_runtime_config(self) -> None:
        return None

    set_communicator = refused("set_communicator", "run each rank's engine alone")

    def set_debug_listener(self, listener: IDebugListener) -> bool:
        self._listener = listener
        return True

    def get_debug_listener(self) -> IDebugListener | None:
        return self._listener

    def set_input_consumed_event(self, event: int) -> bool:
        self._input_consumed = event
        return True

    def get_input_consumed_event(self) -> int:
        return self._input_consumed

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
        self._allocators[name] = output_allocator, allocate
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators[name][0] if name in self._allocators else None

    def report_to_profiler(self) -> bool:
        """Waits for the run, and repeats it a step at a time."""
        if self.profiler is None:
            return False
        self._session.synchronise()
        for name, milliseconds in self._session.profile_steps():
            self.profiler.report_layer_time(name, milliseconds)
        return True

    def _run(self, batch: int | None, bindings: Addresses | None, stream: int | None, event: Any = None) -> bool:
        addresses = None if bindings is None else [int(address or 0) for address in bindings]
        try:
            self._session.run(
                addresses, batch, int(stream or 0), int(getattr(event, "handle", event) or 0), stream is None
            )
        except Error as error:
            self._reporter.record(error)
            raise
        if stream is None or self.enqueue_emits_profile:
            self.report_to_profiler()
        self._reporter.flush()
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
        return self._run(None, None, stream_handle, self._input_consumed)
