"""ferrule.onnxruntime, beside ONNX Runtime itself."""

import copy
import queue
import subprocess
import sys

import numpy as np
import onnx
import pytest

pytest.importorskip("ferrule._native", reason="the Python package is not built; `make test` builds it")
theirs = pytest.importorskip("onnxruntime")

import ferrule  # noqa: E402
import ferrule.onnxruntime as ours  # noqa: E402

CPU = ["CPUExecutionProvider"]
X = np.random.default_rng(1).standard_normal((5, 4), np.float32)
FEED = {"x": X, "mask": np.ones((5, 2), np.int64)}
BOTH = pytest.mark.parametrize("ort", [theirs, ours], ids=["theirs", "ours"])


@pytest.fixture(scope="module")
def path(model, weights, tmp_path_factory):
    text = """(float[batch, 4] x, int64[batch, ?] mask) => (float[batch, 3] y, float[rows, 4] a) {
        y = MatMul(x, w)
        a = Neg(x)
    }"""
    made = model(text, w=weights)
    made.producer_name = "a test"
    onnx.helper.set_model_props(made, {"names": "cat\ndog"})
    onnx.save(made, path := tmp_path_factory.mktemp("model") / "net.onnx")
    return path


@BOTH
def test_a_session_describes_and_runs_its_model(ort, path, weights):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    for source in (path, str(path), path.read_bytes()):
        session = ort.InferenceSession(source, sess_options=options, providers=CPU)
        assert [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()] == [
            ("x", "tensor(float)", ["batch", 4]),
            ("mask", "tensor(int64)", ["batch", None]),
            ("y", "tensor(float)", ["batch", 3]),
            ("a", "tensor(float)", ["rows", 4]),
        ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.custom_metadata_map, session.get_providers()) == (
        "a test",
        {"names": "cat\ndog"},
        CPU,
    )
    y, a = session.run(None, FEED)
    np.testing.assert_allclose(y, X @ weights, atol=1e-5)
    assert [z.tolist() for z in session.run(["a", "y"], FEED)] == [(-X).tolist(), y.tolist()]
    for names, feed in [(["z"], FEED), (None, FEED | {"x": X[:, :3]}), (None, FEED | {"other": X})]:
        with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
            session.run(names, feed)


@BOTH
def test_bound_buffers_and_values(ort, path, weights):
    session = ort.InferenceSession(path, providers=CPU)
    binding, x, y, a = session.io_binding(), X.copy(), np.zeros((5, 3), np.float32), np.zeros_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("mask", FEED["mask"])
    binding.bind_output("a")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(y, X @ weights, atol=1e-5)
    assert [z.tolist() for z in binding.copy_outputs_to_cpu()] == [(-X).tolist(), y.tolist()]

    value = ort.OrtValue.ortvalue_from_numpy(x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("a", ort.OrtValue.ortvalue_from_numpy(a))
    value.update_inplace(2 * X)
    session.run_with_iobinding(binding)
    assert a.tolist() == binding.get_outputs()[0].numpy().tolist() == (-2 * X).tolist()
    assert (value.shape(), value.data_type(), value.device_name()) == ([5, 4], "tensor(float)", "cpu")


def test_a_missing_gpu_falls_back_and_what_would_be_ignored_is_refused(path, caplog):
    providers = [("CUDAExecutionProvider", {"device_id": 4000}), *CPU]
    assert ours.InferenceSession(path, providers=providers).get_providers() == CPU
    assert "falls back to the CPU" in caplog.text
    with pytest.raises(ferrule.ModelError, match="initialisers"):
        ours.SessionOptions().add_initializer("w", None)
    with pytest.raises(ferrule.ModelError, match="optimized_model_filepath"):
        ours.InferenceSession(path, ours.SessionOptions(optimized_model_filepath="fast.onnx"))
    with pytest.raises(ferrule.FileError):
        ours.InferenceSession(ferrule.build(path, device="cpu").to_bytes(), providers=CPU)


def test_a_script_runs_unedited(path, environment, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, onnxruntime\n"
        "from onnxruntime.capi.onnxruntime_pybind11_state import Fail\n"
        f"print(type(onnxruntime.InferenceSession(sys.argv[1], providers={CPU}).engine).__name__)"
    )
    command = [sys.executable, "-m", "ferrule.onnxruntime", tmp_path / "script.py", path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout == "Engine\n", done.stderr
    with pytest.raises(ImportError, match="replace=True"):
        ours.install()


@pytest.mark.parametrize("is_described", [True, False])
def test_a_model_is_described_as_onnx_runtime_describes_it(layer, is_described):
    described = copy.deepcopy(layer)
    if is_described:
        described.domain, described.model_version, described.doc_string = "org.example", 7, "Modèle"
        described.producer_name, described.graph.doc_string = "a test", "One layer"
    own, peer = (
        each.InferenceSession(described.SerializeToString(), providers=CPU).get_modelmeta() for each in (ours, theirs)
    )
    assert vars(own) == {name: getattr(peer, name) for name in vars(own)}


def test_a_run_may_answer_through_a_callback(layer, weights):
    session, answers = ours.InferenceSession(layer.SerializeToString(), providers=CPU), queue.Queue()
    session.run_async(None, {"x": np.ones((1, 4), np.float32)}, lambda *given: answers.put(given), "first")
    [y], tag, failure = answers.get(timeout=60)
    assert (tag, failure) == ("first", "") and np.allclose(y, weights.sum(0).clip(0), atol=1e-6)
    session.run_async(None, {}, lambda *given: answers.put(given), "second")
    assert "missing" in answers.get(timeout=60)[2]
