"""Today's architectures against ONNX Runtime. They need PyTorch, downloads and minutes, so they run on request."""

import os
from pathlib import Path

import pytest

pytest.importorskip("onnxruntime")

import zoo
from zoo_models import MODELS


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime_at_two_sizes(name, ferrule):
    folder = os.environ.get("FERRULE_ZOO")
    if not folder:
        pytest.skip("set FERRULE_ZOO to a folder for the exported models")
    assert zoo.main([str(Path(folder)), name, "--program", str(ferrule.path)]) == 0
