"""The models, videos and JPEG files that frames.py times. Each is made once, and kept in a folder."""

import os
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

CLIP_FRAMES = 60
#: A letterbox for 1080p frames, and a YOLO's decoding with NMS, in ONNX's operators. Classes are kept apart by a shift.
PREPARATION = """prepare (uint8[1, 1080, 1920, 3] frame) => (float[1, 3, 640, 640] prepared)
<int64[4] size = {1, 360, 640, 3}, int64[8] margins = {0, 0, 140, 0, 0, 0, 140, 0},
 float grey = {114}, float top = {255}> {
    levels = Cast<to = 1>(frame)
    small = Resize<mode = "linear">(levels, , , size)
    planes = Transpose<perm = [0, 3, 1, 2]>(small)
    padded = Pad(planes, margins, grey)
    prepared = Div(padded, top)
}"""
DECODING = """decode (float[1, 84, 8400] table, float[1] threshold) => (float[n, 6] found)
<int64[3] parts = {2, 2, 80}, int64[1] one = {1}, int64[1] most = {300}, float[1] iou = {0.45}, float apart = {2048},
 int64 last = {2}, int64 first = {0}> {
    centres, sides, scores = Split<axis = 1>(table, parts)
    best = ReduceMax(scores, one)
    index = ArgMax<axis = 1>(scores)
    label = Cast<to = 1>(index)
    shift = Mul(label, apart)
    shifted = Add(centres, shift)
    columns = Concat<axis = 1>(shifted, sides)
    boxes = Transpose<perm = [0, 2, 1]>(columns)
    kept = NonMaxSuppression<center_point_box = 1>(boxes, best, most, iou, threshold)
    rows = Gather<axis = 1>(kept, last)
    fields = Concat<axis = 1>(centres, sides, best, label)
    image = Gather(fields, first)
    chosen = Gather<axis = 1>(image, rows)
    found = Transpose(chosen)
}"""


class Data:
    def __init__(self, folder: Path, photographs: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.photographs = [Image.open(path).convert("RGB") for path in sorted(photographs.iterdir())]

    def frame(self, width: int = 1920, height: int = 1080) -> NDArray[np.uint8]:
        """The photographs side by side."""
        parts = [image.resize((width // len(self.photographs) + 1, height)) for image in self.photographs]
        return np.ascontiguousarray(np.hstack([np.asarray(part) for part in parts])[:, :width])

    def yolo(self, side: int = 640) -> Path:
        """YOLO11n with seeded weights. As in use, a few classes prevail, and 1 row in 80 scores over 0.25."""
        path = self.folder / f"yolo11n-{side}.onnx"
        if path.exists():
            return path
        os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(self.folder)}
        import torch
        from ultralytics import YOLO
        from ultralytics.data.augment import LetterBox

        torch.manual_seed(0)
        yolo = YOLO("yolo11n.yaml")
        network = yolo.model.requires_grad_(False)
        x = torch.tensor(LetterBox((side, side))(image=self.frame())).permute(2, 0, 1)[None] / 255
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                # A positive shift keeps a deep random network from amplifying rounding error.
                module.momentum = 1
                module.weight.uniform_(0.4, 0.6)
                module.bias.uniform_(0.4, 0.8)
        network.train()(x + 0.05 * torch.randn(2, 3, side, side))
        scorers = [branch[-1] for branch in network.model[-1].cv3]
        for scorer in scorers:
            scorer.weight *= 8
            scorer.bias[:] = torch.where(torch.arange(80) < 5, 0, -20) - 0.45 * scorer.weight.sum((1, 2, 3))
        best = network.eval()(x)[0][0, 4:].amax(0).logit(1e-6)
        for scorer in scorers:
            scorer.bias += torch.tensor(0.25).logit() - best.quantile(1 - 1 / 80)
        network.pt_path = str(path.with_suffix(".pt"))
        return Path(yolo.export(format="onnx", imgsz=side, simplify=False, opset=18))

    def yolo_with_operators(self) -> Path:
        """The same network from a 1080p frame to boxes, with all the work in its graph."""
        import onnx.compose
        import onnx.parser

        path, network = self.folder / "yolo11n-operators.onnx", onnx.load(self.yolo())
        header = f'<ir_version: {network.ir_version}, opset_import: ["" : 18]>'
        before, after = (onnx.parser.parse_model(header + text) for text in (PREPARATION, DECODING))
        joined = onnx.compose.merge_models(before, network, [("prepared", "images")])
        onnx.save(onnx.compose.merge_models(joined, after, [("output0", "table")]), path)
        return path

    def resnet(self) -> Path:
        path = self.folder / "resnet50.onnx"
        if not path.exists():
            from export import write_onnx
            from networks import NETWORKS

            network = NETWORKS["resnet50"]
            write_onnx(network.module(), {"x": network.sample(1)}, None, {"x": {0: "batch"}}, path)
        return path

    def video(self, frames: int, width: int = 1920, height: int = 1080) -> Path:
        """A pan with some grain, in H.264 at 30 frames a second and 0.1 bits a pixel: 6 Mbit/s at 1080p."""
        clip, path = self.folder / f"{height}p.mp4", self.folder / f"{height}p-{frames}.mp4"
        ffmpeg = ["ffmpeg", "-v", "error", "-y"]
        if not clip.exists():
            wide, random = self.frame(width + 2 * CLIP_FRAMES, height) // 8 * 7, np.random.default_rng(0)
            grain = random.integers(0, 8, (height + CLIP_FRAMES, width, 1), np.uint8)
            pixels = b"".join(
                (wide[:, 2 * i : 2 * i + width] + grain[i : i + height]).tobytes() for i in range(CLIP_FRAMES)
            )
            raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", "30", "-i", "-"]
            coded = ["-c:v", "libx264", "-preset", "veryfast", "-b:v", str(3 * width * height), "-pix_fmt", "yuv420p"]
            subprocess.run([*ffmpeg, *raw, *coded, str(clip)], input=pixels, check=True)
        if not path.exists():
            looped = ["-stream_loop", "-1", "-i", str(clip), "-c", "copy", "-frames:v", str(frames)]
            subprocess.run([*ffmpeg, *looped, str(path)], check=True)
        return path

    def jpegs(self, count: int) -> Path:
        """As in ImageNet, the longer side is 500 and the shorter varies. There are 64 pictures, under many names."""
        folder = self.folder / f"jpegs-{count}"
        if folder.exists():
            return folder
        folder.mkdir()
        random = np.random.default_rng(0)
        for index in range(count):
            path = folder / f"{index:06}.jpg"
            if index >= 64:
                path.hardlink_to(folder / f"{index % 64:06}.jpg")
                continue
            sides = (500, int(random.integers(300, 450)))
            image = self.photographs[index % len(self.photographs)]
            image.resize(sides if index % 4 else sides[::-1]).save(path, quality=95)
        return folder
