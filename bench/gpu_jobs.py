#!/usr/bin/env python3
"""Times whole jobs by the wall clock, in milliseconds. Ferrule and eager PyTorch both run in FP16, on seeded weights.

A job's floor is Ferrule's time for one middling request, repeated with its tensors already on the device.
"""

import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ferrule
import numpy as np
import torch
import torchvision
from export import OpenAxes, onnxruntime_session, write_onnx
from jobs import Figures, parser_for, run_jobs, verdict, worst_error
from networks import NETWORKS, EncoderLayer
from torch import Tensor, nn

Run = Callable[[Any], object]
PASSES = ("first", "second")


def summary(times: Sequence[float]) -> dict[str, float]:
    figures = {"mean": float(np.mean(times)), "median": float(np.median(times)), "worst": max(times)}
    return {name: round(value, 3) for name, value in figures.items()}


class Trial:
    """One job's device and folder. On the CPU a job is cut short and runs in FP32, which only checks the script."""

    def __init__(self, device: str, folder: Path) -> None:
        self.device = device
        self.on_gpu = device == "cuda"
        self.model = folder / "model.onnx"

    def export(self, module: nn.Module, inputs: dict[str, Tensor], open_axes: OpenAxes) -> None:
        write_onnx(module, inputs, None, open_axes, self.model)

    def build(self, shapes: dict[str, tuple[int, ...]]) -> ferrule.Engine:
        return ferrule.build(self.model, shapes=shapes, device=self.device, precision="fp16", effort=int(self.on_gpu))

    def eager(self, module: nn.Module) -> nn.Module:
        return module.to(self.device, torch.half if self.on_gpu else torch.float)

    def each_ms(self, run: Run, requests: Iterable[Any]) -> list[float]:
        times = []
        for request in requests:
            started = time.perf_counter()
            run(request)
            if self.on_gpu:
                torch.cuda.synchronize()
            times.append((time.perf_counter() - started) * 1e3)
        return times

    def steady_ms(self, run: Run, request: Any) -> float:
        return summary(self.each_ms(run, [request] * (40 if self.on_gpu else 3))[2:])["median"]

    def check(self, engine: ferrule.Engine, requests: Iterable[Sequence[Tensor]]) -> Figures:
        """Comes after the timing, so that it warms nothing up."""
        session = onnxruntime_session(self.model, threads=0)
        names = [port.name for port in session.get_inputs()]
        feeds = [{name: x.cpu().numpy() for name, x in zip(names, request)} for request in requests]
        errors = [worst_error(engine.run(feed).values(), session.run(None, feed)) for feed in feeds]
        return verdict(errors, 1e-2 if self.on_gpu else 1e-4)


