import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("ferrule._native", reason="the Python package is not built; `make test` builds it")


def test_streams_are_ordered_on_a_stand_in_driver(environment, tmp_path):
    """A process opens one driver, so these tests get their own."""
    if "FERRULE_NVRTC" not in os.environ:
        pytest.skip("FERRULE_NVRTC does not name NVRTC")
    driver = Path(environment["PYTHONPATH"]).parent / "lib/libfake_driver.so"
    variables = environment | {"FERRULE_CUDA_DRIVER": str(driver), "FERRULE_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("stand_in_gpu.py")]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
