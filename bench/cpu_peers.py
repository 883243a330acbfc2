"""The CPU peers in FP32, with their best settings for latency. Each is loaded in a process of its own."""

import re
import statistics
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], object]
STATE: dict[str, Any] = {}


def load_onnxruntime(model: Path, x: np.ndarray, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("batch", len(x))
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"input": x})


def load_openvino(model: Path, x: np.ndarray, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape(list(x.shape))
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)


PEERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}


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