def changing_shapes(trial: Trial, module: nn.Module, axes: dict[int, str], requests: list[Tensor]) -> Figures:
    """The same requests twice over."""
    requests = [request.to(trial.device) for request in (requests if trial.on_gpu else requests[:3])]
    by_size = sorted(requests, key=Tensor.numel)
    typical = by_size[len(requests) // 2]
    trial.export(module, {"x": typical.cpu()}, {"x": axes})
    engine = trial.build({"x": tuple(typical.shape)})
    figures: Figures = {"floor": trial.steady_ms(engine, typical)}
    figures |= {f"{name}_pass": summary(trial.each_ms(engine, requests)) for name in PASSES}
    peer = trial.eager(module)
    halves = [x.half() if trial.on_gpu and x.is_floating_point() else x for x in requests]
    figures |= {f"eager_{name}_pass": summary(trial.each_ms(peer, halves)) for name in PASSES}
    return figures | trial.check(engine, [[by_size[0]], [typical], [by_size[-1]]])


class Embedder(nn.Module):
    def __init__(self, layers: int) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.bert = BertModel(BertConfig(num_hidden_layers=layers))

    def forward(self, x: Tensor) -> Tensor:
        return self.bert(input_ids=x, attention_mask=(x > 0).long()).last_hidden_state.mean(1)


def sentences(trial: Trial) -> Figures:
    """BERT-base on 200 requests of 1 to 8 sentences, each 8 to 256 tokens long."""
    sizes = zip(torch.randint(1, 9, (200,)).tolist(), torch.randint(8, 257, (200,)).tolist())
    module = Embedder(12 if trial.on_gpu else 1).eval()
    return changing_shapes(trial, module, {0: "batch", 1: "length"}, [torch.randint(1, 30000, size) for size in sizes])


def photographs(trial: Trial) -> Figures:
    """ResNet-50 on 100 images, each side from 224 to 800."""
    sizes = torch.randint(224, 801, (100, 2)).tolist()
    module = NETWORKS["resnet50"].module()
    return changing_shapes(trial, module, {2: "h", 3: "w"}, [torch.randn(1, 3, *size) for size in sizes])


class DecoderStep(nn.Module):
    """One token of a GPT-2-sized decoder, with its cache as inputs and outputs."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.words, self.out = nn.Embedding(50257, 768), nn.Linear(768, 50257, bias=False)
        self.layers = nn.ModuleList(EncoderLayer(True) for _ in range(layers))

    def forward(self, token: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x, present = self.words(token), []
        for index, layer in enumerate(self.layers):
            q, k, v = layer.qkv(layer.norm1(x)).reshape(1, 1, 3, 12, 64).permute(2, 0, 3, 1, 4).unbind(0)
            present += [torch.cat([past[2 * index], k], 2), torch.cat([past[2 * index + 1], v], 2)]
            x = x + layer.out(nn.functional.scaled_dot_product_attention(q, *present[-2:]).reshape(1, 1, 768))
            x = x + layer.mlp(layer.norm2(x))
        return (self.out(x), *present)


def decoding(trial: Trial) -> Figures:
    """200 tokens after a prompt of 16, twice over. The figures are for one token."""
    layers, tokens = (12, 200) if trial.on_gpu else (1, 3)
    module, token = DecoderStep(layers).eval(), torch.tensor([[7]])
    cache = {f"past{index}": torch.randn(1, 12, 16, 64) for index in range(2 * layers)}
    trial.export(module, {"token": token, **cache}, {name: {2: "seen"} for name in cache})
    engine = trial.build(dict.fromkeys(cache, (1, 12, 116, 64)))

    def generate(model: Callable[..., Any], dtype: torch.dtype) -> dict[str, float]:
        state = [token.to(trial.device), *(past.to(trial.device, dtype) for past in cache.values())]

        def step(_: int) -> None:
            scores, *state[1:] = model(*state)
            state[0] = scores.argmax(-1)

        return summary(trial.each_ms(step, range(tokens)))

    # PyTorch loads a kernel when it is first used, which is no part of a token's time.
    torch.zeros(1, 1, 50257, device=trial.device).argmax(-1)
    middle = [token.to(trial.device), *(torch.randn(1, 12, 116, 64, device=trial.device) for _ in cache)]
    figures: Figures = {"floor": trial.steady_ms(lambda inputs: engine(*inputs), middle)}
    figures |= {f"{name}_pass": generate(engine, torch.float) for name in PASSES}
    peer = trial.eager(module)
    figures |= {f"eager_{name}_pass": generate(peer, peer.out.weight.dtype) for name in PASSES}
    return figures | trial.check(engine, [[token, *cache.values()], middle])


def from_eight_threads(engine: ferrule.Engine, x: Tensor, count: int) -> None:
    threads = [threading.Thread(target=lambda: [engine(x.numpy()) for _ in range(count)]) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def calls(trial: Trial) -> Figures:
    """ResNet-50 through each way of calling it, and a call's cost when eight threads share the engine."""
    network, count = NETWORKS["resnet50"], 50 if trial.on_gpu else 1
    trial.export(network.module(), {"x": network.sample(1)}, {"x": {0: "batch"}})
    figures: Figures = {}
    for batch in (1, 64) if trial.on_gpu else (1,):
        x = network.sample(batch)
        engine = trial.build({"x": tuple(x.shape)})
        figures[f"device_{batch}"] = trial.steady_ms(engine, x.to(trial.device))
        copies = [x.to(trial.device).clone() for _ in range(40 if trial.on_gpu else 3)]
        figures[f"new_addresses_{batch}"] = summary(trial.each_ms(engine, copies))["median"]
        figures[f"numpy_{batch}"] = trial.steady_ms(engine, x.numpy())
        crowd_ms = trial.each_ms(partial(from_eight_threads, engine, x), [count] * 2)[1]
        figures[f"eight_threads_{batch}"] = round(crowd_ms / count / 8, 3)
    unasked = ferrule.build(trial.model, shapes=(1, 3, 224, 224), device=trial.device, effort=int(trial.on_gpu))
    figures["default_precision_1"] = trial.steady_ms(unasked, network.sample(1).to(trial.device))
    return figures | trial.check(engine, [[x]])


def two_stage(trial: Trial) -> Figures:
    """Faster R-CNN on 20 images of one size, whose counts of boxes differ.

    Its outputs are not checked: with seeded weights the scores nearly tie, so rounding changes which boxes are kept.
    """
    side = 640 if trial.on_gpu else 96
    module = torchvision.models.detection.fasterrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=21, min_size=side, max_size=side
    )
    images = [torch.rand(1, 3, side, side) for _ in range(20 if trial.on_gpu else 2)]
    trial.export(module.eval(), {"x": images[0]}, {})
    engine = trial.build({"x": (1, 3, side, side)})
    images = [image.to(trial.device) for image in images]
    figures: Figures = {"floor": trial.steady_ms(engine, images[0])}
    figures["first_pass"] = summary(trial.each_ms(engine, images[1:]))
    with torch.autocast(trial.device, enabled=trial.on_gpu):
        return figures | {"eager": summary(trial.each_ms(module.to(trial.device), images)[1:])}


JOBS = {job.__name__: job for job in (sentences, photographs, decoding, calls, two_stage)}


def start(job: Callable[[Trial], Figures], device: str) -> Figures:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        return job(Trial(device, Path(folder)))


if __name__ == "__main__":
    parser = parser_for(JOBS, __doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only checks the script")
    options = parser.parse_args()
    run_jobs({name: partial(start, job, options.device) for name, job in JOBS.items()}, options.jobs)
