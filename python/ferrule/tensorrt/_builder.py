"""Building. Settings that only steer TensorRT's own search are plain attributes that nothing reads."""

from collections.abc import Sequence
from typing import Any

from ._network import INetworkDefinition
from ._runtime import ICudaEngine
from ._types import BuilderFlag, DeviceType, Dims, Era, IHostMemory, ILogger, Reporter, Scoped


class IInt8Calibrator:
    """Never called: a build that asks for INT8 uses FP16."""


class ITimingCache(Scoped):
    """Always empty, since an engine holds its own tuning results."""

    def serialize(self) -> IHostMemory:
        return IHostMemory()

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        return True


class IOptimizationProfile:
    def __init__(self) -> None:
        self._shapes: dict[str, list[Dims]] = {}

    def set_shape(self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> None:
        self._shapes[input] = [Dims(min), Dims(opt), Dims(max)]

    def get_shape(self, input: str) -> list[Dims]:
        return self._shapes.get(input, [])


class IBuilderConfig(Scoped):
    def __init__(self, flags: int = 0) -> None:
        self.flags = flags
        self.default_device_type = DeviceType.GPU
        self.builder_optimization_level = 3
        self.max_workspace_size = 0
        self.int8_calibrator: Any = None
        self._profiles: list[IOptimizationProfile] = []

    def set_flag(self, flag: int) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: int) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: int) -> bool:
        return bool(self.flags >> flag & 1)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_memory_pool_limit(self, pool: int, pool_size: int) -> None:
        self.max_workspace_size = pool_size

    def get_memory_pool_limit(self, pool: int) -> int:
        return self.max_workspace_size

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        return True

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        return True

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache()

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        return True

    def get_timing_cache(self) -> ITimingCache:
        return ITimingCache()


class Builder(Scoped):
    # An FP16 engine runs on every device, on a CPU in FP32.
    platform_has_fast_fp16 = True
    platform_has_fast_int8 = False
    platform_has_tf32 = True
    num_DLA_cores = 0

    def __init__(self, logger: ILogger | None) -> None:
        self._reporter = Reporter(logger)
        self.logger = logger
        self.max_batch_size = 1
        self.max_workspace_size = 0
        self.fp16_mode = False
        self.int8_mode = False

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self._reporter, int(flags))

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig(1 << BuilderFlag.TF32 if Era.major() >= 7 else 0)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig | None = None) -> ICudaEngine:
        """Raises the network's first error. The builder's own modes and the configuration's add up."""
        config = config or IBuilderConfig()
        try:
            plan = network._native.build(
                fp16=bool(self.fp16_mode) or config.get_flag(BuilderFlag.FP16),
                int8=bool(self.int8_mode) or config.get_flag(BuilderFlag.INT8),
                # BF16 is chosen for its range, which TF32 has and FP16 lacks.
                tf32=config.get_flag(BuilderFlag.TF32) or config.get_flag(BuilderFlag.BF16),
                dla=config.default_device_type == DeviceType.DLA,
                gpu_fallback=config.get_flag(BuilderFlag.GPU_FALLBACK),
                max_batch=int(self.max_batch_size),
                level=config.builder_optimization_level,
                profiles=[profile._shapes for profile in config._profiles],
            )
        finally:
            network._reporter.flush()
        return ICudaEngine(plan, network._reporter)

    build_cuda_engine = build_engine_with_config = build_engine

    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig | None = None
    ) -> IHostMemory:
        return self.build_engine(network, config).serialize()
