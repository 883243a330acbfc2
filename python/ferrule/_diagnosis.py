"""What a run's steps cost, and where its numbers go wrong."""

from typing import NamedTuple


class Step(NamedTuple):
    #: The model's layers that it runs, joined by " + ".
    name: str
    operation: str
    kernel: str
    shapes: tuple[tuple[int, ...], ...]
    #: Whether it runs the plain reference on the host.
    is_reference: bool


class StepTime(NamedTuple):
    step: Step
    milliseconds: float


class StepError(NamedTuple):
    step: Step
    #: Against the reference on the very inputs that the step had.
    own: float
    #: Against the reference for the whole network, if the step writes a tensor that the model names.
    accumulated: float | None


class Comparison(NamedTuple):
    """Errors are relative L2 errors; for integers, the share of elements that differ. It is true if it matches."""

    matches: bool
    tolerance: float
    #: The error of each output.
    outputs: dict[str, float]
    steps: tuple[StepError, ...]
    first_fault: StepError | None
    #: What to try. Empty if nothing is wrong.
    advice: str
    #: For an engine that was calibrated, given the model: the error that each layer causes alone, the largest first.
    harm: dict[str, float]

    def __bool__(self) -> bool:
        return self.matches
