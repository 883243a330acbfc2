"""Exports today's architectures to ONNX and checks the program against ONNX Runtime on them.

    python tests/python/zoo.py FOLDER [NAME...] [--weights real|seeded] [--device D] [--precision P]

Each model is built into one engine, which then runs inputs of two sizes. Exports are kept in FOLDER. Real weights come
from Hugging Face; seeded ones need no network. torchvision's models always have seeded weights.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from zoo_models import EXPORTERS, MODELS, export

PROGRAM = Path(__file__).resolve().parents[2] / "build/release/bin/ferrule"
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2}
DECODED_TOKENS = 64


def relative_error(actual, expected):
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    expected = expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def detections_error(actual, expected, precision):
    """Scores that differ by less than a rounding error may swap places, so detections are paired by label and box.
    Below FP32 they may also fall on the other side of a threshold, which leaves a few without a partner."""
    (boxes, scores, labels), (their_boxes, their_scores, their_labels) = actual, expected
    sizes = np.linalg.norm(their_boxes[:, 2:] - their_boxes[:, :2], axis=1, keepdims=True)
    distances = np.linalg.norm(their_boxes[:, None] - boxes, axis=2) / np.maximum(sizes, 1)
    distances[their_labels[:, None] != labels] = np.inf
    is_paired = distances.min(1) < 0.05
    partners = distances.argmin(1)[is_paired]
    alone = max(len(labels), len(their_labels)) - len(set(partners))
    assert alone <= (0 if precision == "fp32" else 0.05 * len(their_labels)), f"{alone} detections have no partner"
    assert (np.diff(scores) <= 0).all(), "the best detections do not come first"
    return max(
        relative_error(boxes[partners], their_boxes[is_paired]),
        relative_error(scores[partners], their_scores[is_paired]),
    )


class Pair:
    """One model in Ferrule and in ONNX Runtime."""

    def __init__(self, path, scratch, options):
        self.scratch = scratch
        self.options = options
        self.engine = scratch / "model.engine"
        self.call("build", path, "-o", self.engine, "--precision", options.precision, "--effort", 0)
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 3
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.oracle = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
        self.names = [output.name for output in self.oracle.get_outputs()]

    def call(self, *words):
        command = [str(word) for word in (self.options.program, *words, "--device", self.options.device)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ours(self, inputs):
        words = []
        for index, (name, array) in enumerate(inputs.items()):
            np.save(self.scratch / f"{index}.npy", array)
            words += ["--input", f"{name}={self.scratch}/{index}.npy"]
        self.call("run", self.engine, *words, "--save", self.scratch / "saved")
        return [np.load(self.scratch / "saved" / (re.sub(r"[^\w.-]", "_", name) + ".npy")) for name in self.names]

    def theirs(self, inputs):
        return self.oracle.run(None, inputs)

    def error(self, inputs, detects):
        if detects:
            return detections_error(self.ours(inputs), self.theirs(inputs), self.options.precision)
        return np.max([*map(relative_error, self.ours(inputs), self.theirs(inputs))])

    def steps(self, inputs):
        words = [word for name, x in inputs.items() for word in ("--shape", f"{name}={'x'.join(map(str, x.shape))}")]
        return json.loads(self.call("bench", self.engine, "--profile", "--seconds", 0.01, "--json", *words))["steps"]


def decoding_error(pair, prompt):
    """Each side feeds on its own cache, from an empty one. Both follow ONNX Runtime's choice of tokens."""
    cache_names = [name for name in prompt if name.startswith("past")]
    ours = theirs = prompt
    errors = []
    for _ in range(DECODED_TOKENS):
        actual, expected = pair.ours(ours), pair.theirs(theirs)
        errors.append(relative_error(actual[0], expected[0]))
        token = expected[0][:, -1:].argmax(-1)
        step = {"input_ids": token, "attention_mask": np.ones((len(token), expected[1].shape[2] + 1), np.int64)}
        ours = step | dict(zip(cache_names, actual[1:], strict=True))
        theirs = step | dict(zip(cache_names, expected[1:], strict=True))
    return np.max(errors)


def check(name, exporter, options):
    """The worst relative error, the number of steps, and the operators that ran as the reference."""
    model = MODELS[name]
    path = export(name, exporter, options.weights, options.folder)
    with tempfile.TemporaryDirectory() as scratch:
        pair = Pair(path, Path(scratch), options)
        samples = [model.inputs(size) for size in model.sizes]
        errors = [pair.error(inputs, model.detects) for inputs in samples]
        if model.prompt and not options.no_decoding:
            errors.append(decoding_error(pair, model.inputs(model.prompt)))
        steps = pair.steps(samples[0])
    return np.max(errors), len(steps), sorted({step["operation"] for step in steps if step["is_reference"]})


def parse(words):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(MODELS))
    parser.add_argument("--weights", choices=["real", "seeded"], default="real")
    parser.add_argument("--exporter", choices=EXPORTERS, action="append")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=TOLERANCES, default="fp32")
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--export-only", action="store_true")
    parser.add_argument("--no-decoding", action="store_true")
    return parser.parse_args(words)


def main(words):
    options = parse(words)
    failures = 0
    for name in options.names or MODELS:
        for exporter in MODELS[name].exporters(options.weights):
            if options.exporter and exporter not in options.exporter:
                continue
            try:
                if options.export_only:
                    print(export(name, exporter, options.weights, options.folder), flush=True)
                    continue
                error, steps, references = check(name, exporter, options)
                passed = error <= TOLERANCES[options.precision] and not references
                detail = f"error {error:.1e}, {steps} steps, as the reference: {', '.join(references) or 'none'}"
            except Exception as problem:  # noqa: BLE001 - one model's failure must not hide the others
                passed, detail = False, f"{type(problem).__name__}: {str(problem)[:1500]}"
            failures += not passed
            print(f"{'ok  ' if passed else 'FAIL'} {name:20} {exporter:12} {detail}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
