#!/usr/bin/env python3
"""Times networks on a GPU in narrow types, and prints their speed-ups over Ferrule's own FP16.

Engines are built side by side, each for one batch size, and timed one at a time. Calibration takes the export's samples
and quantises every layer. "Error" is the relative L2 error against ONNX Runtime's FP32, and "From the CPU" is that
against the same engine on the CPU. The precision `qdq` is a file from ONNX Runtime's quantiser, built with int8.
"""

import argparse
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from common import LARGE_BATCH, PROGRAM, ROOT, Case, Failure, Ferrule, say
from engines import relative_error
from export import SAMPLES, prepare_all, reference_path, write_quantised


@dataclass
class Trial:
    case: Case
    precision: str
    ms: float | None = None
    error: float | None = None
    from_cpu: float | None = None
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.case.name}-{self.precision}"


def quantised_path(model: Path) -> Path:
    return model.with_suffix(".int8.onnx")


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.gpu, self.cpu = (Ferrule(options.program, options.folder, name, "", 1) for name in ("cuda", "cpu"))

    def path(self, trial: Trial, suffix: str) -> Path:
        return self.scratch / f"{trial.name}.{suffix}"

    def outputs(self, ferrule: Ferrule, trial: Trial) -> dict[str, np.ndarray]:
        saved = self.path(trial, ferrule.device)
        ferrule.call("run", trial.case, self.path(trial, "engine"), "--input", self.path(trial, "npy"), "--save", saved)
        return {file.stem: np.load(file, mmap_mode="r")[: 2 * SAMPLES] for file in saved.iterdir()}

    def model_for_batch(self, trial: Trial) -> Path:
        """With an open batch, a build would also tune for other sizes."""
        source = self.gpu.model(trial.case)
        model = onnx.load(quantised_path(source) if trial.precision == "qdq" else source)
        del model.graph.value_info[:]
        for port in [*model.graph.input, *model.graph.output]:
            port.type.tensor_type.shape.dim[0].dim_value = trial.case.batch
        onnx.save(model, self.path(trial, "onnx"))
        return self.path(trial, "onnx")

    def build_and_check(self, trial: Trial) -> None:
        reference = np.load(reference_path(self.gpu.model(trial.case)))
        samples, batch = reference["input"], trial.case.batch
        np.save(self.path(trial, "npy"), samples[np.arange(batch) % SAMPLES])
        flags: list[str | Path] = ["--precision", "int8" if trial.precision == "qdq" else trial.precision]
        if trial.precision in ("int8", "fp8"):
            np.save(self.path(trial, "samples.npy"), samples[np.arange(max(8 // batch, 1) * batch) % SAMPLES])
            flags += ["--calibrate", self.path(trial, "samples.npy"), "--max-error", "inf"]
        self.gpu.call("build", trial.case, self.model_for_batch(trial), "-o", self.path(trial, "engine"), *flags)
        found = self.outputs(self.gpu, trial)
        trial.error = max(relative_error(array, reference[name]) for name, array in found.items())
        if trial.case.batch == 1 and trial.precision in ("int8", "fp8", "qdq"):
            trial.from_cpu = max(
                relative_error(found[name], own) for name, own in self.outputs(self.cpu, trial).items()
            )
        say(f"{trial.name}: built; error {trial.error:.1e}")

    def attempt(self, trial: Trial) -> None:
        try:
            self.build_and_check(trial)
        except Failure as failure:
            trial.case.failure = str(failure)
            say(f"{trial.name}: FAILED: {failure}")

    def time(self, trial: Trial) -> None:
        files = self.path(trial, "engine"), self.path(trial, "npy")
        trial.report = self.gpu.bench(trial.case, *files, self.options.seconds, *["--profile"] * self.options.profile)
        trial.ms = trial.report["median_ms"]
        say(f"{trial.name}: {trial.ms:.4f} ms")


def table(trials: list[Trial]) -> str:
    def cell(number: float | None, style: str) -> str:
        return "" if number is None else format(number, style)

    halves = {trial.case.name: trial.ms for trial in trials if trial.precision == "fp16"}
    lines = ["| Network | Batch | Precision | ms | Speed-up | Error | From the CPU |", "|---" * 7 + "|"]
    for trial in trials:
        base = halves.get(trial.case.name)
        cells = [trial.case.network, str(trial.case.batch), trial.precision, cell(trial.ms, "#.3g")]
        cells += [f"{base / trial.ms:.2f}x" if base and trial.ms else "", cell(trial.error, ".2g")]
        lines.append("| " + " | ".join([*cells, cell(trial.from_cpu, ".2g")]) + " |")
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--precisions", nargs="+", choices=["fp16", "bf16", "int8", "fp8", "qdq"], default=["fp16", "int8", "fp8"])
    add("--networks", nargs="+", choices=LARGE_BATCH, default=list(LARGE_BATCH), metavar="NAME")
    add("--batches", nargs="+", default=["1", "large"], metavar="N", help="numbers or `large`")
    add("--seconds", type=float, default=0.2, help="the length of one timing")
    add("--build-jobs", type=int, default=max(1, len(os.sched_getaffinity(0)) // 2), help="engines to build at once")
    add("--profile", action="store_true", help="put the time of each step in the JSON")
    add("--program", type=Path, default=PROGRAM)
    add("--folder", type=Path, default=ROOT / "build/bench", help="where the ONNX files are kept")
    add("--json", type=Path, help="where to save the results")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    options.folder.mkdir(parents=True, exist_ok=True)
    models = [options.folder / f"{network}.onnx" for network in options.networks]
    prepare_all(models)
    for model in models:
        if "qdq" in options.precisions and not quantised_path(model).exists():
            write_quantised(model, quantised_path(model), "int8")
    trials = [
        Trial(Case(network, LARGE_BATCH[network] if batch == "large" else int(batch)), precision)
        for network in options.networks
        for batch in options.batches
        for precision in options.precisions
    ]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        with ThreadPoolExecutor(options.build_jobs) as pool:
            list(pool.map(bench.attempt, trials))
        for trial in trials:
            if not trial.case.failure:
                bench.time(trial)
    if options.json:
        options.json.write_text(json.dumps([asdict(trial) for trial in trials]))
    print(table(trials))
    return 1 if any(trial.case.failure for trial in trials) else 0


if __name__ == "__main__":
    sys.exit(main())
