"""Lets these tests import the package from the build folder that holds the program."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

PROGRAM = Path(os.environ.get("FERRULE_PROGRAM", Path(__file__).parents[3] / "build/release/bin/ferrule")).resolve()
PACKAGES = str(PROGRAM.parents[1] / "python")
sys.path.insert(0, PACKAGES)


@pytest.fixture
def libraries():
    return PROGRAM.parents[1] / "lib"


@pytest.fixture(scope="session")
def environment():
    """For a Python process of its own."""
    return os.environ | {"PYTHONPATH": PACKAGES}


@pytest.fixture
def tensorrt_on_the_cpu(monkeypatch):
    """TensorRT's "device pointers" are then addresses of NumPy's arrays."""
    monkeypatch.setenv("FERRULE_DEVICE", "cpu")


@pytest.fixture(scope="session")
def model():
    """Makes a model from ONNX's text form, with arrays as its weights."""

    def make(text, **weights):
        made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "example": 1]> graph {text}')
        made.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
        return made

    return make


@pytest.fixture(scope="session")
def weights():
    return np.random.default_rng(0).standard_normal((4, 3), np.float32)


@pytest.fixture(scope="session")
def layer(model, weights):
    return model("(float[N, 4] x) => (float[N, 3] y) { product = MatMul(x, w)\n y = Relu(product) }", w=weights)
