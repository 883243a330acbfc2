"""Requests whose sizes, counts, trips and addresses change, against ONNX Runtime."""

import ferrule
import numpy as np
import onnxruntime
import pytest


def normal(*shape, scale=1.0):
    return (scale * np.random.default_rng(shape).standard_normal(shape)).astype(np.float32)


@pytest.fixture(params=["cpu", "cuda"])
def check(request):
    """`check(model, requests)` runs each request twice on one engine, and gives that."""

    def run(network, requests, **options):
        try:
            engine = ferrule.build(network, device=request.param, **options)
        except ferrule.Error as error:
            if error.code != "no_device":
                raise
            pytest.skip("there is no GPU")
        is_half = request.param == "cuda" and options.get("precision") == "fp16"
        session = onnxruntime.InferenceSession(network.SerializeToString())
        for feed in requests:
            for _ in range(2):
                for got, wanted in zip(engine.run(feed).values(), session.run(None, feed), strict=True):
                    assert got.shape == wanted.shape
                    error = np.linalg.norm(got.astype(float) - wanted)
                    assert error <= (1e-2 if is_half else 1e-4) * np.linalg.norm(wanted.astype(float))
        return engine

    return run


@pytest.mark.parametrize("effort", [0, 1])
def test_images_of_many_sizes(model, check, effort):
    network = model(
        """(float[N, 3, H, W] x) => (float[N, 64, h, w] y, float[N, 64, 1, 1] mean) {
        stem = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w0)
        a = Relu(stem)
        wide = Conv<pads=[1, 1, 1, 1]>(a, w1)
        b = Relu(wide)
        small = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(b)
        c = Conv(small, w2)
        d = Conv(c, w3)
        sum = Add(d, small)
        y = Relu(sum)
        mean = GlobalAveragePool(y) }""",
        w0=normal(32, 3, 3, 3, scale=0.2),
        w1=normal(64, 32, 3, 3, scale=0.06),
        w2=normal(64, 64, 1, 1, scale=0.12),
        w3=normal(64, 64, 1, 1, scale=0.12)[::-1].copy(),
    )
    sizes = [(1, 64, 64), (1, 37, 53), (3, 40, 36), (1, 3, 3), (1, 301, 257), (17, 64, 66), (2, 128, 5), (1, 64, 64)]
    requests = [{"x": normal(n, 3, h, w)} for n, h, w in sizes]
    check(network, requests, shapes=(1, 3, 64, 64), precision="fp16", effort=effort)


def test_a_cache_that_grows_by_a_token(model, check):
    layers = "".join(f"h{i + 1} = MatMul(h{i}, w)\n" for i in range(8))
    network = model(
        f"""(float[1, 4, 1, 64] h0, float[1, 4, S, 64] past) => (float[1, 4, 1, 64] y, float[1, 4, T, 64] present) {{
        {layers}
        present = Concat<axis=2>(past, h8)
        keys = Transpose<perm=[0, 1, 3, 2]>(present)
        scores = MatMul(h8, keys)
        scaled = Div(scores, eight)
        weights = Softmax(scaled)
        y = MatMul(weights, present) }}""",
        w=normal(64, 64, scale=0.125),
        eight=np.array(8, np.float32),
    )
    requests = [{"h0": normal(1, 4, 1, 64), "past": normal(1, 4, seen, 64)} for seen in [*range(70), 1000, 5]]
    check(network, requests, shapes={"past": (1, 4, 20, 64)}, precision="fp16")


def test_a_loop_that_ends_on_a_condition_runs_a_planned_body(model, check):
    network = model(
        """(float[N, 48] start, float limit) => (float[N, 48] last, float[K, N, 48] all) {
        last, all = Loop(most, yes, start) <body = trip(int64 i, bool go, float[N, 48] h) =>
                                                    (bool on, float[N, 48] next, float[N, 48] row) {
            mixed = MatMul(h, w)
            next = Tanh(mixed)
            row = Neg(next)
            count = Cast<to=1>(i)
            on = Less(count, limit) }> }""",
        w=normal(48, 48, scale=0.15),
        most=np.array(50),
        yes=np.array(True),
    )
    requests = [
        {"start": normal(n, 48), "limit": np.array(k, np.float32)} for n, k in [(2, 3), (5, 0), (1, 99), (7, 9)]
    ]
    check(network, requests)


def test_a_loop_over_an_open_axis(model, check):
    network = model(
        """(float[T, 40] x) => (float[40] last) {
        shape = Shape(x)
        trips = Gather(shape, zero)
        last = Loop(trips, yes, first) <body = trip(int64 i, bool go, float[40] h) => (bool on, float[40] next) {
            on = Identity(go)
            row = Gather(x, i)
            mixed = MatMul(h, w)
            sum = Add(mixed, row)
            next = Tanh(sum) }> }""",
        w=normal(40, 40, scale=0.1),
        first=normal(40),
        zero=np.array(0),
        yes=np.array(True),
    )
    check(network, [{"x": normal(length, 40)} for length in (9, 1, 40, 0, 300, 2)])


def test_a_branch_on_data(model, check):
    network = model(
        """(float[N, 48] x, bool choice) => (float[N, 48] y) {
        y = If(choice) <then_branch = a() => (float[N, 48] mixed) { mixed = MatMul(x, w) },
                        else_branch = b() => (float[N, 48] same) { same = Relu(x) }>
        }""",
        w=normal(48, 48),
    )
    check(network, [{"x": normal(n, 48), "choice": np.array(n % 2 == 0)} for n in (2, 3, 8, 1, 30)])


def test_counts_of_boxes(model, check):
    network = model(
        """(float[N, 4] boxes, float[N] scores) => (float[K, 4] kept) {
        good = Greater(scores, zero)
        where = NonZero(good)
        rows = Squeeze(where, front)
        some = Gather(boxes, rows)
        their = Gather(scores, rows)
        batch = Unsqueeze(some, front)
        classes = Unsqueeze(their, both)
        chosen = NonMaxSuppression(batch, classes, most, half)
        indices = Gather<axis=1>(chosen, two)
        kept = Gather(some, indices) }""",
        zero=np.array(0, np.float32),
        half=np.array([0.5], np.float32),
        front=np.array([0]),
        both=np.array([0, 1]),
        most=np.array([1000000]),
        two=np.array(2),
    )
    counts = (40, 41, 7, 300, 2, 1, 1500, 40)
    check(network, [{"boxes": normal(n, 4, scale=20), "scores": normal(n)} for n in counts])


def test_scatters_of_a_count_that_may_be_zero(model, check):
    network = model(
        """(float[6, 4] x, float[6] keep) => (float[6, 4] y) {
        found = NonZero(keep)
        places = Transpose(found)
        rows = GatherND(x, places)
        turned = Neg(rows)
        doubled = Add(x, x)
        y = ScatterND(doubled, places, turned) }"""
    )
    keeps = [[1, 0, 1, 1, 0, 0], [0] * 6, [0, 0, 0, 0, 1, 0], [1] * 6]
    check(network, [{"x": normal(6, 4), "keep": np.float32(keep)} for keep in keeps])
