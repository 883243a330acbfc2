#!/usr/bin/env python3
"""Top-1 accuracy in FP32 and quantised, for an ImageNet classifier and a folder of one photograph for each class.

The names of the photographs must sort in the order of the classes. Every eighth calibrates, and the others are judged.
"""

import argparse
import json
from pathlib import Path

import ferrule
import numpy as np
from PIL import Image, ImageOps


def prepared(path: Path, options: argparse.Namespace) -> np.ndarray:
    side = 224
    with Image.open(path) as file:
        image = file.convert("RGB")
    if options.crop is None:
        image = image.resize((side, side), Image.Resampling.BILINEAR)
    else:
        whole = int(side / options.crop)
        margin = (whole - side) // 2
        image = ImageOps.fit(image, (whole, whole), Image.Resampling.BICUBIC)
        image = image.crop((margin, margin, margin + side, margin + side))
    pixels = (np.asarray(image) / 255 - options.mean) / options.deviation
    return pixels.transpose(2, 0, 1).astype(np.float32)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--crop", type=float, help="the share of the shorter side that is kept; default: stretch it all"
    )
    parser.add_argument("--mean", type=float, nargs="+", default=[0.485, 0.456, 0.406])
    parser.add_argument("--deviation", type=float, nargs="+", default=[0.229, 0.224, 0.225])
    options = parser.parse_args()
    images = np.stack([prepared(path, options) for path in sorted(options.folder.glob("*.JPEG"))])
    judged = np.flatnonzero(np.arange(len(images)) % 8)
    figures: dict[str, object] = {"images": len(judged)}
    answers = []
    for precision, samples in (("fp32", None), (options.precision, images[::8])):
        engine = ferrule.build(options.model, device=options.device, precision=precision, calibrate=samples)
        answers.append(np.array([engine(images[index, None]).argmax() for index in judged]))
        figures[f"right_in_{precision}"] = int((answers[-1] == judged).sum())
    print(json.dumps(figures | {"same_class": int((answers[0] == answers[1]).sum())}), engine.info.quantisation[:5])
