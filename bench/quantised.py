#!/usr/bin/env python3
"""Times Q/DQ files on the CPU, in turns with ONNX Runtime and OpenVINO, and prints the speed-ups.

With --bf16 it times the float files in BF16 instead, in turns with OpenVINO's BF16.
An error is the relative L2 distance of the worst output from the float network's. It needs the `ferrule` package.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ferrule
import numpy as np
from common import DEFAULT_NETWORKS, ROOT
from cpu import PAUSE_S
from cpu_peers import Loader, load_onnxruntime, load_openvino
from export import prepare_all, reference_path, write_quantised

NETWORKS = ["resnet50", "mobilenet_v2", "yolov3", "bert_base"]
PEERS: dict[str, Loader] = {"ONNX Runtime": load_onnxruntime, "OpenVINO": load_openvino}
BF16_PEERS: dict[str, Loader] = {"OpenVINO": partial(load_openvino, floats="bf16")}


def median_ms(run: Callable[[], object], seconds: float) -> float:
    time.sleep(PAUSE_S)
    run()
    times: list[float] = []
    while sum(times) < seconds:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3


def error_of(results: Any, wanted: list[np.ndarray]) -> float:
    outputs = results if isinstance(results, list) else results.values()
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(outputs, wanted))


def time_file(source: Path, path: Path, threads: int, options: argparse.Namespace) -> float:
    """Prints a row of the table, and gives the speed-up over the faster peer."""
    reference = np.load(reference_path(source))
    x = reference["input"][:1]
    peers, precision = (BF16_PEERS, "bf16") if options.bf16 else (PEERS, "fp32")
    engine = ferrule.build(path, device="cpu", threads=threads, shapes={"input": x.shape}, precision=precision)
    runs = {"Ferrule": lambda: engine.run({"input": x})} | {name: peers[name](path, x, threads) for name in peers}
    times: dict[str, list[float]] = {name: [] for name in runs}
    for index in range(options.rounds):
        for name in reversed(runs) if index % 2 else runs:
            times[name].append(median_ms(runs[name], options.seconds))
    speed_up = min(statistics.median(a / b for a, b in zip(times[peer], times["Ferrule"])) for peer in peers)
    wanted = [reference[name][:1] for name in reference.files if name != "input"]
    errors = [error_of(run(), wanted) for run in runs.values()]
    cells = [source.stem, str(threads), *(f"{statistics.median(each):.3g}" for each in times.values())]
    print("|", " | ".join([*cells, f"{speed_up:.2f}x", ", ".join(f"{error:.2g}" for error in errors)]), "|", flush=True)
    return speed_up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=DEFAULT_NETWORKS, metavar="NAME")
    add("--bf16", action="store_true")
    add("--threads", nargs="+", type=int, default=[1, 2], metavar="N", help="default: 1 2")
    add("--activations", choices=["uint8", "int8"], default="uint8", help="default: uint8, which suits the peers")
    add("--rounds", type=int, default=7)
    add("--seconds", type=float, default=0.1, help="the length of one timing")
    add("--folder", type=Path, default=ROOT / "build/bench", help="where the ONNX files are kept")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    networks = options.networks or (DEFAULT_NETWORKS if options.bf16 else NETWORKS)
    sources = [options.folder / f"{network}.onnx" for network in networks]
    prepare_all(sources)
    print("| Network | Threads | Ferrule |", " | ".join(BF16_PEERS if options.bf16 else PEERS), "| Speed-up | Errors |")
    speed_ups = []
    for source in sources:
        path = source if options.bf16 else source.with_suffix(f".{options.activations}.onnx")
        if not path.exists():
            write_quantised(source, path, options.activations)
        speed_ups += [time_file(source, path, threads, options) for threads in options.threads]
    print(f"The geometric mean is {statistics.geometric_mean(speed_ups):.2f}x, and the least {min(speed_ups):.2f}x.")


if __name__ == "__main__":
    main()
