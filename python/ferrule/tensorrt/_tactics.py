"""What steers TensorRT's own search for kernels. Scripts name these classes, and Ferrule has no use for them."""

from dataclasses import dataclass

from ._types import IHostMemory, Scoped


class IAlgorithmSelector:
    """Never called."""


class IAlgorithm:
    pass


class IAlgorithmContext:
    pass


class IAlgorithmIOInfo:
    pass


class IAlgorithmVariant:
    pass


class TimingCacheKey(str):
    @classmethod
    def parse(cls, text: str) -> "TimingCacheKey":
        return cls(text)


@dataclass
class TimingCacheValue:
    tacticHash: int = (1 << 64) - 1  # noqa: N815
    timingMSec: float = 0  # noqa: N815


class ITimingCache(Scoped):
    """Always empty, since an engine holds its own tuning results."""

    def serialize(self) -> IHostMemory:
        return IHostMemory()

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        return True

    def reset(self) -> bool:
        return True

    def queryKeys(self) -> list[TimingCacheKey]:  # noqa: N802
        return []

    def query(self, key: TimingCacheKey) -> TimingCacheValue:
        return TimingCacheValue()

    def update(self, key: TimingCacheKey, value: TimingCacheValue) -> bool:
        return False
