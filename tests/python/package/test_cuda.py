"""Streams, CUDA graphs and other libraries' arrays on a real GPU. test_stand_in_gpu.py has what CI can check of them.

A stream is kept busy before it writes an input or runs the engine, so that a missing wait gives a wrong answer.
"""

import gc
import subprocess
import sys
import threading

import numpy as np
import pytest

pytest.importorskip("ferrule._native", reason="the Python package is not built; `make test` builds it")
torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("there is no GPU", allow_module_level=True)

import ferrule  # noqa: E402

WIDTH = 256
PER_THREAD = 2
FIRST, SECOND = np.random.default_rng(0).standard_normal((2, WIDTH, WIDTH), np.float32) / 16
CHAIN = f"""(float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{
    inner = MatMul(x, first)
    hidden = Relu(inner)
    y = MatMul(hidden, second)
}}"""


def build(network):
    return ferrule.build(network, device="cuda", precision="fp32", effort=0)


@pytest.fixture
def engine(model):
    """Two steps, so it has an arena and weights."""
    return build(model(CHAIN, first=FIRST, second=SECOND))


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(autouse=True)
def idle_gpu():
    yield
    torch.cuda.synchronize()


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, WIDTH), np.float32)


def check(y, x):
    y = y.cpu().numpy() if isinstance(y, torch.Tensor) else y
    np.testing.assert_allclose(y, np.maximum(x @ FIRST, 0) @ SECOND, atol=1e-3)


