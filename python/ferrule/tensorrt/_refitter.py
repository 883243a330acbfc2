"""New weights for an engine."""

from typing import Any

from ._runtime import ICudaEngine
from ._types import DataType, ILogger, Reporter, Reporting, Weights, enums, refused, volume


class Refitter(Reporting):
    """It copies the weights that it is given. The engine keeps all its own, so none is ever missing."""

    weights_validation = True
    max_threads = 1

    def __init__(self, engine: ICudaEngine, logger: ILogger | None) -> None:
        super().__init__(Reporter(logger))
        self._native = engine._plan.refitter()

    def set_named_weights(self, name: str, weights: Any, location: int = enums.TensorLocation.HOST) -> bool:
        given = Weights._of(weights)
        with self._reporter.catching() as errors:
            self._native.set(name, given._address, given.dtype, given.size, location == enums.TensorLocation.HOST)
        return not errors

    def set_weights(self, layer_name: str, role: int, weights: Any) -> bool:
        with self._reporter.catching():
            return self.set_named_weights(self._native.name_of(layer_name, int(role)), weights)
        return False

    def unset_named_weights(self, weights_name: str) -> bool:
        with self._reporter.catching() as errors:
            self._native.unset(weights_name)
        return not errors

    def get_named_weights(self, weights_name: str) -> Weights:
        return Weights(self._native.get(weights_name))

    def get_weights_prototype(self, weights_name: str) -> Weights:
        self._native.get(weights_name)
        dtype, shape = next(described for name, *_, described in self._native.entries() if name == weights_name)
        return Weights(DataType(dtype), 0, volume(shape))

    def get_weights_location(self, weights_name: str) -> Any:
        return enums.TensorLocation.HOST

    def get_all_weights(self) -> list[str]:
        return list(dict.fromkeys(entry[0] for entry in self._native.entries()))

    def get_all(self) -> tuple[list[str], list[Any]]:
        entries = self._native.entries()
        return [entry[1] for entry in entries], [enums.WeightsRole(entry[2]) for entry in entries]

    def get_missing_weights(self) -> list[str]:
        return []

    def get_missing(self) -> tuple[list[str], list[Any]]:
        return [], []

    def get_tensors_with_dynamic_range(self) -> list[str]:
        return []

    set_dynamic_range = refused("a refitter's set_dynamic_range", "set the range on the network, and build again")

    def refit_cuda_engine(self) -> bool:
        """The engine's contexts take the new weights at their next run. A failure is raised."""
        with self._reporter.raising():
            self._native.refit()
        return True

    def refit_cuda_engine_async(self, stream_handle: int) -> bool:
        return self.refit_cuda_engine()
