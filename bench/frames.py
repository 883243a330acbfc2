#!/usr/bin/env python3
"""Times the way from frames, videos and JPEG files to results, by the wall clock. A GPU runs in FP16.

Times are medians, in milliseconds. Rates are frames a second, between the first fifth of a job and the last.
With no names, it runs all the jobs that suit the device.
"""

import contextlib
import itertools
import os
import re
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import ferrule
import numpy as np
from common import PROGRAM, ROOT
from frames_data import Data
from jobs import Figures, parser_for, run_jobs

STREAMS = 16
JPEG_BATCH = 64
MEAN, DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def rate(times: Sequence[float]) -> float:
    """From the moment at which each frame was done."""
    middle = sorted(times)[len(times) // 5 : -len(times) // 5]
    return round((len(middle) - 1) / (middle[-1] - middle[0]), 1)


def medians(runs: dict[str, Callable[[], object]], rounds: int, calls: int) -> dict[str, float]:
    """They take turns, so that the machine's other load falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _, (name, run) in itertools.product(range(rounds), runs.items()):
        for _ in range(calls):
            started = time.perf_counter()
            run()
            times[name].append((time.perf_counter() - started) * 1e3)
    return {name: round(float(np.median(own)), 4) for name, own in times.items()}


class Trial:
    def __init__(self, device: str, data: Data, program: Path) -> None:
        self.device, self.data, self.program = device, data, program
        self.on_gpu = device != "cpu"

    def engine(self, model: Path, shape: tuple[int, ...], name: str = "") -> Path:
        path = model.with_suffix(f".{self.device}-{shape[0]}.engine")
        if not path.exists():
            ferrule.build(model, shapes={name: shape}, device=self.device, precision="fp16").save(path)
        return path

    def yolo(self, batch: int = 1, side: int = 640) -> Path:
        return self.engine(self.data.yolo(side), (batch, 3, side, side))

    @contextlib.contextmanager
    def start(self, *words: object) -> Iterator["subprocess.Popen[bytes]"]:
        command = [str(word) for word in (self.program, *words, "--device", self.device)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            yield process
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, command[:3])

    def results(self, *words: object, lines_each: int = 1) -> Figures:
        """The rate of a command's results, and the seconds that it takes in all."""
        times: list[float] = []
        started = time.perf_counter()
        with self.start(*words) as process:
            assert process.stdout
            while text := os.read(process.stdout.fileno(), 1 << 20):
                times += [time.perf_counter()] * text.count(b"\n")
        each = times[::lines_each]
        return {"ferrule": rate(each), "frames": len(each), "seconds": round(time.perf_counter() - started, 2)}


def letterboxed(engine: ferrule.Engine, frame: Any) -> tuple[Any, Any]:
    """YOLO11n's input for a 1080p frame, and the best score of each row that it gives, from the best down."""
    x = np.full((1, 3, 640, 640), 114 / 255, np.float32)
    x[0, :, 140:500] = frame[1::3, 1::3].transpose(2, 0, 1) / np.float32(255)
    return x, np.sort(engine(x)[0, 4:].max(0))[::-1]


def network_alone(engine: ferrule.Engine, x: Any) -> Callable[[], object]:
    """Its input is on the device already."""
    if engine.info.device == "cpu":
        return partial(engine, x)
    import torch

    on_gpu = torch.tensor(x, device="cuda")
    return lambda: (engine(on_gpu), torch.cuda.synchronize())


def latency(trial: Trial) -> Figures:
    """YOLO11n from a 1080p frame to boxes, from Python."""
    engine, frame = ferrule.load(trial.yolo(), device=trial.device), trial.data.frame()
    x, scores = letterboxed(engine, frame)
    frames: dict[str, Any] = {"host": frame}
    runs = {"network": network_alone(engine, x)}
    if trial.on_gpu:
        import torch

        frames["gpu"] = torch.tensor(frame, device="cuda")
    figures: Figures = {}
    for candidates in (100, 3000, 8400):
        detector = ferrule.Detector(engine, threshold=scores[candidates - 1])
        found = detector(frame)
        if found != ferrule.Detector(engine, threshold=scores[candidates - 1], on_device=False)(frame):
            figures["failed"] = "the device and the host find different boxes"
        figures[f"boxes_of_{candidates}"] = len(found)
        runs |= {f"{place}_{candidates}": partial(detector, pixels) for place, pixels in frames.items()}
    return figures | (medians(runs, 5, 100) if trial.on_gpu else medians(runs, 60, 1))


def operators(trial: Trial) -> Figures:
    """The same work as a graph of ONNX's operators, for frames of one size. It gives an array, and no objects."""
    engine = ferrule.load(
        trial.engine(trial.data.yolo_with_operators(), (1, 1080, 1920, 3), "frame"), device=trial.device
    )
    alone = ferrule.load(trial.yolo(), device=trial.device)
    x, scores = letterboxed(alone, trial.data.frame())
    frame: Any = trial.data.frame()[None]
    if trial.on_gpu:
        import torch

        frame = torch.tensor(frame, device="cuda")

    def run(candidates: int) -> Any:
        found = engine(frame, scores[candidates : candidates + 1].copy())
        return found.cpu() if trial.on_gpu else found

    runs = {"network": network_alone(alone, x)} | {f"operators_{count}": partial(run, count) for count in (100, 3000)}
    figures: Figures = {f"boxes_of_{count}": len(run(count)) for count in (100, 3000)}
    return figures | (medians(runs, 5, 100) if trial.on_gpu else medians(runs, 30, 1))


def streams(trial: Trial) -> Figures:
    """`detect --json` on sixteen 1080p H.264 files, against decoding them alone and the network alone."""
    path, engine = trial.data.video(600 if trial.on_gpu else 5), trial.yolo(STREAMS)
    detector = ferrule.Detector(ferrule.load(engine, device=trial.device))

    def decode(_: int) -> list[float]:
        reader = detector._native.open_video(str(path), 15, 0)
        return [time.perf_counter() for _ in iter(reader.skip, False)]

    with ThreadPoolExecutor(STREAMS) as pool:
        decoding = rate([moment for times in pool.map(decode, range(STREAMS)) for moment in times])
    with trial.start("bench", engine, "--seconds=0.3", "--json") as process:
        (milliseconds,) = re.findall(rb'"median_ms":([\d.]+)', process.communicate()[0])
    figures: Figures = {"decoding": decoding, "network": round(STREAMS * 1e3 / float(milliseconds), 1)}
    return figures | trial.results("detect", engine, "--json", "--input", *[path] * STREAMS)


def torchvision_rate(files: list[Path], device: str) -> float:
    """One thread reads files and another decodes, while the main one resizes and runs the compiled network."""
    import torch
    from networks import NETWORKS
    from torchvision.io import ImageReadMode, decode_jpeg, read_file
    from torchvision.transforms.v2.functional import center_crop, resize

    network = NETWORKS["resnet50"].module().to(device, torch.half, memory_format=torch.channels_last)
    mean, deviation = (torch.tensor(values, device=device).view(3, 1, 1) for values in (MEAN, DEVIATION))

    @torch.compile(mode="reduce-overhead")
    def classify(pixels: Any) -> Any:
        return network(((pixels - mean) / deviation).to(torch.half, memory_format=torch.channels_last)).topk(5)

    times: list[float] = []
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as decoder, torch.no_grad():

        def order(first: int) -> Any:
            data = reader.submit(lambda: [read_file(str(path)) for path in files[first : first + JPEG_BATCH]])
            return decoder.submit(lambda: decode_jpeg(data.result(), ImageReadMode.RGB, device))

        ahead = [order(0), order(JPEG_BATCH)]
        for first in range(0, len(files), JPEG_BATCH):
            if first + 2 * JPEG_BATCH < len(files):
                ahead.append(order(first + 2 * JPEG_BATCH))
            pixels = torch.stack([center_crop(resize(image, [256]), [224]) for image in ahead.pop(0).result()])
            classify(pixels).indices.cpu()
            times += [time.perf_counter()] * JPEG_BATCH
    return rate(times)


def photographs(trial: Trial) -> Figures:
    """ResNet-50's five best classes for each JPEG file of a folder, against torchvision with torch.compile."""
    folder = trial.data.jpegs(JPEG_BATCH * 400)
    engine = trial.engine(trial.data.resnet(), (JPEG_BATCH, 3, 224, 224))
    mean, scale = ",".join(map(str, MEAN)), ",".join(f"1/{value}" for value in DEVIATION)
    flags = [f"--batch={JPEG_BATCH}", "--resize=256", "--crop=224", f"--mean={mean}", f"--scale={scale}"]
    figures = trial.results("run", engine, "--input", folder, *flags, lines_each=6)
    return figures | {"torchvision": torchvision_rate(sorted(folder.iterdir())[: JPEG_BATCH * 100], trial.device)}


def video(trial: Trial) -> Figures:
    """`detect --json` on one 1080p H.264 file, against Ultralytics' `predict` with ONNX Runtime on the CPU."""
    from ultralytics import YOLO

    path = trial.data.video(120)
    frames = YOLO(trial.data.yolo(), task="detect").predict(path, stream=True, iou=0.45, device="cpu", verbose=False)
    figures: Figures = {"ultralytics": rate([time.perf_counter() for _ in frames])}
    return figures | trial.results("detect", trial.yolo(), "--json", "--input", path)


def memory_of(process: int, on_gpu: bool) -> dict[str, int]:
    held = {"host_kib": int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0])}
    if on_gpu:
        query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
        held["gpu_mib"] = int(re.findall(rf"(?m)^{process}, (\d+)", subprocess.check_output(query, text=True))[0])
    return held


