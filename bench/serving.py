#!/usr/bin/env python3
"""Measures `ferrule serve` on loopback, with Triton's own client. Each job prints a line of JSON."""

import contextlib
import json
import multiprocessing
import random
import re
import socket
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ferrule
import numpy as np
import tritonclient.http as triton
from jobs import Figures, parser_for, run_jobs, verdict, worst_error

DIGITS = Path(__file__).parents[1] / "examples/digits/digits.onnx"
CALLERS = 64


@contextlib.contextmanager
def serving(program: str, model: Path, device: str) -> Iterator[tuple[int, int]]:
    """Gives the server's port and process."""
    command = [program, "serve", str(model), "--port=0", f"--device={device}", "--max-body=8"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            ports = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in process.stdout or ())
            yield next(int(found[1]) for found in ports if found), process.pid
        finally:
            process.terminate()


def caller(port: int, model: Path, names: tuple[str, str], x: np.ndarray) -> Callable[[], np.ndarray]:
    """`names` are the input's and the output's."""
    client = triton.InferenceServerClient(f"127.0.0.1:{port}", network_timeout=600)
    given = triton.InferInput(names[0], list(x.shape), triton.np_to_triton_dtype(x.dtype))
    given.set_data_from_numpy(x)
    return lambda: client.infer(model.stem, [given]).as_numpy(names[1])


def rows_for(engine: ferrule.Engine, count: int) -> np.ndarray:
    port = engine.inputs[0]
    return np.random.default_rng(0).uniform(0, 2, (count, *(port.shape or ())[1:])).astype(port.dtype)


def median_ms(call: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(count):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3


def throughput(program: str, model: Path, device: str, requests: int) -> Figures:
    """Callers of single rows, against the engine's rate at its best batch."""
    engine = ferrule.build(model, device=device)
    rows = rows_for(engine, CALLERS)
    expected = engine(rows)
    batched = max(batch * 1e3 / median_ms(partial(engine, rows[:batch]), 3) for batch in (1, 8, 32))

    def call_often(row: int) -> float:
        call = caller(port, model, (engine.inputs[0].name, engine.outputs[0].name), rows[row : row + 1])
        return max(worst_error([call()], [expected[row : row + 1]]) for _ in range(requests))

    with serving(program, model, device) as (port, _), ThreadPoolExecutor(CALLERS) as pool:
        started = time.perf_counter()
        errors = list(pool.map(call_often, range(CALLERS)))
        served = CALLERS * requests / (time.perf_counter() - started)
    return {"engine_per_second": round(batched, 1), "served_per_second": round(served, 1), **verdict(errors, 1e-3)}


def post(body: bytes, length: int | None = None) -> bytes:
    header = f"POST /v2/models/digits/infer HTTP/1.1\r\nHost: x\r\nContent-Length: {length or len(body)}\r\n"
    return f"{header}Inference-Header-Content-Length: {body.find(b'}]}') + 3}\r\n\r\n".encode() + body


def digit_request(x: np.ndarray) -> bytes:
    tensor = {"name": "image", "datatype": "FP32", "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
    return json.dumps({"parameters": {"binary_data_output": True}, "inputs": [tensor]}).encode() + x.tobytes()


def exchange(connection: socket.socket, request: bytes) -> tuple[int, bytes]:
    """The status and the body."""
    connection.sendall(request)
    head, body = connection.recv(1 << 16).split(b"\r\n\r\n", 1)
    length = int(head.lower().split(b"\r\ncontent-length:")[1].split(b"\r\n")[0])
    while len(body) < length:
        body += connection.recv(1 << 16)
    return int(head[9:12]), body


def latency(program: str, device: str) -> Figures:
    """One small request at a time. Triton's client adds its own time, so a bare socket is timed too."""
    engine = ferrule.build(DIGITS, device=device)
    x = rows_for(engine, 1)
    with serving(program, DIGITS, device) as (port, _), socket.create_connection(("127.0.0.1", port)) as connection:
        calls: dict[str, Callable[[], object]] = {
            "engine": partial(engine, x),
            "socket": partial(exchange, connection, post(digit_request(x))),
            "tritonclient": caller(port, DIGITS, ("image", engine.outputs[0].name), x),
        }
        return {f"{name}_ms": round(median_ms(call, 2000), 3) for name, call in calls.items()}


def pester(port: int, x: np.ndarray, expected: np.ndarray, count: int) -> Counter[str]:
    """Of a hundred requests, five are malformed, one is too large and one is abandoned."""
    tally: Counter[str] = Counter()
    good = digit_request(x)
    with socket.create_connection(("127.0.0.1", port)) as kept:
        for chance in random.choices(range(100), k=count):
            if chance < 5:
                status = exchange(kept, post(good[: -4 * random.randint(1, 700)]))[0]
                tally["refused" if status == 400 else "wrong"] += 1
            elif chance < 7:
                with socket.create_connection(("127.0.0.1", port)) as brief:
                    if chance == 5:
                        tally["refused" if exchange(brief, post(b"", 1 << 30))[0] == 413 else "wrong"] += 1
                    else:
                        brief.sendall(post(good)[: random.choice([50, 2000, None])])
                        tally["abandoned"] += 1
            else:
                status, body = exchange(kept, post(good))
                answer = np.frombuffer(body[-expected.nbytes :], np.float32)
                tally["answered" if status == 200 and abs(answer - expected).max() < 1e-3 else "wrong"] += 1
    return tally


def endurance(program: str, device: str, count: int) -> Figures:
    """The server's resident memory after each tenth of the requests."""
    engine = ferrule.build(DIGITS, device=device)
    rows = rows_for(engine, 4)
    tally: Counter[str] = Counter()
    resident = []
    with serving(program, DIGITS, device) as (port, pid), multiprocessing.get_context("spawn").Pool(len(rows)) as pool:
        shares = [(port, row[None], engine(row[None]).ravel(), count // 10 // len(rows)) for row in rows]
        for _ in range(10):
            tally = sum(pool.starmap(pester, shares), tally)
            resident.append(int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]))
    return {**tally, "resident_kib": resident, **({"failed": "some answers are wrong"} if tally["wrong"] else {})}


if __name__ == "__main__":
    parser = parser_for(["throughput", "latency", "endurance"], __doc__)
    parser.add_argument("--program", default="ferrule")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--model", type=Path, default=DIGITS, help="for throughput: one input, with an open batch")
    parser.add_argument("--each", type=int, default=4, help="for throughput: the requests of each caller")
    parser.add_argument("--count", type=int, default=1_000_000, help="the requests for endurance")
    options = parser.parse_args()
    jobs = {
        "throughput": partial(throughput, options.program, options.model, options.device, options.each),
        "latency": partial(latency, options.program, options.device),
        "endurance": partial(endurance, options.program, options.device, options.count),
    }
    run_jobs(jobs, options.jobs)
