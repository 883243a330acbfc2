#!/usr/bin/env python3
"""Measures how long a model takes to build, and its engine to give a first result. It needs the Python package."""

import argparse
import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import PROGRAM, device_bytes, processes


def first_result(engine: Path, shape: tuple[int, ...], device: str) -> str:
    import ferrule

    x = np.ones(shape, np.float32)
    if device != "cpu":
        # CUDA's own start is not counted.
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    before = 0 if device == "cpu" else device_bytes()
    started = time.perf_counter()
    loaded = ferrule.load(engine, device=device)
    opened = time.perf_counter()
    loaded(x)
    text = f"loaded after {opened - started:.3f} s, first result after {time.perf_counter() - started:.3f} s"
    loaded(x)
    return text if device == "cpu" else f"{text}, {(device_bytes() - before) >> 20} MiB on the GPU"


def first_result_of_onnxruntime(model: Path, shape: tuple[int, ...]) -> str:
    import onnxruntime

    x, started = np.ones(shape, np.float32), time.perf_counter()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    opened = time.perf_counter()
    session.run(None, {session.get_inputs()[0].name: x})
    return f"loaded after {opened - started:.3f} s, first result after {time.perf_counter() - started:.3f} s"


def report(title: str, function: Callable[..., str], *arguments: object) -> None:
    with processes() as fresh:
        print(f"{title}: {fresh.submit(function, *arguments).result()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file with one FP32 input")
    parser.add_argument("--shape", default="1x3x224x224")
    parser.add_argument("--device", required=True, help="cpu, in FP32, or cuda, in FP16")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    options = parser.parse_args()
    shape = tuple(map(int, options.shape.split("x")))
    with tempfile.TemporaryDirectory() as scratch:
        engine, kernels = Path(scratch, "engine"), Path(scratch, "kernels")
        os.environ["FERRULE_CACHE"] = f"{scratch}/first"
        flags = ["--shape", options.shape, "--device", options.device]
        flags += [] if options.device == "cpu" else ["--precision", "fp16"]
        for title in ("cold build", "warm build"):
            started = time.perf_counter()
            said = subprocess.check_output([options.program, "build", options.model, "-o", engine, *flags], text=True)
            print(f"{title}: {time.perf_counter() - started:.1f} s", flush=True)
        print(said)
        report("Ferrule", first_result, engine, shape, options.device)
        if options.device == "cpu":
            return report("ONNX Runtime", first_result_of_onnxruntime, options.model, shape)
        os.environ["FERRULE_CACHE"] = f"{scratch}/empty"
        report("with an empty cache", first_result, engine, shape, options.device)
        subprocess.run([options.program, "cache", "export", kernels], check=True)
        os.environ |= {"FERRULE_CACHE": f"{scratch}/imported", "FERRULE_NVRTC": f"{scratch}/absent"}
        subprocess.run([options.program, "cache", "import", kernels], check=True)
        return report("with an imported cache and no NVRTC", first_result, engine, shape, options.device)


if __name__ == "__main__":
    main()
