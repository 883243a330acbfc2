import copy
import functools
import gc
import logging
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

pytest.importorskip("ferrule._native", reason="the Python package is not built; `make test` builds it")

import ferrule  # noqa: E402
import ferrule.backend  # noqa: E402

X = np.random.default_rng(1).standard_normal((5, 4), np.float32)


def build(model, **options):
    return ferrule.build(model, **{"device": "cpu", "effort": 0} | options)


@pytest.fixture(scope="module")
def engine(layer):
    return build(layer, metadata={"by": "a test"})


@pytest.fixture(scope="module")
def check(weights):
    return lambda y, x=X: np.testing.assert_allclose(y, np.maximum(np.asarray(x) @ weights, 0), atol=1e-5)


def test_every_kind_of_source_gives_the_same_engine(engine, layer, check, tmp_path):
    onnx.save(layer, tmp_path / "layer.onnx")
    engine.save(tmp_path / "layer.engine")
    for source in [tmp_path / "layer.onnx", layer.SerializeToString(), str(tmp_path / "layer.engine"), engine]:
        check(build(source)(X))
    for same in [
        ferrule.load(tmp_path / "layer.engine", device="cpu"),
        ferrule.load(bytearray(engine.to_bytes()), device="cpu"),
        pickle.loads(pickle.dumps(engine)),
        copy.deepcopy(engine),
    ]:
        assert np.array_equal(same.run({"x": X})["y"], engine(x=X))
        assert same.info == engine.info
    assert engine.inputs == (("x", "float32", (-1, 4)),)
    assert engine.outputs_for((7, 4)) == (("y", "float32", (7, 3)),)
    assert (engine.info.metadata, engine.info.shapes) == ({"by": "a test"}, {"x": (1, 4)})
    assert build(layer, outputs=["product", "y"])(X)[0].min() < 0


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-2, ::-1],
        np.broadcast_to(X[0], (3, 4)),
        X[:0],
        X.astype(">f4"),
        X.astype(np.float64),
        X.tolist(),
        memoryview(X),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(5, 4),
        np.rec.fromarrays([X, np.zeros((5, 4), np.uint8)])["f0"],
    ],
    ids="fortran reversed broadcast empty big-endian float64 list buffer unaligned record".split(),
)
def test_takes_arrays_as_people_have_them(engine, check, x):
    check(engine(x), x)


@pytest.mark.parametrize("dtype", "bool uint8 int8 int16 uint32 int64 uint64 float16 float64".split())
def test_keeps_each_element_type(model, dtype):
    name = {"float64": "double"}.get(dtype, dtype)
    x = np.array([[0, 1, 100]]).astype(dtype)
    y, scalar = build(
        model(f"({name}[1, 3] x, {name} s) => ({name}[3, 1] y, {name} t) {{ y = Transpose(x)\n t = Identity(s) }}")
    )(x, x[0, 1])
    assert (y.dtype, y.tolist(), scalar.shape, scalar) == (dtype, x.T.tolist(), (), 1)


def test_writes_into_the_callers_arrays(engine, check):
    wide = np.zeros((5, 6), np.float32)
    engine.run({"x": X}, {"y": wide[:, ::2]})
    check(wide[:, ::2])
    assert not wide[:, 1::2].any()
    wide.flags.writeable = False
    with pytest.raises(ferrule.InputError, match="writable"):
        engine.run({"x": X}, {"y": wide[:, :3]})


def test_results_outlive_their_engine_and_later_runs(layer, check):
    engine = build(layer)
    first = engine(X)
    engine(-X)
    del engine
    gc.collect()
    check(first)


