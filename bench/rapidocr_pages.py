#!/usr/bin/env python3
"""Has RapidOCR, unedited, read pages of different sizes through ONNX Runtime and through `ferrule.onnxruntime`.

Each runs in a process of its own, and they take turns. The first page is left out of the times.
"""

import json
import multiprocessing
import random
import sys
import time
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WORDS = "invoice total amount due order number shipping address payment received thank you balance date item".split()


def page(seed: int) -> np.ndarray:
    draw = random.Random(seed)
    image = Image.new("RGB", (draw.randint(500, 1100), draw.randint(400, 1200)), "white")
    font = ImageFont.load_default(draw.randint(22, 30))
    for top in range(30, image.height - 50, 75):
        line = " ".join(draw.choices(WORDS, k=draw.randint(1, image.width // 160)))
        ImageDraw.Draw(image).text((30, top), f"{line} {draw.randint(1, 9999)}", "black", font)
    return np.asarray(image)


@cache
def reader(uses_ferrule: bool) -> Any:
    if uses_ferrule:
        import ferrule.onnxruntime

        ferrule.onnxruntime.install(replace=True)
    from rapidocr import RapidOCR

    return RapidOCR(params={"Global.log_level": "error"})


def read(uses_ferrule: bool, seed: int) -> tuple[tuple[str, ...], float]:
    """The lines of a page, and the seconds that they took."""
    ocr, image = reader(uses_ferrule), page(seed)
    started = time.perf_counter()
    return ocr(image).txts, time.perf_counter() - started


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    with context.Pool(1) as ours, context.Pool(1) as theirs:
        pages = range(int(sys.argv[1]) if len(sys.argv) > 1 else 13)
        results = [(ours.apply(read, (True, seed)), theirs.apply(read, (False, seed))) for seed in pages]
    own, peer = (float(np.mean([pair[side][1] for pair in results[1:]])) for side in (0, 1))
    is_same = all(one[0] == other[0] for one, other in results)
    figures = {"ms": round(own * 1e3), "onnxruntime_ms": round(peer * 1e3), "speed_up": round(peer / own, 2)}
    print(json.dumps(figures | {"lines": sum(len(one[0]) for one, _ in results), "same_text": is_same}))
    sys.exit(not is_same)
