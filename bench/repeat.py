#!/usr/bin/env python3
"""Runs each network many times, at both batches, and requires the same bits every time. It needs the Python package."""

import argparse
import sys
from pathlib import Path

import ferrule
import numpy as np
import torch
from common import DEFAULT_NETWORKS, LARGE_BATCH, ROOT
from export import SAMPLES, prepare_all, reference_path


def differing_runs(model: Path, batch: int, options: argparse.Namespace) -> int:
    samples = np.load(reference_path(model))["input"]
    x = torch.from_numpy(samples[np.arange(batch) % SAMPLES]).to(options.device)
    engine = ferrule.build(model, shapes=tuple(x.shape), device=options.device, precision=options.precision)
    inputs = {engine.inputs[0].name: x}
    first = engine.run(inputs)
    outputs = {name: torch.empty_like(value) for name, value in first.items()}
    differing = 0
    for _ in range(options.runs - 1):
        for value in outputs.values():
            value.fill_(torch.nan)
        engine.run(inputs, outputs)
        differing += not all(torch.equal(outputs[n].view(torch.uint8), first[n].view(torch.uint8)) for n in first)
    return differing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", required=True, help="cpu or cuda")
    add("--precision", choices=["fp32", "tf32", "fp16"], default="fp16")
    add("--networks", nargs="+", choices=LARGE_BATCH, default=DEFAULT_NETWORKS, metavar="NAME")
    add("--runs", type=int, default=1000)
    add("--folder", type=Path, default=ROOT / "build/bench", help="where the ONNX files are kept")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    models = [options.folder / f"{network}.onnx" for network in options.networks]
    prepare_all(models)
    status = 0
    for model in models:
        for batch in (1, LARGE_BATCH[model.stem]):
            differing = differing_runs(model, batch, options)
            print(f"{model.stem}-b{batch}: {differing} of {options.runs} runs differ from the first", flush=True)
            status |= differing > 0
    return status


if __name__ == "__main__":
    sys.exit(main())
