"""What the parts of the benchmark share. It imports nothing large, since every worker process loads it."""

import ctypes
import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

LARGE_BATCH = {
    "lenet": 256,
    "detectnet": 16,
    "ssd_inception_v2": 32,
    "yolov3": 16,
    "unet": 16,
    "resnet50": 128,
    "mobilenet_v2": 128,
    "vit_b16": 64,
    "bert_base": 64,
    "r3d_18": 16,
    "efficientnet_v2_s": 32,
    "dinov2_s": 16,
    "yolo11s": 32,
    "yolov10x": 8,
    "crnn": 64,
    "vae_decoder": 4,
    "resnet50_bytes": 512,
}
# The others run only when they are named.
DEFAULT_NETWORKS = list(LARGE_BATCH)[:9]
ROOT = Path(__file__).resolve().parent.parent
PROGRAM = ROOT / "build/release/bin/ferrule"
STARTED = time.perf_counter()


class Failure(Exception):
    """Why a case has no result."""


@dataclass
class Case:
    """One row of the table. Times are medians, in milliseconds for a batch."""

    network: str
    batch: int
    threads: int | None = None
    failure: str | None = None
    error: float | None = None
    build_s: float | None = None
    gflop: float | None = None
    ms: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    speed_ups: dict[str, float] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.network}-b{self.batch}" + (f"-t{self.threads}" if self.threads else "")

    @property
    def speed_up(self) -> float | None:
        """Over the fastest peer."""
        return min(self.speed_ups.values(), default=None)


@dataclass(frozen=True)
class Ferrule:
    """The program, and how it is to build and run."""

    program: Path
    folder: Path
    device: str
    precision: str
    effort: int

    def call(self, command: str, case: Case, *arguments: str | Path) -> str:
        line = [self.program, command, *arguments, "--device", self.device]
        if case.threads:
            line += ["--threads", str(case.threads)]
        done = subprocess.run(line, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise Failure(f"{command} ended with status {done.returncode}: {done.stderr.strip()[-600:]}")
        return done.stdout

    def model(self, case: Case) -> Path:
        return self.folder / f"{case.network}.onnx"

    def bench(self, case: Case, engine: Path, data: Path, seconds: float, *flags: str) -> dict[str, Any]:
        return json.loads(self.call("bench", case, engine, "--input", data, f"--seconds={seconds}", "--json", *flags))


def processes(count: int = 1) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def device_bytes() -> int:
    """What all processes hold on the first GPU."""
    nvml, card, memory = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
    if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(card)):
        sys.exit("NVML does not find the GPU")
    nvml.nvmlDeviceGetMemoryInfo(card, memory)
    return int(memory[2])


def say(text: str) -> None:
    print(f"[{time.perf_counter() - STARTED:6.1f} s] {text}", file=sys.stderr, flush=True)