def test_errors_are_typed_and_hold_the_diagnosis(engine, layer, model):
    unknown = model("(float[1] x) => (float[1] y) { y = example.Mystery(x) }")
    narrow = build(model("(uint8[1] x) => (uint8[1] y) { y = Identity(x) }"))
    pair = build(model("(float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }"))
    for call, kind, words in [
        (lambda: engine(X[:, :3]), ferrule.InputError, r"\[5, 3\]"),
        (lambda: engine(X.astype(np.uint8)), ferrule.InputError, "float32, not uint8"),
        (lambda: engine("text"), ferrule.InputError, "not an array"),
        (lambda: engine([[1], [2, 3]]), ferrule.InputError, "not an array"),
        (lambda: engine(X.astype(np.complex64)), ferrule.InputError, "not an array"),
        (lambda: engine(X, X), ferrule.InputError, "too many"),
        (lambda: engine(), ferrule.InputError, "missing"),
        (lambda: engine.run({"X": X}), ferrule.InputError, 'did you mean "x"'),
        (lambda: narrow([-1]), ferrule.InputError, "do not fit"),
        (lambda: pair(X[0], X[0, :2]), ferrule.InputError, "Add"),
        (lambda: build(layer, precision="int3"), ferrule.InputError, "fp16"),
        (lambda: build(layer, shapes=(1.5, 4)), ferrule.InputError, "not a shape"),
        (lambda: build(7), ferrule.InputError, "neither a path"),
        (lambda: build("absent.onnx"), ferrule.FileError, "absent.onnx"),
        (lambda: ferrule.load(engine.to_bytes()[:99]), ferrule.FileError, "truncated"),
        (lambda: build(unknown), ferrule.ModelError, "Mystery"),
        (lambda: build(layer, memory_limit=1), ferrule.ResourceError, "limit"),
        (lambda: build(layer, device="cuda:4000"), ferrule.DeviceError, "no_device"),
    ]:
        with pytest.raises(kind, match=words) as caught:
            call()
        again = pickle.loads(pickle.dumps(caught.value))
        assert again.hint and (type(again), str(again)) == (kind, str(caught.value))


def test_an_engine_is_not_saved_over_a_model(engine, layer, tmp_path):
    (path := tmp_path / "net").write_bytes(layer.SerializeToString())
    with pytest.raises(ferrule.InputError, match="would replace .* a model"):
        engine.save(path)
    assert path.read_bytes() == layer.SerializeToString()
    path.write_bytes(engine.to_bytes()[:99])
    engine.save(path)
    assert path.read_bytes() == engine.to_bytes()


def test_logs_a_conversion_once(layer, caplog):
    engine = build(layer)
    with caplog.at_level(logging.INFO, "ferrule"):
        engine(X.tolist())
        engine(X.tolist())
    assert caplog.messages == ['input "x" is converted from float64 to float32']


def test_threads_share_an_engine(engine, check):
    def work(seed):
        x = np.random.default_rng(seed).standard_normal((seed % 9 + 1, 4), np.float32)
        check(engine(x), x)
        check(engine.run({"x": x}, {"y": np.empty((len(x), 3), np.float32)})["y"], x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(300)))


def test_other_threads_go_on_while_it_runs(model):
    engine = build(model("(float[N] x) => (float[N] y) { y = Sin(x) }"), threads=1)
    x = np.ones(1 << 22, np.float32)
    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(0.0002):
            ticks.append(None)

    # With no forced switches, the other thread runs only while this one has given up the lock.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    thread = threading.Thread(target=tick)
    thread.start()
    before, deadline = len(ticks), time.monotonic() + 5
    while len(ticks) == before and time.monotonic() < deadline:
        engine(x)
    during = len(ticks)
    sys.setswitchinterval(interval)
    done.set()
    thread.join()
    assert during > before


def test_a_signal_stops_a_build(model, monkeypatch):
    chain = "\n".join(f"x{i + 1} = Softmax(x{i})" for i in range(5000))
    slow = model(f"(float[1, 4] x0) => (float[1, 4] x5000) {{ {chain} }}")
    build, built = ferrule._native.build, []

    def interrupted(network, **options):
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        # `extend` stores the result before Python looks for signals, so only the build itself can leave it empty.
        built.extend(map(functools.partial(build, **options), [network]))

    monkeypatch.setattr(ferrule._native, "build", interrupted)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        ferrule.build(slow, device="cpu", threads=1, effort=0)
    signal.signal(signal.SIGALRM, previous)
    assert not built


