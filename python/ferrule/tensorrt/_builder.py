"""Building. Settings that only steer TensorRT's own search are plain attributes that nothing reads."""

from collections.abc import Sequence
from typing import Any

from .._errors import make_error
from ._calibrators import CalibratorAdapter, IInt8Calibrator
from ._layers import ILayer
from ._network import INetworkDefinition
from ._registry import IPluginRegistry, get_plugin_registry
from ._runtime import ICudaEngine, IGpuAllocator, lender_of
from ._tactics import IAlgorithmSelector, ITimingCache
from ._types import Dims, Era, Flagged, IHostMemory, ILogger, Reporter, Reporting, Scoped, enums, flag_names

DeviceType = enums.DeviceType


class IProgressMonitor:
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        """False ends the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class IStreamWriter:
    def write(self, data: bytes) -> int:
        raise NotImplementedError("a writer must define write(data)")


class IOptimizationProfile:
    extra_memory_target = 1.0

    def __init__(self) -> None:
        self._shapes: dict[str, list[Dims]] = {}
        self._values: dict[str, list[list[int]]] = {}

    def set_shape(self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> None:
        self._shapes[input] = [Dims(min), Dims(opt), Dims(max)]

    def get_shape(self, input: str) -> list[Dims]:
        return self._shapes.get(input, [])

    def set_shape_input(self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> None:
        self._values[input] = [list(map(int, values)) for values in (min, opt, max)]

    def get_shape_input(self, input: str) -> list[list[int]]:
        return self._values.get(input, [])


class _DeviceOptions:
    """What was set on the builder up to release 7, and on its configuration from 6."""

    int8_calibrator: IInt8Calibrator | None = None
    default_device_type = DeviceType.GPU
    engine_capability = enums.EngineCapability.STANDARD
    DLA_core = -1
    max_workspace_size = 0

    @property
    def _device_types(self) -> dict[ILayer, Any]:
        return vars(self).setdefault("_types_by_layer", {})

    def set_device_type(self, layer: ILayer, device_type: int) -> None:
        self._device_types[layer] = DeviceType(device_type)

    def get_device_type(self, layer: ILayer) -> Any:
        return self._device_types.get(layer, self.default_device_type)

    def is_device_type_set(self, layer: ILayer) -> bool:
        return layer in self._device_types

    def reset_device_type(self, layer: ILayer) -> None:
        self._device_types.pop(layer, None)

    def can_run_on_DLA(self, layer: ILayer) -> bool:  # noqa: N802
        return False

    def _wants_dla(self) -> bool:
        is_standalone = self.engine_capability == enums.EngineCapability.DLA_STANDALONE
        return is_standalone or DeviceType.DLA in (self.default_device_type, *self._device_types.values())


class IBuilderConfig(_DeviceOptions, Flagged, Scoped):
    builder_optimization_level = 3
    progress_monitor: IProgressMonitor | None = None
    algorithm_selector: IAlgorithmSelector | None = None
    plugins_to_serialize: Sequence[str] = ()
    profiling_verbosity = enums.ProfilingVerbosity.LAYER_NAMES_ONLY
    hardware_compatibility_level = enums.HardwareCompatibilityLevel.NONE
    runtime_platform = enums.RuntimePlatform.SAME_AS_BUILD
    tiling_optimization_level = enums.TilingOptimizationLevel.NONE
    avg_timing_iterations = min_timing_iterations = 1
    max_aux_streams = max_num_tactics = l2_limit_for_tiling = -1
    remote_auto_tuning_config = build_route = all_build_routes = ""
    profile_stream = quantization_flags = 0

    def __init__(self, flags: int = 0) -> None:
        self.flags = flags
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._tactic_sources = 0
        self._pools: dict[int, int] = {}
        self._previews: dict[int, bool] = {}

    def reset(self) -> None:
        vars(self).clear()
        vars(self).update(vars(IBuilderConfig()))

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def set_memory_pool_limit(self, pool: int, pool_size: int) -> None:
        self._pools[pool] = pool_size

    def get_memory_pool_limit(self, pool: int) -> int:
        return self._pools.get(pool, self.max_workspace_size)

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_preview_feature(self, feature: int, enable: bool) -> None:
        self._previews[feature] = enable

    def get_preview_feature(self, feature: int) -> bool:
        return self._previews.get(feature, False)

    def set_quantization_flag(self, flag: int) -> None:
        self.quantization_flags |= 1 << flag

    def clear_quantization_flag(self, flag: int) -> None:
        self.quantization_flags &= ~(1 << flag)

    def get_quantization_flag(self, flag: int) -> bool:
        return bool(self.quantization_flags >> flag & 1)

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache()

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        return True

    def get_timing_cache(self) -> ITimingCache:
        return ITimingCache()


class Builder(_DeviceOptions, Reporting):
    """Its own modes and those of a configuration add up."""

    # An engine of any precision runs on every device.
    platform_has_fast_fp16 = platform_has_fast_int8 = platform_has_tf32 = True
    num_DLA_cores = max_DLA_batch_size = 0
    fp16_mode = int8_mode = refittable = strict_type_constraints = debug_sync = False
    max_batch_size = max_threads = min_find_iterations = average_find_iterations = 1
    gpu_allocator: IGpuAllocator | None = None

    def __init__(self, logger: ILogger | None) -> None:
        super().__init__(Reporter(logger))

    def reset(self) -> None:
        reporter = self._reporter
        vars(self).clear()
        self._reporter = reporter

    def get_plugin_registry(self) -> IPluginRegistry:
        return get_plugin_registry()

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, int(flags))

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig(1 << enums.BuilderFlag.TF32 if Era.major() >= 7 else 0)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def _settings(self, network: INetworkDefinition, config: IBuilderConfig) -> dict[str, Any]:
        is_safe = enums.EngineCapability.SAFETY in (self.engine_capability, config.engine_capability)
        modes = {"FP16": self.fp16_mode, "INT8": self.int8_mode, "REFIT": self.refittable, "SAFETY_SCOPE": is_safe}
        flags = [*flag_names(enums.BuilderFlag, config.flags), *(name for name, is_on in modes.items() if is_on)]
        calibrator = config.int8_calibrator if config.int8_calibrator is not None else self.int8_calibrator
        if config.algorithm_selector is not None:
            self._reporter.ignore("an algorithm selector", "it is never called")
        if config.plugins_to_serialize:
            self._reporter.ignore("plugins_to_serialize", "an engine holds no code, so load those libraries before it")
        return {
            "flags": flags,
            "dla": self._wants_dla() or config._wants_dla(),
            "name": network.name,
            "max_batch": int(self.max_batch_size),
            "level": config.builder_optimization_level,
            "profiles": config._profiles,
            "calibration_profile": config._calibration_profile,
            "calibrator": None if calibrator is None else CalibratorAdapter(calibrator),
            "monitor": config.progress_monitor,
            "allocate": lender_of(self.gpu_allocator),
        }

    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        with self._reporter.catching() as errors:
            network._native.check(**self._settings(network, config))
        return not errors

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig | None = None) -> ICudaEngine:
        """Raises the network's first error."""
        settings = self._settings(network, config or IBuilderConfig())
        try:
            with self._reporter.raising():
                return ICudaEngine(network._native.build(**settings), self._reporter)
        finally:
            network._reporter.flush()

    build_cuda_engine = build_engine_with_config = build_engine

    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig | None = None
    ) -> IHostMemory:
        return self.build_engine(network, config).serialize()

    def build_serialized_network_to_stream(
        self, network: INetworkDefinition, config: IBuilderConfig, writer: IStreamWriter
    ) -> bool:
        rest = bytes(self.build_serialized_network(network, config))
        while rest:
            written = writer.write(rest)
            if written <= 0:
                raise make_error("file_access", "the writer takes no more of the engine", hint="check for room")
            rest = rest[written:]
        return True