def dawdle(stream):
    """About 50 ms of work."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)


def written_late(x, stream):
    """A tensor of zeros, which `stream` fills with `x` after a while."""
    source = torch.from_numpy(x).cuda()
    target = torch.zeros_like(source)
    target.copy_(source).zero_()
    source.record_stream(stream)
    torch.cuda.synchronize()
    dawdle(stream)
    with torch.cuda.stream(stream):
        target.copy_(source)
    return target


def warm(engine, x):
    """Compiling and allocating wait for the whole GPU, which would hide a missing wait."""
    engine(x)
    for _ in range(2):
        engine(torch.from_numpy(x).cuda())
    torch.cuda.synchronize()


class OnlyDLPack:
    """An array of a library that Ferrule does not know, whose work is on `stream`."""

    def __init__(self, tensor, stream):
        self.tensor, self.stream = tensor, stream

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **options):
        with torch.cuda.stream(self.stream):
            return self.tensor.__dlpack__(**options)


class OnlyCudaInterface:
    def __init__(self, tensor, stream):
        self.tensor = tensor
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | {"version": 3, "stream": stream.cuda_stream}


def capture(engine, x):
    static = torch.zeros(x.shape, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = engine(static)
    static.copy_(torch.from_numpy(x))
    return graph, static, y


def test_a_captured_graph_survives_larger_runs_and_the_engine(model):
    engine, x = build(model(CHAIN, first=FIRST, second=SECOND)), rows(8)
    warm(engine, x)
    graph, static, y = capture(engine, x)
    for count in [4096, *range(9, 150)]:
        engine(torch.ones(count, WIDTH, device="cuda"))
    graph.replay()
    check(y, x)
    del engine
    gc.collect()
    # Whatever was freed is likely to be taken by these.
    others = [build(model(CHAIN, first=-FIRST, second=FIRST)) for _ in range(2)]
    for other in others:
        other(rows(8))
    static.copy_(torch.from_numpy(rows(8, 1)))
    graph.replay()
    check(y, rows(8, 1))


def test_a_capture_needs_no_earlier_run(engine):
    graph, _static, y = capture(engine, rows(5))
    graph.replay()
    check(y, rows(5))


def test_a_replay_and_a_run_on_another_stream_do_not_share_memory(engine):
    x, other = rows(2048), torch.from_numpy(rows(2048, 1)).cuda()
    warm(engine, x)
    graph, _static, y = capture(engine, x)
    streams = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    for _ in range(10):
        for stream in streams:
            dawdle(stream)
        with torch.cuda.stream(streams[0]):
            graph.replay()
        with torch.cuda.stream(streams[1]):
            z = engine(other)
        torch.cuda.synchronize()
        check(y, x)
        check(z, rows(2048, 1))


def test_a_destroyed_graph_gives_its_memory_back(engine):
    x = rows(1 << 16)  # an arena of 64 MiB
    warm(engine, x)
    free = []
    for _ in range(12):
        graph, static, y = capture(engine, x)
        graph.replay()
        torch.cuda.synchronize()
        del graph, static, y
        gc.collect()
        torch.cuda.empty_cache()
        engine(x)
        free.append(torch.cuda.mem_get_info()[0])
    assert free[1] - free[-1] < 256 << 20, free


def test_a_capture_refuses_pageable_inputs_and_stays_whole(engine):
    x, y = rows(4), torch.zeros(4, WIDTH, device="cuda")
    pinned = torch.zeros(4, WIDTH).pin_memory()
    warm(engine, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(ferrule.InputError, match="pinned"):
            engine.run({"x": x}, {"y": y})
        engine.run({"x": pinned}, {"y": y})
    pinned.copy_(torch.from_numpy(x))
    graph.replay()
    check(y, x)


def test_a_run_follows_pytorchs_current_stream(engine):
    x, stream = rows(16), torch.cuda.Stream()
    warm(engine, x)
    with torch.cuda.stream(stream):
        engine(torch.zeros(16, WIDTH, device="cuda"))
    late = written_late(x, stream)
    with torch.cuda.stream(stream):
        check(engine(late), x)
        check(engine(late.T.contiguous().T), x)


def test_a_given_stream_is_ordered_against_pytorchs(engine):
    x, theirs, ours = rows(16), torch.cuda.Stream(), torch.cuda.Stream()
    warm(engine, x)
    for slow_input in (True, True, False):
        late = written_late(x, theirs)
        if not slow_input:
            torch.cuda.synchronize()
            late.neg_()
            torch.cuda.synchronize()
            dawdle(ours)
        with torch.cuda.stream(theirs):
            check(engine.run({"x": late}, stream=ours.cuda_stream)["y"], x if slow_input else -x)


@pytest.mark.parametrize("wrap", [OnlyDLPack, OnlyCudaInterface])
def test_another_librarys_input_is_waited_for(engine, wrap):
    x, theirs, ours = rows(16), torch.cuda.Stream(), torch.cuda.Stream()
    warm(engine, x)
    check(engine(wrap(written_late(x, theirs), theirs)), x)
    y = torch.zeros(16, WIDTH, device="cuda")
    engine.run({"x": wrap(written_late(x, theirs), theirs)}, {"y": y}, stream=ours.cuda_stream)
    engine.synchronise()
    check(y, x)


@pytest.mark.parametrize("take", [torch.from_dlpack, lambda y: torch.as_tensor(y, device="cuda")])
def test_a_consumers_stream_waits_for_a_result(engine, take):
    ours, theirs = torch.cuda.Stream(), torch.cuda.Stream()
    warm(engine, rows(16))
    kept = []
    for seed in range(3):
        x = rows(16, seed)
        source = OnlyDLPack(written_late(x, ours), ours)
        result = engine.run({"x": source}, stream=ours.cuda_stream)["y"]
        assert isinstance(result, ferrule.DeviceArray)
        with torch.cuda.stream(theirs):
            kept.append(take(result))
            check(kept[-1], x)


def test_an_input_is_kept_until_the_gpu_has_read_it(engine):
    ours, theirs = torch.cuda.Stream(), torch.cuda.Stream()
    warm(engine, rows(16))
    outputs = [torch.zeros(16, WIDTH, device="cuda") for _ in range(3)]
    with torch.cuda.stream(theirs):
        sources = [torch.from_numpy(rows(16, seed)).cuda() for seed in range(3)]
        spare = [torch.zeros(16, WIDTH, device="cuda") for _ in range(8)]
        del spare
    torch.cuda.synchronize()
    dawdle(ours)
    for y in outputs:
        engine.run({"x": OnlyDLPack(sources.pop(0), theirs)}, {"y": OnlyDLPack(y, ours)}, stream=ours.cuda_stream)
    with torch.cuda.stream(theirs):
        clutter = [torch.zeros(16, WIDTH, device="cuda") for _ in range(11)]
    torch.cuda.synchronize()
    for seed, y in enumerate(outputs):
        check(y, rows(16, seed))
    del clutter


def test_a_pinned_input_may_be_changed_once_the_call_returns(engine):
    x, y = rows(16), torch.zeros(16, WIDTH, device="cuda")
    pinned = torch.from_numpy(x).pin_memory()
    engine.run({"x": pinned}, {"y": y})
    dawdle(torch.cuda.current_stream())
    engine.run({"x": pinned}, {"y": y})
    pinned.zero_()
    check(y, x)


def test_threads_on_their_own_default_streams_share_an_engine(engine):
    inputs = [rows(8192, seed) for seed in range(4)]  # large enough to be copied by several threads
    outputs = [[np.zeros_like(x) for _ in range(3)] for x in inputs]
    on_gpu = [(torch.from_numpy(x).cuda(), torch.zeros(x.shape, device="cuda")) for x in inputs]
    warm(engine, inputs[0])

    def work(number):
        for y in outputs[number]:
            engine.run({"x": on_gpu[number][0]}, {"y": on_gpu[number][1]}, stream=PER_THREAD)
            engine.run({"x": inputs[number]}, {"y": y}, stream=PER_THREAD)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    engine.synchronise()
    for x, ys, (_, z) in zip(inputs, outputs, on_gpu):
        for y in [*ys, z]:
            check(y, x)


def test_cupy_on_its_current_stream(engine, cupy):
    x, stream = rows(16), torch.cuda.Stream()
    warm(engine, x)
    late = cupy.from_dlpack(torch.zeros(16, WIDTH, device="cuda"))
    source = cupy.asarray(x)
    with cupy.cuda.ExternalStream(stream.cuda_stream):
        engine(late)
        late[...] = source * 0
        torch.cuda.synchronize()
        dawdle(stream)
        late[...] = source
        y = engine(late)
        assert isinstance(y, cupy.ndarray)
        check(y.get(), x)
        check(engine(cupy.asfortranarray(late)).get(), x)
        check(cupy.from_dlpack(engine.run({"x": x}, stream=0)["y"]).get(), x)


def test_cupy_output_of_a_pytorch_input(engine, cupy):
    x, theirs = rows(16), torch.cuda.Stream()
    warm(engine, x)
    y = cupy.zeros((16, WIDTH), np.float32)
    late = written_late(x, theirs)
    with torch.cuda.stream(theirs), cupy.cuda.Stream(non_blocking=True):
        engine.run({"x": late}, {"y": y})
        check(y.get(), x)


def caches(model, count):
    inputs = ", ".join(f"float[2, N, 8] past{i}" for i in range(count))
    outputs = ", ".join(f"float[2, M, 8] present{i}" for i in range(count))
    nodes = "\n".join(f"present{i} = Concat<axis = 1>(past{i}, token)" for i in range(count))
    return build(
        model(f"(float[2, 1, 8] token, {inputs}) => (float[2, 1, 8] y, {outputs}) {{ y = Neg(token)\n{nodes} }}")
    )


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_decoders_caches_go_round(model, library):
    module = pytest.importorskip(library)
    to_gpu = (lambda x: torch.from_numpy(x).cuda()) if library == "torch" else module.asarray
    engine, random = caches(model, 24), np.random.default_rng(0)
    expected = list(random.standard_normal((24, 2, 1, 8), np.float32))
    state = list(map(to_gpu, expected))
    for _ in range(6):
        token = random.standard_normal((2, 1, 8), np.float32)
        y, *state = engine(to_gpu(token), *state)
        expected = [np.concatenate([past, token], 1) for past in expected]
    assert y.tolist() == (-token).tolist()
    assert [present.tolist() for present in state] == [present.tolist() for present in expected]


def test_a_count_that_depends_on_data_gives_pytorch_tensors(model):
    engine = build(model("(float[N] x) => (int64[1, M] y) { y = NonZero(x) }"))
    for x in ([0.0, 1, 0, 2], [0.0, 0, 0, 0]):
        y = engine(torch.tensor(x, device="cuda"))
        assert y.is_cuda and y.tolist() == [np.flatnonzero(x).tolist()]


def test_a_tensor_on_another_gpu_is_refused(engine):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is one GPU")
    with pytest.raises(ferrule.InputError, match="cuda:1"):
        engine(torch.zeros(2, WIDTH, device="cuda:1"))
    elsewhere = OnlyCudaInterface(torch.zeros(2, WIDTH, device="cuda:1"), torch.cuda.Stream())
    with pytest.raises(ferrule.InputError, match="cuda:1"):
        engine(elsewhere)


def run_script(script, engine, environment, folder):
    engine.save(folder / "chain.engine")
    command = [sys.executable, "-W", "ignore", "-c", script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_a_context_that_is_current_but_not_initialised(engine, environment, tmp_path):
    script = f"""if True:
        import ctypes, numpy, ferrule
        cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert cuda.cuCtxSetCurrent(context) == cuda.cuDevicePrimaryCtxReset_v2(0) == 0
        x = numpy.ones((2, {WIDTH}), "f")
        on_gpu, on_cpu = (ferrule.load("chain.engine", device=device)(x) for device in ("cuda", "cpu"))
        numpy.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)"""
    run_script(script, engine, environment, tmp_path)


def test_exit_with_daemon_threads_on_the_gpu(engine, environment, tmp_path):
    script = f"""if True:
        import threading, time, numpy, ferrule
        engine = ferrule.load("chain.engine", device="cuda")
        def spin():
            for count in range(10**9):
                engine(numpy.ones((1 + count % 300, {WIDTH}), "f"))
        engine(numpy.ones((1, {WIDTH}), "f"))
        for _ in range(4):
            threading.Thread(target=spin, daemon=True).start()
        time.sleep(0.5)"""
    run_script(script, engine, environment, tmp_path)


def test_onnx_runtimes_interface_binds_gpu_memory(model):
    import ferrule.onnxruntime as ort

    providers = [("CUDAExecutionProvider", {"use_tf32": 0})]
    session = ort.InferenceSession(model(CHAIN, first=FIRST, second=SECOND).SerializeToString(), providers=providers)
    assert session.get_providers()[0] == ort.get_available_providers()[0] == "CUDAExecutionProvider"
    x, y, binding = rows(4), torch.zeros(4, WIDTH, device="cuda"), session.io_binding()
    check(session.run(None, {"x": x})[0], x)
    late = written_late(x, torch.cuda.Stream())
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, late.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    check(y, x)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(-x, "cuda", 0))
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == "cuda"
    check(binding.copy_outputs_to_cpu()[0], -x)
