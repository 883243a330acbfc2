"""What a call does with its arguments, and what becomes of it at exit and in a fork."""

import logging
import subprocess
import sys

import numpy as np
import onnx
import pytest

pytest.importorskip("ferrule._native", reason="the Python package is not built; `make test` builds it")

import ferrule  # noqa: E402


def build(model, **options):
    return ferrule.build(model, device="cpu", effort=0, **options)


def test_an_unused_input_keeps_its_place(model):
    built = build(model("(float[1] a, float[1] mask, float[1] b, float[1] last) => (float[1] y) { y = Sub(a, b) }"))
    for engine in (built, ferrule.load(built.to_bytes(), device="cpu"), build(built)):
        assert engine([5.0], [100.0], [1.0], [7.0]) == engine([5.0], None, [1.0]) == engine([5.0], b=[1.0]) == 4
        with pytest.raises(ferrule.InputError, match=r'(?s)"b" is missing.*None for "mask"'):
            engine([5.0], [100.0])
        with pytest.raises(ferrule.InputError, match="too many"):
            engine(*[[1.0]] * 5)
        with pytest.raises(ferrule.InputError, match="twice"):
            engine([5.0], a=[5.0], b=[1.0])


@pytest.mark.parametrize(("dtype", "value"), [("float16", np.float32(-1e5)), ("float", 1e39), ("bfloat16", 1e39)])
def test_floats_that_do_not_fit_are_refused(model, dtype, value):
    engine = build(model(f"({dtype}[N] x) => ({dtype}[N] y) {{ y = Identity(x) }}"))
    with pytest.raises(ferrule.InputError, match=r'"x" has values that do not fit'):
        engine(np.array([np.inf, value], type(value)))
    np.testing.assert_array_equal(engine([-np.inf, np.nan, 1e-300, 2]), [-np.inf, np.nan, 0, 2])


def test_random_weights_are_warned_of(tmp_path, caplog):
    (tmp_path / "net.prototxt").write_text(
        'input: "x" input_shape { dim: 1 dim: 2 }\n'
        'layer { name: "f" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 2 } }'
    )
    content = build(tmp_path / "net.prototxt", random_weights=True).to_bytes()
    caplog.clear()
    ferrule.load(content, device="cpu")
    assert [(record.levelno, "random" in record.message) for record in caplog.records] == [(logging.WARNING, True)]


def test_many_pytorch_outputs_are_tensors_of_their_own(model):
    torch = pytest.importorskip("torch")
    nodes = "\n".join(f"y{i} = Add(x, c{i})" for i in range(6))
    outputs = ", ".join(f"float[N] y{i}" for i in range(6))
    text = f"(float[N] x) => (float total, {outputs}) {{ total = ReduceSum<keepdims = 0>(x)\n{nodes} }}"
    engine = build(model(text, **{f"c{i}": np.float32([i]) for i in range(6)}))
    for size in (0, 3, 8):
        x = torch.arange(size, dtype=torch.float32)
        total, *sums = engine(x)
        sums[0].zero_()
        assert [y.tolist() for y in sums[1:]] == [(x + i).tolist() for i in range(1, 6)]
        assert total == x.sum() and total.untyped_storage().nbytes() == 4
    assert engine(torch.complex(x, x).conj().imag)[0] == -x.sum()
    for odd in (x.to_sparse(), x.to("meta"), x.to(torch.complex64)):
        with pytest.raises(ferrule.InputError):
            engine(odd)


BUSY = """
import io, logging, os, signal, sys, threading, time, numpy, ferrule
engine = ferrule.build("chain.onnx", device="cpu", threads=2, effort=0)
def run():
    for count in range(10**9):
        engine(numpy.zeros((1, 8 + count % 500), "f"))
def build():
    while True:
        ferrule.build("chain.onnx", shapes=(2, 9), device="auto")
def fail():
    while True:
        try:
            engine([[0.0]], "one too many")
        except ferrule.Error:
            engine([[0.0]])
# A buffered file has a lock of Python's own, which a child may inherit held.
logging.basicConfig(stream=io.TextIOWrapper(io.FileIO(os.devnull, "w")), level=logging.INFO)
for work in (run, run, build, fail):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.2)
"""
FORKS = """
for _ in range(5):
    if os.fork() == 0:
        signal.alarm(60)
        sys.exit(int(engine(numpy.zeros((1, 4), "f"))[0, 0] != 0.25))
    assert os.wait()[1] == 0
    time.sleep(0.02)
"""


@pytest.mark.parametrize("script", [BUSY] * 3 + [BUSY + FORKS], ids=["exit", "again", "once more", "fork"])
def test_threads_are_still_at_work(model, environment, tmp_path, script):
    chain = "\n".join(f"x{i + 1} = Softmax(x{i})" for i in range(100))
    onnx.save(model(f"(float[B, N] x0) => (float[B, N] x100) {{ {chain} }}"), tmp_path / "chain.onnx")
    command = [sys.executable, "-W", "ignore", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_profile_and_a_comparison_name_the_steps(layer, weights):
    engine, x = build(layer), np.ones((2, 4))
    (time,) = engine.profile(x)
    assert time.step.shapes == ((2, 3),) and "y" in time.step.name and time.milliseconds >= 0
    y = np.maximum(x @ weights, 0).astype(np.float32)
    for result in (ferrule.compare(engine, {"x": x}, model=layer), ferrule.compare(engine, x, expected=y)):
        assert result and result.first_fault is None and result.steps[0].step == time.step
    wrong = ferrule.compare(engine, x, expected={"y": 2 * y})
    assert not wrong and wrong.outputs["y"] == pytest.approx(0.5) and wrong.advice


def test_outputs_may_touch_other_tensors_and_not_overlap_them(model):
    engine = build(model("(float[4] a, float[4] b) => (float[4] y, float[4] z) { y = Add(a, b)\n z = Sub(a, b) }"))
    memory = np.ones(20, np.float32)

    def run(*starts):
        a, b, y, z = (memory[start : start + 4] for start in starts)
        return engine.run({"a": a, "b": b}, {"y": y, "z": z})

    assert run(4, 5, 0, 9)["y"].tolist() == [2] * 4
    for starts, words in [
        ((4, 5, 0, 8), '"z" overlaps a float32'),
        ((4, 4, 1, 12), '"y" overlaps a float32'),
        ((0, 0, 11, 8), '"z" overlaps output "y"'),
    ]:
        with pytest.raises(ferrule.InputError, match=words):
            run(*starts)


def test_large_weights_outlast_their_model_file(model, tmp_path):
    weights = {f"w{i}": np.random.default_rng(i).standard_normal((1024, 1024), np.float32) / 32 for i in range(5)}
    layers = "\n".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(5))
    path = tmp_path / "large.onnx"
    path.write_bytes(model(f"(float[N, 1024] x0) => (float[N, 1024] x5) {{ {layers} }}", **weights).SerializeToString())
    engine = ferrule.build(path, device="cpu", effort=0)
    path.write_bytes(b"overwritten")
    x = np.ones((40, 1024), np.float32)
    wanted = np.linalg.multi_dot([x, *weights.values()])
    for one in (engine, ferrule.load(engine.to_bytes(), device="cpu")):
        np.testing.assert_allclose(one(x), wanted, atol=1e-4)