def test_a_forked_child_runs_and_exit_is_clean(engine, environment, tmp_path):
    engine.save(tmp_path / "layer.engine")
    script = """if True:
        import os, numpy, ferrule
        engine = ferrule.load("layer.engine", device="cpu", threads=2)
        x = numpy.ones((20000, 4), "f")
        y = engine(x)
        if os.fork() == 0:
            raise SystemExit(0 if (engine(x) == y).all() else 3)
        raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))"""
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", script], cwd=tmp_path, env=environment, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_pytorch_tensors_give_pytorch_tensors(engine, model, check):
    torch = pytest.importorskip("torch")
    y = engine(torch.from_numpy(X.T.copy()).T.requires_grad_())
    assert isinstance(y, torch.Tensor)
    check(y)
    negate = build(model("(bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"))
    assert torch.equal(negate(torch.ones(2, dtype=torch.bfloat16)), -torch.ones(2, dtype=torch.bfloat16))


def test_pytorch_tensors_stay_on_the_gpu(layer, check):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    engine = build(layer, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for x in [torch.from_numpy(X).cuda(), torch.from_numpy(X.T.copy()).cuda().T]:
            y = engine(x * 2) / 2
            assert y.is_cuda
            check(y.cpu())
    engine.synchronise()


def test_cupy_arrays_stay_on_the_gpu(layer, check):
    cupy = pytest.importorskip("cupy")
    engine = build(layer, device="cuda")
    with cupy.cuda.Stream(non_blocking=True):
        for x in [cupy.asarray(X), cupy.asarray(X.T.copy()).T]:
            y = engine(x * 2) / 2
            assert isinstance(y, cupy.ndarray)
            check(y.get())
            engine.run({"x": x}, {"y": y})
            check(y.get())
    engine.synchronise()


def test_the_onnx_back_end(layer, model, check):
    assert ferrule.backend.supports_device("CPU") and not ferrule.backend.supports_device("TPU")
    check(ferrule.backend.prepare(layer).run([X])["y"])
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert np.array_equal(ferrule.backend.run_node(node, [X, np.float32(0)])[0], np.minimum(X, 0))
    x = np.array([1, 2]).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    (y,) = ferrule.backend.run_model(model("(bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"), [x])
    assert y.dtype == x.dtype and np.array_equal(y, -x)


def test_branches_and_loops_survive_the_file(model):
    text = """(float[N] x, float limit) => (float[N] y, float[T, N] steps) {
        go = Constant<value = bool {1}>()
        y, steps = Loop("", go, x) <body = body (int64 i, bool c, float[N] v) => (bool more, float[N] w, float[N] s) {
            w = Add(v, v)
            s = Identity(w)
            most = ReduceMax<keepdims = 0>(w)
            more = Less(most, limit)
        }>
    }"""
    engine = ferrule.load(build(model(text)).to_bytes(), device="cpu")
    for limit, trips in [(5.0, 2), (100.0, 6)]:
        y, steps = engine([1.0, 2.0], limit)
        assert y.tolist() == [2**trips, 2 * 2**trips] and steps.shape == (trips, 2)


def test_the_detector_gives_boxes_in_the_images_pixels(model):
    rows = np.float32([[[[0, 2, 0.9, 0.1, 0.2, 0.5, 0.9], [0, 1, 0.4, 0, 0, 1, 1]]]])
    text = """(float[1, 3, 8, 8] image) => (float[1, 1, 2, 7] found) {
        brightest = ReduceMax(image)
        found = Mul(rows, brightest)
    }"""
    detector = ferrule.Detector(build(model(text, rows=rows)), threshold=0.5, mean=[0, 0, 0], scale="1/255")
    for image in [np.full((50, 200, 3), 255, np.uint8)[..., ::-1], np.full((50, 200), 255, np.uint8)]:
        (found,) = detector(image)
        assert found[:5] == pytest.approx((20, 10, 100, 45, 0.9), abs=1e-3)
        assert (found.class_id, found.label, detector.head) == (2, "class 2", "SSD")
    with pytest.raises(ferrule.InputError, match="uint8"):
        detector(np.zeros((8, 8, 3), np.float32))
