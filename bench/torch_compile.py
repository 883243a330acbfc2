#!/usr/bin/env python3
"""Checks `torch.compile(backend="ferrule")` against eager PyTorch on seeded models, and times what a call adds.

That is the host's time in the compiled module, less its time in the engine's own call, in microseconds.
"""

import statistics
import time
from collections.abc import Callable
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


def trial(make: Callable[[], Example], device: str, rounds: int) -> Figures:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    module, x = make()
    module, x = module.eval().to(device), x.to(device)
    compiled = torch.compile(module, backend=backend)
    inside: list[float] = []
    call = ferrule.Engine.__call__

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = call(*arguments)
        inside.append(time.perf_counter() - started)
        return result

    with torch.no_grad(), mock.patch.object(ferrule.Engine, "__call__", timed):
        error = worst_error([first_output(compiled(x)).cpu().numpy()], [first_output(module(x)).cpu().numpy()])
        added = []
        for _ in range(rounds):
            inside.clear()
            started = time.perf_counter()
            result = compiled(x)
            added.append(time.perf_counter() - started - sum(inside))
            first_output(result).cpu()
    unused = {} if inside else {"failed": "it stayed in PyTorch"}
    return {
        "engines": len(inside),
        "added_us": round(statistics.median(added) * 1e6),
        **verdict([error], 1e-4),
        **unused,
    }


if __name__ == "__main__":
    parser = parser_for(MODELS, __doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=50)
    options = parser.parse_args()
    run_jobs(
        {name: partial(trial, make, options.device, options.rounds) for name, make in MODELS.items()}, options.jobs
    )
