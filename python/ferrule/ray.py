"""An engine on a Ray cluster: batch prediction with Ray Data, and serving with Ray Serve. It needs Ray."""

import asyncio
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

from ._engine import Engine, load
from ._errors import Error, InputError, make_error

Arrays = dict[str, np.ndarray]


class Predictor:
    """For `Dataset.map_batches`. Columns named as the engine's inputs are replaced by its outputs; others stay."""

    def __init__(self, engine: bytes | ray.ObjectRef, device: str = "auto", threads: int = 0) -> None:
        content = ray.get(engine) if isinstance(engine, ray.ObjectRef) else engine
        self.engine = load(content, device=device, threads=threads)

    def __call__(self, batch: Mapping[str, np.ndarray]) -> Arrays:
        others = dict(batch)
        inputs = {port.name: others.pop(port.name) for port in self.engine.inputs if port.name in others}
        outputs = self.engine.run(inputs)
        rows = len(next(iter(batch.values())))
        for name, output in outputs.items():
            if output.shape[:1] != (rows,):
                message = f'output "{name}" has the shape {list(output.shape)} for a batch of {rows}'
                raise make_error("invalid_shape", message, hint="choose outputs that have one row for each input row")
        return others | outputs


def _worker(engine: Engine, gpus: float, threads: int) -> tuple[Any, ...]:
    """The engine goes into the object store once, and workers that start later find it there."""
    return ray.put(engine.to_bytes()), "cuda" if gpus > 0 else "cpu", threads


def predict(
    dataset: Any, engine: Engine, *, batch_size: int = 64, workers: int = 1, gpus: float = 0, threads: int = 1
) -> Any:
    """Maps a `ray.data.Dataset` through `workers` Predictors, each with `gpus` GPUs and `threads` cores."""
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=_worker(engine, gpus, threads),
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
        num_gpus=gpus,
    )


class _Server:
    def __init__(self, worker: tuple[Any, ...], max_batch_size: int, wait_seconds: float) -> None:
        self._predictor = Predictor(*worker)
        self._dtypes = {port.name: port.dtype for port in self._predictor.engine.inputs}
        self._answer.set_max_batch_size(max_batch_size)
        self._answer.set_batch_wait_timeout_s(wait_seconds)

    async def predict(self, row: Mapping[str, Any]) -> Arrays:
        """One row of each input, without the batch axis, to one row of each output."""
        answer = await self._answer({name: np.asarray(value) for name, value in row.items()})
        if isinstance(answer, Error):
            raise answer
        return answer

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            body = await request.json()
            if not isinstance(body, dict):
                raise ValueError(f"the body must be a JSON object with the inputs {list(self._dtypes)}")
            answer = await self.predict({name: self._from_json(name, value) for name, value in body.items()})
        except ValueError as error:
            return JSONResponse({"error": str(error)}, status_code=400)
        # JSON has no infinity or NaN.
        return JSONResponse({name: np.ma.masked_invalid(x).tolist() for name, x in answer.items()})

    def _from_json(self, name: str, value: Any) -> np.ndarray:
        """JSON writes the float 1.0 as 1."""
        array = np.asarray(value)
        return array.astype(np.float64) if "float" in self._dtypes.get(name, "") and array.dtype.kind == "i" else array

    @serve.batch
    async def _answer(self, rows: list[Arrays]) -> list[Arrays | Error]:
        return await asyncio.to_thread(self._run_groups, rows)

    def _run_groups(self, rows: list[Arrays]) -> list[Arrays | Error]:
        groups: dict[frozenset[Any], list[int]] = {}
        for index, row in enumerate(rows):
            groups.setdefault(frozenset((name, x.shape, x.dtype) for name, x in row.items()), []).append(index)
        answers: dict[int, Arrays | Error] = {}
        for indices in groups.values():
            answers.update(zip(indices, self._run([rows[index] for index in indices])))
        return [answers[index] for index in range(len(rows))]

    def _run(self, rows: list[Arrays]) -> list[Arrays | Error]:
        try:
            outputs = self._predictor({name: np.stack([row[name] for row in rows]) for name in rows[0]})
        except InputError as error:
            # One bad request must not fail those that it happens to share a batch with.
            return [error] if len(rows) == 1 else [answer for row in rows for answer in self._run([row])]
        names = [port.name for port in self._predictor.engine.outputs]
        return [{name: outputs[name][index] for name in names} for index in range(len(rows))]


def deployment(
    engine: Engine,
    *,
    max_batch_size: int = 32,
    wait_seconds: float = 0.005,
    replicas: int = 1,
    gpus: float = 0,
    threads: int = 1,
) -> Any:
    """An application for `ray.serve.run`. Requests that come within `wait_seconds` of each other share a batch."""
    server = serve.deployment(
        _Server,
        name="ferrule",
        num_replicas=replicas,
        max_ongoing_requests=2 * max_batch_size,
        ray_actor_options={"num_cpus": threads, "num_gpus": gpus},
    )
    return server.bind(_worker(engine, gpus, threads), max_batch_size, wait_seconds)
