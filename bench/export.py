"""Writes each network as ONNX, with sample inputs and ONNX Runtime's outputs for them."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common import processes, say

# Larger batches repeat these. The count is prime, so that a row in the wrong place is seen.
SAMPLES = 7

OpenAxes = dict[str, dict[int, str]]


def write_onnx(module: Any, inputs: dict[str, Any], outputs: list[str] | None, open_axes: OpenAxes, path: Path) -> None:
    """Exports a PyTorch module with these examples of its inputs."""
    import torch

    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            partial,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=open_axes,
            opset_version=17,
            dynamo=False,
        )
    partial.rename(path)


def export(name: str, path: Path) -> None:
    from networks import NETWORKS

    network = NETWORKS[name]
    module, sample = network.module(), network.sample(1)
    result = module(sample)
    outputs = [f"output{i}" for i in range(len(result) if isinstance(result, tuple) else 1)]
    write_onnx(module, {"input": sample}, outputs, {tensor: {0: "batch"} for tensor in ["input", *outputs]}, path)


def onnxruntime_session(model: Path, threads: int) -> Any:
    """On the CPU, with threads that do not spin. 0 means one for each core."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def write_reference(model: Path, path: Path, threads: int) -> None:
    session = onnxruntime_session(model, threads)
    declared = session.get_inputs()[0]
    shape, random = (SAMPLES, *declared.shape[1:]), np.random.default_rng(1)
    data = random.integers(30522, size=shape) if "int64" in declared.type else random.standard_normal(shape, "f")
    if "uint8" in declared.type:
        data = random.integers(256, size=shape, dtype=np.uint8)
    arrays = dict(zip([output.name for output in session.get_outputs()], session.run(None, {"input": data})))
    partial = path.with_suffix(".partial.npz")
    np.savez(partial, input=data, **arrays)
    partial.rename(path)


def reference_path(model: Path) -> Path:
    return model.with_suffix(".reference.npz")


def write_quantised(source: Path, path: Path, activations: str) -> None:
    """As ONNX Runtime's own tool does it, with a scale for each channel of the weights."""
    from onnxruntime import quantization

    rows = iter(np.load(reference_path(source))["input"][1:3])

    class Samples(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({"input": row[None]} for row in rows), None)

    partial = path.with_suffix(".partial")
    kind = quantization.QuantType.QUInt8 if activations == "uint8" else quantization.QuantType.QInt8
    # Where a transformer's other operators are quantised too, the peers are much slower.
    operators = ["MatMul", "Gemm"] if source.stem in ("bert_base", "vit_b16") else None
    quantization.quantize_static(
        source, partial, Samples(), per_channel=True, activation_type=kind, op_types_to_quantize=operators
    )
    partial.rename(path)


def prepare(model: Path, threads: int) -> None:
    if not model.exists():
        export(model.stem, model)
    write_reference(model, reference_path(model), threads)


def prepare_all(models: Sequence[Path]) -> None:
    """Files that are there already are kept."""
    missing = [model for model in models if not (model.exists() and reference_path(model).exists())]
    if not missing:
        return
    say(f"exporting {', '.join(model.stem for model in missing)}")
    cores = len(os.sched_getaffinity(0))
    with processes(min(cores, len(missing))) as pool:
        list(pool.map(prepare, missing, [max(1, cores // 4)] * len(missing)))
