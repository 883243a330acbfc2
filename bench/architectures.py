#!/usr/bin/env python3
"""Times published architectures on the CPU beside ONNX Runtime, OpenVINO and ncnn, and prints the worst first.

The runtimes take turns in one process. The status is 1 if any output is out of tolerance.
"""

import argparse
import re
import shlex
import statistics
import sys
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import cpu_peers
import ferrule
import numpy as np
from architecture_cases import ARCHITECTURES, export
from common import ROOT, Case, processes, say
from cpu import PAUSE_S
from engines import relative_error
from export import onnxruntime_session, reference_path
from report import Results, table

TOLERANCE = 1e-4


def prepare(model: Path) -> None:
    """Exports it, and keeps a sample with ONNX Runtime's output. Files that are there already stay."""
    if not model.exists():
        with processes() as pool:
            pool.submit(export, model.stem, model).result()
    if not reference_path(model).exists():
        shape, random = (1, *ARCHITECTURES[model.stem][1]), np.random.default_rng(1)
        x = random.integers(30522, size=shape) if len(shape) == 2 else random.standard_normal(shape, "f")
        np.savez(reference_path(model), input=x, output0=onnxruntime_session(model, 1).run(None, {"input": x})[0])


def load_peers(case: Case, model: Path, peers: list[str]) -> dict[str, cpu_peers.Run]:
    runs, x = {}, np.load(reference_path(model))["input"][:1]
    for peer in peers:
        try:
            runs[peer] = cpu_peers.PEERS[peer](model, x, case.threads or 1)
        except cpu_peers.Unsuited as reason:
            say(f"{case.name}: {peer} is left out: {reason}")
    return runs


def milliseconds(run: cpu_peers.Run, seconds: float) -> float:
    """The median. A call that is shorter than `seconds` is preceded by one that warms the caches."""
    times: list[float] = []
    while sum(times) < seconds:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:] or times) * 1e3


def compare(case: Case, model: Path, peers: dict[str, cpu_peers.Run], rounds: int, seconds: float) -> None:
    reference = np.load(reference_path(model))
    feed = {"input": reference["input"][:1]}
    engine = ferrule.build(model, device="cpu", threads=case.threads, shapes={"input": feed["input"].shape})
    case.error = float(np.max([relative_error(y, reference[name]) for name, y in engine.run(feed).items()]))
    if not case.error <= TOLERANCE:
        case.failure = f"the relative error against ONNX Runtime is {case.error:.1e}, above {TOLERANCE:g}"
        return
    runs = {"ferrule": lambda: engine.run(feed), **peers}
    times: dict[str, list[float]] = {name: [] for name in runs}
    for index in range(rounds):
        for name in reversed(runs) if index % 2 else runs:
            times[name].append(milliseconds(runs[name], seconds))
            time.sleep(0 if case.threads == 1 else PAUSE_S)
    case.ms = {name: statistics.median(values) for name, values in times.items()}
    case.speed_ups = {peer: statistics.median(a / b for a, b in zip(times[peer], times["ferrule"])) for peer in peers}
    say(f"{case.name}: " + ", ".join(f"{name} {ms:.2f} ms" for name, ms in case.ms.items()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", help="a regular expression that chooses networks by name")
    add("--threads", nargs="+", type=int, default=[1, 2], metavar="N")
    add("--peers", nargs="*", choices=cpu_peers.PEERS, default=list(filter(find_spec, cpu_peers.PEERS)))
    add("--rounds", type=int, default=7)
    add("--seconds", type=float, default=0.1, help="the length of one timing")
    add("--folder", type=Path, default=ROOT / "build/bench/architectures", help="where the ONNX files are kept")
    add("--models", nargs="+", type=Path, metavar="ONNX", help="files that run.py has exported, to time instead")
    add("--json", type=Path, help="default: results.json in that folder")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    models = {path.stem: path for path in options.models or (options.folder / f"{one}.onnx" for one in ARCHITECTURES)}
    names = [name for name in models if re.search(options.pattern, name)]
    cases = [Case(name, 1, threads) for name in names for threads in options.threads]
    for case in cases:
        model = models[case.network]
        prepare(model)
        compare(case, model, load_peers(case, model, options.peers), options.rounds, options.seconds)
    cases.sort(key=lambda case: case.speed_up or 0)
    results = Results(shlex.join(sys.argv), "cpu", "fp32", cases, {peer: version(peer) for peer in options.peers})
    results.save(options.json or options.folder / "results.json")
    print(table(results))
    return 1 if any(case.failure for case in cases) else 0


if __name__ == "__main__":
    sys.exit(main())
