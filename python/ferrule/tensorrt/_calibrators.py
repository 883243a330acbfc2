"""The sample data for a build in INT8. Ferrule chooses the ranges in its own way, whichever algorithm is named."""

from typing import Any

from ._types import enums


class IInt8Calibrator:
    def get_algorithm(self) -> Any:
        return enums.CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> Any:
        """The addresses of these inputs, in the memory of the engine's device. None after the last batch."""
        return None

    def read_calibration_cache(self) -> Any:
        return None

    def write_calibration_cache(self, cache: Any) -> None:
        pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return enums.CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return enums.CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return enums.CalibrationAlgoType.LEGACY_CALIBRATION


class CalibratorAdapter:
    """How the library calls a calibrator."""

    def __init__(self, calibrator: IInt8Calibrator) -> None:
        self.calibrator = calibrator
        self.algorithm = int(calibrator.get_algorithm())
        self.batch = max(int(calibrator.get_batch_size() or 1), 1)

    def next_batch(self, names: tuple[str, ...]) -> list[int]:
        return [int(address or 0) for address in self.calibrator.get_batch(list(names)) or ()]

    def read_cache(self) -> bytes:
        cache = self.calibrator.read_calibration_cache()
        return cache.encode() if isinstance(cache, str) else b"" if cache is None else bytes(cache)

    def write_cache(self, cache: bytes) -> None:
        self.calibrator.write_calibration_cache(memoryview(cache))
