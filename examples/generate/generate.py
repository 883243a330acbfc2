#!/usr/bin/env python3
"""Answers a question with a chat model that export.py has written, a token at a time."""

import argparse
from collections.abc import Iterator

import ferrule
import torch
from transformers import AutoTokenizer, TextStreamer


def generate(engine: ferrule.Engine, prompt: list[int], most: int, end: int) -> Iterator[int]:
    """The likeliest tokens. The cache stays on the engine's device."""
    device = engine.info.device
    shapes = [list(port.shape or ()) for port in engine.inputs[3:]]
    cache = [torch.zeros(1, heads, 0, width, device=device) for _, heads, _, width in shapes]
    ids, seen = torch.tensor([prompt], device=device), 0
    for _ in range(most):
        total = seen + ids.shape[1]
        mask = torch.ones(1, total, dtype=torch.long, device=device)
        logits, *cache = engine(ids, mask, torch.arange(seen, total, device=device)[None], *cache)
        ids, seen = logits[:, -1:].argmax(-1), total
        if int(ids) == end:
            return
        yield int(ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the ONNX file, or an engine built from it")
    parser.add_argument("question")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    chat = [{"role": "user", "content": options.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
    printer = TextStreamer(tokenizer)
    for token in generate(ferrule.build(options.file), prompt, options.tokens, tokenizer.eos_token_id):
        printer.put(torch.tensor([token]))
    printer.end()


if __name__ == "__main__":
    main()
