#!/usr/bin/env python3
"""Checks `torch.compile(backend="ferrule")` against eager PyTorch on seeded models, and times what a call adds.

A lone call is timed until its result is ready. Queued calls are made one after another, with one wait at the end.
"""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from unittest import mock

import ferrule
import timm
import torch
import torchvision
import transformers
from ferrule._torch_compile import backend
from jobs import Figures, parser_for, run_jobs, verdict, worst_error
from torch import Tensor, nn

Example = tuple[nn.Module, Tensor]


def vision(make: Callable[[str], nn.Module], name: str) -> Example:
    return make(name), torch.randn(2, 3, 224, 224)


def text(kind: str, **settings: Any) -> Example:
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=4, vocab_size=1000, **settings)
    return transformers.AutoModel.from_config(config), torch.randint(3, 1000, (2, 48))


MODELS: dict[str, Callable[[], Example]] = {
    **{name: partial(vision, torchvision.models.get_model, name) for name in ("resnet50", "mobilenet_v3_large")},
    **{name: partial(vision, torchvision.models.get_model, name) for name in ("densenet121", "convnext_tiny")},
    **{name: partial(vision, timm.create_model, name) for name in ("vit_small_patch16_224", "efficientnet_b0")},
    "swin_tiny": partial(vision, timm.create_model, "swin_tiny_patch4_window7_224"),
    "bert": partial(text, "bert"),
    "distilbert": partial(text, "distilbert"),
    "gpt2": partial(text, "gpt2", use_cache=False),
}


def first_output(result: Any) -> Tensor:
    return result if isinstance(result, Tensor) else result[0]


def medians_us(
    calls: Mapping[str, Callable[[], object]], rounds: int, queued: int, wait: Callable[[], None]
) -> dict[str, float]:
    """They take turns. Each time is that of `queued` calls and a wait for the device."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            started = time.perf_counter()
            for _ in range(queued):
                call()
            wait()
            times[name].append((time.perf_counter() - started) / queued)
    return {name: statistics.median(each) * 1e6 for name, each in times.items()}


def trial(make: Callable[[], Example], device: str, rounds: int, effort: int) -> Figures:
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.backends.cudnn.allow_tf32 = False
    module, x = make()
    module, x = module.eval().to(device), x.to(device)
    compiled = torch.compile(module, backend=backend, options={"effort": effort})
    with torch.no_grad():
        compiled(x)
        with mock.patch.object(ferrule.Engine, "__call__", autospec=True, side_effect=ferrule.Engine.__call__) as spy:
            error = worst_error([first_output(compiled(x)).cpu().numpy()], [first_output(module(x)).cpu().numpy()])
        if spy.call_count != 1:
            return {"failed": f"it ran as {spy.call_count} engines"}
        engine, *inputs = spy.call_args.args
        calls = {"engine": partial(engine, *inputs), "compiled": partial(compiled, x)}
        wait = torch.cuda.synchronize if x.is_cuda else lambda: None
        alone = medians_us(calls, rounds, 1, wait)
        queued = medians_us(calls, max(rounds // 10, 1), 50, wait) if x.is_cuda else alone
    added = {
        "engine_us": alone["engine"],
        "lone_adds_us": alone["compiled"] - alone["engine"],
        "queued_adds_us": queued["compiled"] - queued["engine"],
    }
    return {name: round(value) for name, value in added.items()} | verdict([error], 1e-4)


if __name__ == "__main__":
    parser = parser_for(MODELS, __doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--effort", type=int, default=1)
    options = parser.parse_args()
    run_jobs(
        {name: partial(trial, make, options.device, options.rounds, options.effort) for name, make in MODELS.items()},
        options.jobs,
    )
