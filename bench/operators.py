#!/usr/bin/env python3
"""Times single operators on the CPU beside ONNX Runtime, checks their outputs, and prints the worst first.

The two take turns on one thread, by processor time. The status is 1 if any output is out of tolerance.
"""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import ferrule
import numpy as np
import onnx
import onnxruntime
from operator_cases import Case, all_cases

TOLERANCE = 1e-4
# Below this, a call's own overhead decides the result.
LEAST_PEER_US = 50


@dataclass
class Result:
    name: str
    ferrule_us: float
    peer_us: float
    speed_up: float
    error: float


def model_of(case: Case) -> onnx.ModelProto:
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(f"{header} case () => () {{ {case.nodes} }}")
    for name, array in case.inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("y"))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), key) for key, x in case.weights.items())
    return model


def microseconds(work: Callable[[], object], calls: int) -> float:
    started = time.thread_time()
    for _ in range(calls):
        work()
    return (time.thread_time() - started) / calls * 1e6


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    wanted = expected.astype(np.float64)
    # np.linalg.norm would leave BLAS's threads spinning through the timings.
    return float(np.sqrt(np.square(actual - wanted).sum() / (np.square(wanted).sum() + 1e-60)))


def measure(case: Case, rounds: int) -> Result:
    model = model_of(case)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    engine = ferrule.build(model, device="cpu", threads=1)
    error = relative_error(engine.run(case.inputs)["y"], session.run(None, case.inputs)[0])
    ours, theirs = lambda: engine.run(case.inputs), lambda: session.run(None, case.inputs)
    calls = max(1, int(2000 / max(microseconds(ours, 1), microseconds(theirs, 1), 1)))
    pairs = [(microseconds(ours, calls), microseconds(theirs, calls)) for _ in range(rounds)]
    own, peer = (statistics.median(times) for times in zip(*pairs))
    return Result(case.name, own, peer, statistics.median(b / a for a, b in pairs), error)


def status_of(errors: dict[str, float]) -> int:
    wrong = [name for name, error in errors.items() if not error <= TOLERANCE]
    if wrong:
        print("out of tolerance:", ", ".join(wrong))
    return 1 if wrong else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that chooses cases by name")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    results = [measure(case, options.rounds) for case in all_cases() if re.search(options.pattern, case.name)]
    print(f"{'speed-up':>8} {'Ferrule us':>11} {'peer us':>10} {'error':>6}  case")
    for one in sorted(results, key=lambda one: one.speed_up):
        print(f"{one.speed_up:8.2f} {one.ferrule_us:11.1f} {one.peer_us:10.1f} {one.error:6.0e}  {one.name}")
    if counted := [one.speed_up for one in results if one.peer_us > LEAST_PEER_US]:
        mean = statistics.geometric_mean(counted)
        print(
            f"{len(counted)} cases take the peer over {LEAST_PEER_US} us: mean {mean:.2f}x, least {min(counted):.2f}x"
        )
    return status_of({one.name: one.error for one in results})


if __name__ == "__main__":
    sys.exit(main())
