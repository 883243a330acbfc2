"""The CPU peers in FP32, with their best settings for latency. Each is loaded in a process of its own."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from export import reference_path

Run = Callable[[], object]
Loader = Callable[[Path, np.ndarray, int], Run]
STATE: dict[str, Any] = {}


class Unsuited(Exception):
    """Why a peer cannot run a network."""


def load_onnxruntime(model: Path, x: np.ndarray, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_free_dimension_override_by_name("batch", len(x))
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"input": x})


def load_openvino(model: Path, x: np.ndarray, threads: int, floats: str = "f32") -> Run:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape(list(x.shape))
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": floats}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)


def convert_for_ncnn(model: Path, x: np.ndarray) -> Path:
    """Gives the stem of the converted files, which are kept."""
    stem = model.parent / "ncnn" / model.stem
    if not stem.with_suffix(".ncnn.bin").exists():
        stem.parent.mkdir(exist_ok=True)
        stem.with_suffix(".onnx").unlink(missing_ok=True)
        stem.with_suffix(".onnx").symlink_to(model.resolve())
        shape = f"inputshape={[1, *x.shape[1:]]}{'i64' if x.dtype == np.int64 else ''}".replace(" ", "")
        command = [str(Path(sys.executable).with_name("pnnx")), f"{stem.name}.onnx", shape, "fp16=0"]
        subprocess.run(command, cwd=stem.parent, capture_output=True, check=False)
    return stem


def load_ncnn(model: Path, x: np.ndarray, threads: int) -> Run:
    """It has no batch axis, so the rows run in turn. Its converter is a step more, so its outputs are checked."""
    import ncnn

    stem, net = convert_for_ncnn(model, x), ncnn.Net()
    net.opt.num_threads = threads
    for setting in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{setting}", False)
    if net.load_param(f"{stem}.ncnn.param") or net.load_model(f"{stem}.ncnn.bin"):
        raise Unsuited("its converter does not take the network")
    rows = x.astype(np.int32) if x.dtype == np.int64 else x
    inputs, names = [ncnn.Mat(row).clone() for row in rows], sorted(net.output_names())

    def run_row(row: object) -> list[object]:
        with net.create_extractor() as extractor:
            extractor.input("in0", row)
            return [extractor.extract(name)[1] for name in names]

    reference = np.load(reference_path(model))
    for index, output in enumerate(run_row(inputs[0])):
        actual, expected = np.array(output).ravel(), reference[f"output{index}"][0].ravel()
        if actual.size != expected.size or not np.linalg.norm(actual - expected) < 1e-2 * np.linalg.norm(expected):
            raise Unsuited("its converted network gives other outputs")
    return lambda: [run_row(row) for row in inputs]


PEERS: dict[str, Loader] = {"onnxruntime": load_onnxruntime, "openvino": load_openvino, "ncnn": load_ncnn}


def memory_bytes(kind: str) -> int:
    return int(re.findall(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def load(peer: str, model: Path, data: Path, threads: int) -> str:
    """Gives the peer's version."""
    STATE["python_bytes"] = memory_bytes("VmRSS")
    STATE["run"] = PEERS[peer](model, np.load(data), threads)
    return version(peer)


def measure(seconds: float) -> tuple[float, int]:
    """The median time, sampled as `ferrule bench` does, and the peak resident memory beyond Python's own."""
    run = STATE["run"]
    started = time.perf_counter()
    run()
    while time.perf_counter() - started < seconds / 10:
        run()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3, memory_bytes("VmHWM") - STATE["python_bytes"]
