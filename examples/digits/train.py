"""Trains digits.onnx on digits that it draws as pen strokes, and draws seven.png. It needs PyTorch, onnx and Pillow.

The model takes grey values of 0 to 255, with ink of either shade.
"""

import math
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

FOLDER = Path(__file__).parent
SIDE = 28
Stroke = list[tuple[float, float]]


def arc(x: float, y: float, width: float, height: float, start: float, end: float) -> Stroke:
    """Part of an ellipse around (x, y). Angles are degrees, clockwise from three o'clock."""
    angles = np.radians(np.linspace(start, end, 14))
    return [(x + width * math.cos(angle), y + height * math.sin(angle)) for angle in angles]


# The ways to write each digit, as strokes in a box from (0, 0) at the top left to (6, 10).
FORMS: list[list[list[Stroke]]] = [
    [[arc(3, 5, 3, 5, -90, 270)]],
    [[[(3, 0), (3, 10)]], [[(1, 2), (3, 0), (3, 10)]], [[(1, 2), (3, 0), (3, 10)], [(1, 10), (5, 10)]]],
    [[arc(3, 2.5, 2.7, 2.5, 190, 390) + [(0, 10), (6, 10)]]],
    [[arc(3, 2.4, 2.5, 2.4, 200, 460) + arc(3, 7.4, 3, 2.6, 260, 520)]],
    [[[(4.5, 10), (4.5, 0), (0, 7), (6, 7)]], [[(1, 0), (0, 6), (6, 5.5)], [(5, 0), (4.5, 10)]]],
    [[[(6, 0), (1, 0), (0.6, 4.5)] + arc(2.8, 7, 3, 3, 240, 510)]],
    [[arc(4.5, 6.5, 4.3, 6.5, 275, 180) + arc(3, 7.2, 2.8, 2.8, 180, -170)]],
    [[[(0, 0), (6, 0), (2, 10)]], [[(0, 0), (6, 0), (2, 10)], [(1.5, 5), (6, 5)]], [[(0, 2), (0, 0), (6, 0), (3, 10)]]],
    [[arc(3, 2.3, 2.4, 2.3, 0, 360), arc(3, 7.3, 2.8, 2.7, 0, 360)]],
    [[arc(3, 2.7, 2.8, 2.7, 0, 360) + tail] for tail in ([(4.5, 10)], arc(2.5, 5, 3.3, 5, 0, 125))],
]


def draw(digit: int, side: int) -> Image.Image:
    """Dark ink on light paper, with a random slant, size, pen and wobble."""
    canvas = 4 * side
    image = Image.new("L", (canvas, canvas), random.randint(200, 255))
    height = random.uniform(0.052, 0.08)
    width = height * random.uniform(0.7, 1.35)
    slant, turn = random.uniform(-0.35, 0.2), random.gauss(0, 0.1)
    left, top = random.gauss(0.5, 0.04), random.gauss(0.5, 0.035)
    phase, wobble = random.uniform(0, math.tau), random.uniform(0, 0.8)
    ink, pen = random.randint(0, 70), round(canvas * random.uniform(0.04, 0.13))

    def place(x: float, y: float) -> tuple[float, float]:
        x, y = x - 3 + wobble * math.sin(y / 2 + phase), y - 5 + wobble * math.cos(x / 2 + 2 * phase)
        return canvas * (left + (x + slant * y) * width), canvas * (top + (y + turn * x) * height)

    for stroke in random.choice(FORMS[digit]):
        ImageDraw.Draw(image).line([place(x, y) for x, y in stroke], fill=ink, width=pen, joint="curve")
    return image.resize((side, side), Image.Resampling.BILINEAR)


def samples(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    digits = [random.randrange(10) for _ in range(count)]
    images = np.stack([np.asarray(draw(digit, SIDE), np.float32) for digit in digits])[:, None]
    images[::2] = 255 - images[::2]
    return torch.from_numpy(images), torch.tensor(digits)


def block(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]


def train() -> nn.Module:
    model = nn.Sequential(*block(1, 16), *block(16, 32), *block(32, 32), nn.Flatten(), nn.Linear(32 * 3 * 3, 10))
    images, digits = samples(12_000)
    steps = 600
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for _ in range(steps):
        rows = torch.randint(len(images), (64,))
        noisy = images[rows] + 6 * torch.randn(64, 1, SIDE, SIDE)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(noisy), digits[rows]).backward()
        optimiser.step()
        schedule.step()
    return model.append(nn.Softmax(1)).eval()


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = train()
    images, digits = samples(1000)
    print(f"{int((model(images).argmax(1) == digits).sum())} of 1000 new drawings are read rightly")
    torch.onnx.export(
        model,
        (images[:1],),
        FOLDER / "digits.onnx",
        input_names=["image"],
        output_names=["digit"],
        dynamic_axes={"image": {0: "batch"}, "digit": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    draw(7, 112).save(FOLDER / "seven.png")


if __name__ == "__main__":
    main()
