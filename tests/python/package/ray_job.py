"""ray_job.py MODEL SCRATCH_FOLDER: the body of test_ray.py."""

import http.client
import json
import os
import signal
import socket
import sys
import time

import ferrule
import ferrule.ray
import numpy as np
import pytest
import ray
from ray import serve

ROWS = 600


def slow_rows(batch):
    time.sleep(0.1)
    return {"id": batch["id"], "x": np.stack([batch["id"], -batch["id"]], axis=1).astype(np.float32)}


def predictors():
    return [actor for actor in ray._private.state.actors().values() if "Predictor" in actor["ActorClassName"]]


def check_prediction(engine):
    dataset = ray.data.range(ROWS, override_num_blocks=60).map_batches(slow_rows, concurrency=1)
    rows, victim = [], None
    for row in ferrule.ray.predict(dataset, engine, batch_size=10, workers=2).iter_rows():
        rows.append(row)
        if victim is None:
            victim = next(actor for actor in predictors() if actor["State"] == "ALIVE")
            os.kill(victim["Pid"], signal.SIGKILL)
    assert any(int(actor["NumRestarts"]) > 0 for actor in predictors()), "the job ended before the worker did"
    assert sorted(row["id"] for row in rows) == list(range(ROWS))
    assert all(list(row["y"]) == [2 * row["id"], -2 * row["id"]] for row in rows)


def post(port, body):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/", body)
    response = connection.getresponse()
    return response.status, json.load(response)


def check_serving(engine):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    handle = serve.run(ferrule.ray.deployment(engine, max_batch_size=8, wait_seconds=0.5))
    wrong = handle.predict.remote({"x": np.zeros(3, np.float32)})
    pending = [handle.predict.remote({"x": np.float32([i, 1])}) for i in range(12)]
    answers = [response.result() for response in pending]
    assert [answer["y"].tolist() for answer in answers] == [[2 * i, 2] for i in range(12)]
    assert 1 < max(answer["rows"] for answer in answers) <= 8
    with pytest.raises(ferrule.InputError):
        wrong.result()
    assert post(port, '{"x": [1, 2]}') == (200, {"y": [2, 4], "rows": 1})
    for body in ['{"z": [1, 2]}', "{}", "[1, 2]", "{", '{"x": "text"}']:
        assert post(port, body)[0] == 400, body
    serve.shutdown()


if __name__ == "__main__":
    built = ferrule.build(sys.argv[1], device="cpu", effort=0)
    ray.init(
        "local", num_cpus=4, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20, _temp_dir=sys.argv[2]
    )
    try:
        check_prediction(built)
        check_serving(built)
    finally:
        ray.shutdown()
