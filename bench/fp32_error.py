#!/usr/bin/env python3
"""Prints the relative L2 error of FP32 engines against FP64, on each tier of the GPU."""

import argparse
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import PROGRAM
from export import write_onnx
from networks import NETWORKS


def result_on(tier: str, folder: Path) -> np.ndarray:
    command: list[str | Path] = [PROGRAM, "run", folder / "model.onnx", "--input", folder / "input.npy"]
    command += ["--save", folder / tier, "--device", "cuda", "--effort", "0"]
    environment = os.environ | {"FERRULE_CUDA_TIER": tier}
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return np.load(folder / tier / "output.npy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=["resnet50", "vit_b16", "bert_base", "unet"])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--tiers", nargs="+", default=["plain", "mma", "hopper"])
    options = parser.parse_args()
    network = NETWORKS[options.network]
    module, sample = network.module(), network.sample(options.batch)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        folder = Path(scratch)
        write_onnx(module, {"input": sample}, ["output"], {}, folder / "model.onnx")
        np.save(folder / "input.npy", sample.numpy())
        results = {tier: pool.submit(result_on, tier, folder) for tier in options.tiers}
        exact = module.double()(sample.double() if sample.is_floating_point() else sample).numpy()
        for tier, result in results.items():
            print(f"{options.network}, {tier}: {np.linalg.norm(result.result() - exact) / np.linalg.norm(exact):.2e}")


if __name__ == "__main__":
    main()
