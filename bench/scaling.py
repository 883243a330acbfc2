#!/usr/bin/env python3
"""Measures how time and memory on the CPU follow the threads, the batch and the pixels of an image network."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from common import PROGRAM


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("cases", nargs="+", metavar="SHAPE:THREADS", help="each is compared with the first")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--program", type=Path, default=PROGRAM)
    options = parser.parse_args()

    def call(command: str, case: str, *words: object) -> str:
        shape, threads = case.split(":")
        flags = ["--shape", shape, "--threads", threads, "--device", "cpu"]
        return subprocess.check_output([options.program, command, *map(str, words), *flags], text=True)

    reports: dict[str, list[Any]] = {case: [] for case in options.cases}
    with tempfile.TemporaryDirectory() as scratch:
        for case in reports:
            call("build", case, options.model, "-o", Path(scratch, case))
        for _ in range(options.rounds):
            for case, own in reports.items():
                own.append(json.loads(call("bench", case, Path(scratch, case), "--seconds=0.25", "--json")))
    first = reports[options.cases[0]]
    for case, own in reports.items():
        line = [case]
        for key, unit, size in (("median_ms", "ms", 1), ("peak_memory_bytes", "MiB", 2**20)):
            ratio = statistics.median(a[key] / b[key] for a, b in zip(own, first))
            line.append(f"{statistics.median(report[key] for report in own) / size:.1f} {unit} ({ratio:.3f}x)")
        print(*line, sep="  ")


if __name__ == "__main__":
    main()
