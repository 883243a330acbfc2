"""Compares Ferrule's package with ONNX Runtime, on models in ONNX's text form."""

import ferrule
import numpy as np
import onnx
import pytest

onnxruntime = pytest.importorskip("onnxruntime", reason="ONNX Runtime, the oracle of these tests, is not installed")
LEVELS = onnxruntime.GraphOptimizationLevel


def normal(*shape, seed=0, scale=1):
    return np.float32(scale) * np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def parse(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> g {text}')
    for name, value in weights.items():
        is_tensor = isinstance(value, onnx.TensorProto)
        model.graph.initializer.append(value if is_tensor else onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def session(model, level=LEVELS.ORT_DISABLE_ALL, saved=""):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level, options.optimized_model_filepath = level, str(saved)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def operators(model):
    return {node.op_type for node in model.graph.node}


def check(model, *feeds, tolerance=1e-5, oracle=None):
    """One engine, saved and loaded, must agree on every feed with ONNX Runtime on `oracle`, or else on `model`."""
    engine = ferrule.load(ferrule.build(model, effort=0).to_bytes())
    theirs = session(oracle or model)
    for feed in feeds:
        for (name, got), wanted in zip(engine.run(feed).items(), theirs.run(None, feed), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), 1e-5, tolerance, err_msg=name)
