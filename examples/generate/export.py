#!/usr/bin/env python3
"""export.py MODEL FILE.onnx: writes one step of a Hugging Face language model, with its cache as inputs and outputs."""

import sys
import warnings
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class Step(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> Any:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        out = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True)
        return out.logits, *(part for layer in out.past_key_values.layers for part in (layer.keys, layer.values))


def export(name: str, path: str) -> None:
    step = Step(name).eval()
    ids = torch.ones(2, 2, dtype=torch.long)
    _, *cache = step(torch.ones(2, 3, dtype=torch.long), torch.ones(2, 3, dtype=torch.long), torch.arange(3)[None])
    parts = [f"{layer}.{part}" for layer in range(len(cache) // 2) for part in ("key", "value")]
    past, present = [f"past_key_values.{part}" for part in parts], [f"present.{part}" for part in parts]
    torch.onnx.export(
        step,
        (ids, torch.ones(2, 5, dtype=torch.long), torch.tensor([[3, 4]] * 2), *cache),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *past],
        output_names=["logits", *present],
        dynamic_axes={
            **{name: {0: "batch", 1: "new"} for name in ("input_ids", "position_ids", "logits")},
            "attention_mask": {0: "batch", 1: "total"},
            **{name: {0: "batch", 2: "past"} for name in past},
            **{name: {0: "batch", 2: "total"} for name in present},
        },
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        export(*sys.argv[1:])
