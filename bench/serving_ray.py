#!/usr/bin/env python3
"""Requests a second from `ferrule serve` and from `ferrule.ray.deployment`, for one small uint8 image each.

Both run the same engine on loopback, for 64 callers in 8 processes. Ferrule's use Triton's client. Ray's send JSON that
they have encoded beforehand. Every answer is checked.
"""

import argparse
import contextlib
import http.client
import json
import multiprocessing
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ferrule
import numpy as np
import onnx.parser
from jobs import verdict, worst_error
from serving import CALLERS, caller, serving

PROCESSES = 8
NETWORK = """<ir_version: 9, opset_import: ["": 17]> small (uint8[N, 3, 32, 32] x) => (float[N, 10] y) {
    pixels = Cast<to = 1>(x)
    a = Conv<strides = [2, 2]>(pixels, first)
    b = Relu(a)
    c = Conv<strides = [2, 2]>(b, second)
    d = Relu(c)
    e = Flatten(d)
    y = MatMul(e, last)
}"""


def small_network() -> onnx.ModelProto:
    model, random = onnx.parser.parse_model(NETWORK), np.random.default_rng(0)
    for name, shape in {"first": (32, 3, 3, 3), "second": (64, 32, 3, 3), "last": (3136, 10)}.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32) / 50, name)
        )
    return model


@contextlib.contextmanager
def ray_serving(engine: ferrule.Engine, folder: Path) -> Iterator[int]:
    """Gives the port."""
    # These keep Ray on loopback. Without a provider in this file, it asks the clouds' metadata services for one.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.update(HOME=str(folder), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    import ferrule.ray
    import ray
    from ray import serve

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    gpus = int(engine.info.device != "cpu")
    ray.init(
        "local",
        num_cpus=2,
        num_gpus=gpus,
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=100 << 20,
        _temp_dir=str(folder),
    )
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port}, logging_config={"enable_access_log": False})
        serve.run(ferrule.ray.deployment(engine, gpus=gpus))
        yield port
    finally:
        ray.shutdown()


def json_caller(port: int, x: np.ndarray) -> Callable[[], np.ndarray]:
    connection, body = http.client.HTTPConnection("127.0.0.1", port), json.dumps({"x": x[0].tolist()}).encode()

    def call() -> np.ndarray:
        connection.request("POST", "/", body)
        return np.array([json.load(connection.getresponse())["y"]], np.float32)

    return call


def call_until(
    port: int, model: Path | None, rows: np.ndarray, expected: np.ndarray, start: float, seconds: float
) -> list[float]:
    """The error of each answer that came between `start` and `seconds` later. Without a model, the server is Ray's."""

    def call_often(row: int) -> list[float]:
        x, errors = rows[row : row + 1], []
        call = json_caller(port, x) if model is None else caller(port, model, ("x", "y"), x)
        while time.monotonic() < start + seconds:
            answer = call()
            if start < time.monotonic() < start + seconds:
                errors.append(worst_error([answer], [expected[row : row + 1]]))
        return errors

    with ThreadPoolExecutor(len(rows)) as pool:
        return [error for errors in pool.map(call_often, range(len(rows))) for error in errors]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="ferrule")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    ready = context.Barrier(PROCESSES + 1)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        context.Pool(PROCESSES, ready.wait) as pool,
    ):
        ready.wait()
        model = Path(scratch) / "small.engine"
        engine = ferrule.build(small_network(), device=options.device)
        engine.save(model)
        rows = np.random.default_rng(0).integers(0, 256, (CALLERS, 3, 32, 32), np.uint8)
        shares = list(zip(np.split(rows, PROCESSES), np.split(engine(rows), PROCESSES)))

        def errors_of(port: int, served: Path | None) -> list[float]:
            start = time.monotonic() + 2
            parts = pool.starmap(call_until, [(port, served, *share, start, options.seconds) for share in shares], 1)
            return [error for part in parts for error in part]

        with serving(options.program, model, options.device) as (port, _):
            own = errors_of(port, model)
        with ray_serving(engine, Path(scratch)) as port:
            peer = errors_of(port, None)
    figures = {"per_second": round(len(own) / options.seconds), "ray_per_second": round(len(peer) / options.seconds)}
    print(json.dumps(figures := figures | verdict(own + peer, 1e-2)))
    sys.exit("failed" in figures)


if __name__ == "__main__":
    main()
