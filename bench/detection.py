#!/usr/bin/env python3
"""Measures what whole detectors from the corpus cost beyond their convolutions, and their memory over many frames."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import PROGRAM, ROOT, device_bytes

EARLY_FRAMES = 500


class Trial:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.flags = ["--device", options.device, "--precision", "fp32" if options.device == "cpu" else "fp16"]

    def call(self, *words: object) -> str:
        return subprocess.check_output([self.options.program, *map(str, words), *self.flags], text=True)

    def filled(self, case: str, suffix: str) -> Path:
        """The corpus keeps some models without their large weights."""
        corpus, path = self.options.corpus, self.scratch / f"filled{suffix}"
        subprocess.run([sys.executable, "-B", corpus / "fill_weights.py", corpus / case, path], check=True)
        return path

    def build(self, name: str, model: Path, *flags: object) -> Path:
        path, started = self.scratch / f"{name}.engine", time.perf_counter()
        self.call("build", model, "-o", path, "--effort", self.options.effort, *flags)
        print(f"{name}: built in {time.perf_counter() - started:.1f} s", flush=True)
        return path

    def bench(self, engine: Path, *flags: object) -> Any:
        return json.loads(self.call("bench", engine, "--seconds", 0.25, "--json", *flags))

    def compare(self, first: Path, second: Path, *flags: object) -> None:
        rounds = range(self.options.rounds)
        pairs = [[self.bench(engine, *flags)["median_ms"] for engine in (first, second)] for _ in rounds]
        times = [statistics.median(column) for column in zip(*pairs)]
        ratio = statistics.median(a / b for a, b in pairs)
        print(f"{first.stem} {times[0]:.4g} ms, {second.stem} {times[1]:.4g} ms: {ratio:.2f}x", flush=True)

    def detectnet(self) -> None:
        deploy = self.options.corpus / "caffe/detectnet_digits_deploy/deploy.prototxt"
        shape = ["--shape", "1x3x360x640"]
        caffe = self.build("prototxt", deploy, "--random-weights", *shape, "--output=bboxes", "--output=coverage")
        print({tensor["name"]: tensor["shape"] for tensor in self.bench(caffe)["outputs"]})
        self.compare(caffe, self.build("detectnet", self.options.folder / "detectnet.onnx", *shape))

    def ssd(self) -> None:
        case = "tensorflow/ssd_inception_v2"
        model, image = self.filled(case, ".pb"), self.options.corpus / case / "x.npy"
        shape = ["--shape", "x".join(map(str, np.load(image).shape))]
        whole = self.build("whole", model, *shape)
        self.compare(whole, self.build("cut", model, *shape, "--output=concat", "--output=concat_1"), "--input", image)
        for step in self.bench(whole, "--profile", "--input", image)["steps"]:
            if "Conv" not in step["operation"] and "Pool" not in step["operation"]:
                print(f"  {step['ms']:.4f} ms  {step['operation']}  {step['kernel']}  {step['name'][:60]}")

    def memory(self) -> None:
        on_cpu = self.options.device == "cpu"
        if on_cpu:
            folder = self.options.corpus / "caffe/yufacedetectnet_ssd"
            case = json.loads((folder / "case.json").read_text())
            flags = ["--weights", folder / case["weights"], "--shape", "1x3x96x128"]
            engine = self.build("faces", folder / case["model"], *flags)
        else:
            engine = self.build("uff", self.filled("uff/ssd_mobilenet_v1_egohands_text", ".uff"))
        image = np.load(self.options.corpus / "tensorflow/ssd_inception_v2/x.npy")[0]
        frames = [np.roll(image, 7 * shift, axis=1).tobytes() for shift in range(16)]
        size = f"{image.shape[1]}x{image.shape[0]}"
        command = [self.options.program, "detect", engine, "--input", "-", "--raw", size, "--json", *self.flags]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            source, results = process.stdin, process.stdout
            assert source and results

            def send(count: int) -> None:
                source.writelines(frames[index % len(frames)] for index in range(count))
                source.flush()

            for count in (EARLY_FRAMES, self.options.frames - EARLY_FRAMES):
                threading.Thread(target=send, args=(count,)).start()
                boxes = sum(len(json.loads(results.readline())["detections"]) for _ in range(count))
                resident = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
                on_device = "" if on_cpu else f", {device_bytes() >> 10} KiB on the GPU"
                print(f"{count} more frames, {boxes} boxes: {resident} KiB resident{on_device}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("trials", nargs="+", choices=["detectnet", "ssd", "memory"])
    add("--device", required=True, help="cpu, in FP32, or cuda, in FP16")
    add("--effort", type=int, default=1)
    add("--rounds", type=int, default=15)
    add("--frames", type=int, default=20000)
    add("--corpus", type=Path, default=ROOT.parent / "shared/corpus")
    add("--program", type=Path, default=PROGRAM)
    add("--folder", type=Path, default=ROOT / "build/bench", help="where run.py has left detectnet.onnx")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.trials:
            getattr(Trial(options, Path(scratch)), name)()


if __name__ == "__main__":
    main()
