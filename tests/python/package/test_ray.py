"""ferrule.ray on a real cluster of one machine. Ray reads its settings on import, so it has a process of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import pytest


@pytest.mark.skipif("FERRULE_TEST_RAY" not in os.environ, reason="it needs Ray and FERRULE_TEST_RAY=1")
def test_a_ray_cluster_loses_no_row_and_serves_requests(environment, model, tmp_path):
    # "rows" tells each row how large its batch was.
    text = """(float[N, 2] x) => (float[N, 2] y, int64[N] rows) {
        y = Add(x, x)
        count = Shape<end = 1>(x)
        rows = Expand(count, count)
    }"""
    onnx.save(model(text), tmp_path / "model.onnx")
    # These keep Ray on loopback. Without a provider in this file, it asks the clouds' metadata services for one.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    settings = {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        command = [sys.executable, Path(__file__).with_name("ray_job.py"), tmp_path / "model.onnx", scratch]
        done = subprocess.run(command, env=environment | settings, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-4000:]
