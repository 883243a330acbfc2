#!/usr/bin/env python3
"""Times single operators on a GPU beside eager PyTorch, both in FP32, and prints the worst first.

Both replay as CUDA graphs, so the times are the device's. Where a shape depends on data or a step runs on the host,
neither does. Outputs are checked against Ferrule's on the CPU. The status is 1 if any is out of tolerance.
"""

import argparse
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import ferrule
import numpy as np
import torch
from operator_cases import Case, all_cases
from operators import model_of, relative_error, status_of
from torch_operators import peer_for

Work = Callable[[], object]
CALLS = 10
SIZED_BY_DATA = ("NonZero", "Unique", "Compress", "NonMaxSuppression")


@dataclass
class Result:
    name: str
    ferrule_us: float
    peer_us: float
    error: float
    kernels: list[str]

    @property
    def speed_up(self) -> float:
        return self.peer_us / self.ferrule_us


def repeated(work: Work, is_captured: bool) -> Work:
    def calls() -> None:
        for _ in range(CALLS):
            work()

    work()
    if not is_captured:
        return calls
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    calls()
    graph.capture_end()
    return graph.replay


def microseconds(work: Work, is_captured: bool) -> float:
    calls = repeated(work, is_captured)
    times: list[float] = []
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    deadline = time.perf_counter() + 0.05
    while len(times) < 9 and time.perf_counter() < deadline:
        # The GPU is still busy with these when the timed ones are launched.
        calls()
        start.record()
        calls()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / CALLS)
    return statistics.median(times)


def prepare(case: Case, effort: int) -> tuple[ferrule.Engine, np.ndarray]:
    model = model_of(case)
    expected = ferrule.build(model, device="cpu", threads=1, effort=0).run(case.inputs)["y"]
    return ferrule.build(model, device="cuda", effort=effort), expected


def measure(case: Case, engine: ferrule.Engine, expected: np.ndarray) -> Result | None:
    inputs = {name: torch.tensor(array, device="cuda") for name, array in case.inputs.items()}
    peer = peer_for(model_of(case), inputs)
    if peer is None:
        return None
    error = relative_error(engine.run(inputs)["y"].cpu().numpy(), expected)
    steps = [timed.step for timed in engine.profile(case.inputs)]
    is_captured = not case.label.startswith(SIZED_BY_DATA) and not any(step.is_reference for step in steps)
    times = (microseconds(work, is_captured) for work in (lambda: engine.run(inputs), peer))
    return Result(
        case.name, next(times), next(times), error, ["HOST" if step.is_reference else step.kernel for step in steps]
    )


def report(results: list[Result]) -> None:
    print(f"{'speed-up':>8} {'Ferrule us':>11} {'peer us':>10} {'error':>6}  case: kernels")
    for one in sorted(results, key=lambda one: one.speed_up):
        figures = f"{one.speed_up:8.2f} {one.ferrule_us:11.1f} {one.peer_us:10.1f} {one.error:6.0e}"
        print(f"{figures}  {one.name}: {', '.join(one.kernels)}")
    speed_ups = [one.speed_up for one in results]
    on_host = sum("HOST" in one.kernels for one in results)
    mean = statistics.geometric_mean(speed_ups)
    print(f"{len(results)} cases: mean {mean:.2f}x, least {min(speed_ups):.2f}x, {on_host} on the host")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that chooses cases by name")
    parser.add_argument("--effort", type=int, default=1)
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    cases = [case for case in all_cases() if re.search(options.pattern, case.name)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        prepared = list(pool.map(lambda case: prepare(case, options.effort), cases))
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        results = [result for case, made in zip(cases, prepared) if (result := measure(case, *made))]
    report(results)
    return status_of({one.name: one.error for one in results})


if __name__ == "__main__":
    sys.exit(main())