def memory(trial: Trial) -> Figures:
    """What `detect` holds once all sixteen videos are under way, and 100,000 frames later. The CPU gets tiny ones."""
    size, engine = ((640, 360), trial.yolo(STREAMS)) if trial.on_gpu else ((64, 48), trial.yolo(side=64))
    path = trial.data.video(20_000, *size)
    with trial.start("detect", engine, "--json", "--input", *[path] * STREAMS) as process:
        assert process.stdout
        # Each source opens its decoder while the earlier ones are already giving frames.
        started = (number for number, line in enumerate(process.stdout, 1) if line.startswith(b'{"frame":100,'))
        figures: Figures = {"frames_until_all_started": list(itertools.islice(started, STREAMS))[-1]}
        for count in (0, 50_000, 100_000):
            deque(itertools.islice(process.stdout, 50_000 if count else 0), 0)
            figures[f"after_{count}"] = memory_of(process.pid, trial.on_gpu)
        process.terminate()
        process.communicate()
    return figures


JOBS = {job.__name__: job for job in (latency, operators, streams, photographs, video, memory)}
USUAL_JOBS = {
    "cuda": ["latency", "operators", "streams", "photographs", "memory"],
    "cpu": ["latency", "operators", "video", "memory"],
}

if __name__ == "__main__":
    parser = parser_for(JOBS, __doc__)
    parser.add_argument("--device", choices=USUAL_JOBS, required=True)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/bench/frames", help="keeps models and data")
    parser.add_argument("--photographs", type=Path, default=ROOT.parent / "shared/corpus/images/photos")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    options = parser.parse_args()
    chosen = Trial(options.device, Data(options.folder, options.photographs), options.program)
    run_jobs({name: partial(job, chosen) for name, job in JOBS.items()}, options.jobs or USUAL_JOBS[options.device])
