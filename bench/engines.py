"""Builds Ferrule's engines and checks their outputs against ONNX Runtime's."""

import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import Case, Failure, Ferrule, say
from export import SAMPLES, reference_path


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The relative L2 error of a batch whose rows should repeat `expected`. Row by row, since a batch may be large."""
    difference = size = 0.0
    for index, row in enumerate(actual):
        wanted = expected[index % SAMPLES].astype(np.float64)
        difference += float(np.square(row - wanted).sum())
        size += float(np.square(wanted).sum())
    return (difference / size) ** 0.5


def for_each(cases: Sequence[Case], step: Callable[[Case], None], jobs: int = 1) -> None:
    """Takes each case that has not failed through one more step."""

    def attempt(case: Case) -> None:
        try:
            step(case)
        except Failure as failure:
            case.failure = str(failure)
            say(f"{case.name}: FAILED: {failure}")

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(attempt, [case for case in cases if not case.failure]))


class Engines:
    """The engine and the input of each case, in a scratch folder."""

    def __init__(self, ferrule: Ferrule, scratch: Path) -> None:
        self.ferrule = ferrule
        self.scratch = scratch
        self.paths: dict[str, Path] = {}

    def data(self, case: Case) -> Path:
        path = self.scratch / f"{case.name}.npy"
        if not path.exists():
            samples = np.load(reference_path(self.ferrule.model(case)))["input"]
            np.save(path, samples[np.arange(case.batch) % SAMPLES])
        return path

    def build(self, case: Case) -> None:
        ferrule, path = self.ferrule, self.scratch / f"{case.name}.engine"
        shape = "x".join(map(str, np.load(self.data(case), mmap_mode="r").shape))
        flags = ["--shape", shape, "--precision", ferrule.precision, "--effort", str(ferrule.effort)]
        started = time.perf_counter()
        report = ferrule.call("build", case, ferrule.model(case), "-o", path, *flags)
        case.build_s = time.perf_counter() - started
        self.paths[case.name] = path
        slow = "".join(f"; {line}" for line in report.splitlines() if line.startswith("slow steps"))
        say(f"{case.name}: built in {case.build_s:.1f} s{slow}")

    def check(self, case: Case) -> None:
        ferrule = self.ferrule
        reference = np.load(reference_path(ferrule.model(case)))
        errors = []
        with tempfile.TemporaryDirectory(dir=self.scratch) as saved:
            ferrule.call("run", case, self.paths[case.name], "--input", self.data(case), "--save", saved)
            for name in set(reference.files) - {"input"}:
                actual, expected = np.load(Path(saved) / f"{name}.npy", mmap_mode="r"), reference[name]
                if actual.shape != (case.batch, *expected.shape[1:]):
                    raise Failure(f"{name} has the shape {actual.shape}")
                errors.append(relative_error(actual, expected))
        error = float(np.max(errors))
        tolerance = 1e-4 if ferrule.precision == "fp32" else 1e-2
        if not error <= tolerance:
            raise Failure(f"the relative error against ONNX Runtime is {error:.1e}, above {tolerance:g}")
        case.error = error
        say(f"{case.name}: relative error {error:.1e}")
