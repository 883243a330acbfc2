"""Builds TensorFlow graphs for tests, and compares Ferrule's results with TensorFlow's."""

import os

import numpy as np
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
tf = pytest.importorskip("tensorflow", reason="TensorFlow, the oracle of these tests, is not installed")
v1 = tf.compat.v1


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def trace(function, inputs, *, declared=None, old_control_flow=False):
    """The graph of `function` and its outputs `y0`, `y1`... Only the last extent of each input is declared."""
    (v1.disable_control_flow_v2 if old_control_flow else v1.enable_control_flow_v2)()
    with tf.Graph().as_default() as graph:
        placeholders = []
        for index, array in enumerate(inputs):
            shape = [None] * (array.ndim - 1) + list(array.shape[-1:])
            placeholders.append(v1.placeholder(array.dtype, (declared or {}).get(index, shape), f"x{index}"))
        results = tf.nest.flatten(function(*placeholders))
        names = [tf.identity(result, f"y{index}").op.name for index, result in enumerate(results)]
    v1.enable_control_flow_v2()
    with v1.Session(graph=graph, config=v1.ConfigProto(intra_op_parallelism_threads=1)) as session:
        values = session.run([f"{name}:0" for name in names], dict(zip(placeholders, inputs, strict=True)))
    return graph.as_graph_def(), dict(zip(names, values, strict=True))


def save(graph_def, folder):
    path = folder / "model.pb"
    path.write_bytes(graph_def.SerializeToString())
    return path


def assert_same(got, expected, tolerance=1e-5):
    for name, value in expected.items():
        assert (got[name].dtype, got[name].shape) == (value.dtype, value.shape), name
        np.testing.assert_allclose(got[name], value, rtol=tolerance, atol=tolerance, err_msg=name)


def output_flags(names):
    return [word for name in names for word in ("--output", name)]


def check(ferrule, folder, function, *inputs, tolerance=1e-5, **options):
    """Gives the model's path."""
    graph_def, expected = trace(function, inputs, **options)
    path = save(graph_def, folder)
    feed = {f"x{index}": array for index, array in enumerate(inputs)}
    assert_same(ferrule.run(path, feed, *output_flags(expected)), expected, tolerance)
    return path
