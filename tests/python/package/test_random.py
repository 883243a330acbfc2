"""Random operators: their distributions, and that every run, trip and node draws afresh."""

import os

import ferrule as package
import numpy as np
import pytest

X = np.zeros(40_000, np.float32)


def build(made, **options):
    return package.build(made, effort=0, **options)


def distinct(rows):
    return len({row.tobytes() for row in rows})


@pytest.fixture(scope="module")
def noisy(model):
    return model("(float[N] x) => (y) { noise = RandomNormalLike(x) y = Add(x, noise) }")


def test_every_run_draws_afresh_and_the_state_is_hidden(noisy):
    engine = build(noisy)
    assert len(engine.inputs) == 1
    assert distinct([engine(X[:8]) for _ in range(5)] + [build(noisy)(X[:8])]) == 6


def test_a_seed_repeats_the_runs_on_any_number_of_threads_and_from_a_file(noisy):
    engine = build(noisy, seed=7, threads=1)
    first = [engine(X), engine(X)]
    again = package.load(engine.to_bytes(), seed=7, threads=3)
    np.testing.assert_array_equal([again(X), again(X)], first)
    assert distinct([*first, build(noisy, seed=8)(X), package.load(engine.to_bytes())(X)]) == 4


def test_an_element_is_the_same_at_every_size(noisy):
    engines = [build(noisy, seed=2), build(noisy, seed=2)]
    for size in (5, 1000, 33, 1, 4097):
        np.testing.assert_array_equal(engines[0](X[:size]), engines[1](X)[:size])


def test_a_seed_in_the_model_repeats_the_runs(model):
    made = model("(float[N] x) => (y) { y = RandomUniformLike<seed=3.0>(x) }")
    runs = [[engine(X[:8]), engine(X[:8])] for engine in (build(made), build(made))]
    np.testing.assert_array_equal(*runs)
    assert distinct(runs[0]) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_draw_their_own_numbers(noisy):
    engine = build(noisy, device="cpu", threads=1)
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writing, engine(X[:8]).tobytes())
        os._exit(0)
    os.waitpid(child, 0)
    assert os.read(reading, 32) != engine(X[:8]).tobytes()


def test_equal_nodes_of_constant_shape_are_neither_folded_nor_merged(model):
    engine = build(model("() => (a, b) { a = RandomUniform<shape=[6]>() b = RandomUniform<shape=[6]>() }"))
    assert distinct([*engine.run({}).values(), *engine.run({}).values()]) == 4


@pytest.mark.parametrize("goes_on", ["Identity(c)", "Less(total, limit)"], ids=["unrolled", "until a condition"])
def test_every_trip_of_nested_loops_and_branches_draws_afresh(model, goes_on):
    branch = "() => (r) { r = RandomUniform<shape=[4]>() }"
    inner = f"inner (int64 j, bool e) => (e, z) {{ z = If(flag) <then_branch = t {branch}, else_branch = f {branch}> }}"
    text = f"""(bool flag) => (y) {{ y = Loop(n, yes) <body = outer (int64 i, bool c) => (d, rows) {{
        rows = Loop(n, "") <body = {inner}> total = ReduceSum<keepdims=0>(rows) d = {goes_on} }}> }}"""
    engine = build(model(text, n=np.array(3), yes=np.array(True), limit=np.array(99, np.float32)))
    assert distinct(np.reshape([engine(np.array(True)), engine(np.array(True))], (18, 4))) == 18


def test_a_random_length_is_drawn_on_every_run(model):
    text = """() => (z) { u = RandomUniform<shape=[1], low=1.0, high=50.0>() n = Cast<to=7>(u)
        y = RandomNormal<shape=[50]>() z = Slice(y, zero, n) }"""
    engine = build(model(text, zero=np.array([0])), seed=1)
    assert len({len(engine.run({})["z"]) for _ in range(10)}) > 3


def test_moments(model):
    text = """(float[N] x) => (normal, uniform, half, fine, coin) { normal = RandomNormalLike<mean=3.0, scale=2.0>(x)
        uniform = RandomUniformLike<low=-1.0, high=5.0>(x) half = RandomUniformLike<dtype=10>(x)
        fine = RandomUniformLike<dtype=11>(x) p = Add(x, chance) coin = Bernoulli<dtype=6>(p) }"""
    drawn = build(model(text, chance=np.array(0.3, np.float32)), seed=0).run({"x": X})
    normal, uniform = (drawn["normal"] - 3) / 2, drawn["uniform"]
    assert [normal.mean(), normal.std(), np.mean(normal**4) / 3] == pytest.approx([0, 1, 1], abs=0.05)
    assert [uniform.min(), uniform.mean(), uniform.var(), uniform.max()] == pytest.approx([-1, 2, 3, 5], abs=0.05)
    assert np.abs(np.corrcoef([normal[1:], normal[:-1], uniform[1:], uniform[:-1]]) - np.eye(4)).max() < 0.03
    assert drawn["half"].dtype == np.float16 and 0.99 < drawn["half"].max() < 1
    assert np.mean(drawn["fine"] != drawn["fine"].astype(np.float32)) > 0.99
    assert drawn["coin"].dtype == np.int32 and drawn["coin"].mean() == pytest.approx(0.3, abs=0.01)


def test_multinomial_follows_the_logits(model):
    chances = np.float32([[0.1, 0.2, 0.7, 0], [0, 0.5, 0, 0.5]])
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + 100
    y = build(model("(float[2, 4] x) => (y) { y = Multinomial<sample_size=20000>(x) }"), seed=0)(logits)
    shares = np.array([np.bincount(row, minlength=4) for row in y]) / 20000
    assert y.dtype == np.int32 and not shares[chances == 0].any()
    np.testing.assert_allclose(shares, chances, atol=0.015)


def test_dropout_follows_its_mode(model):
    text = "(float[N] x, bool trains) => (y, mask) { y, mask = Dropout(x, ratio, trains) }"
    engine = build(model(text, ratio=np.array(0.75, np.float32)), seed=0)
    y, mask = engine.run({"x": X + 1, "trains": np.array(True)}).values()
    assert mask.mean() == pytest.approx(0.25, abs=0.01) and (y == 4 * mask).all()
    y, mask = engine.run({"x": X + 1, "trains": np.array(False)}).values()
    assert mask.all() and (y == 1).all()


def test_the_program_takes_a_seed_and_compares_equal_draws(ferrule, noisy, tmp_path):
    path = tmp_path / "noisy.onnx"
    path.write_bytes(noisy.SerializeToString())
    np.testing.assert_array_equal(ferrule.run(path, {"x": X}, "--seed", 5)["y"], build(noisy, seed=5)(X))
    ferrule("build", path, "--shape", "16", "-o", tmp_path / "noisy.engine")
    for source in (path, tmp_path / "noisy.engine"):
        ferrule("compare", source, "--shape", "16", status=0)
        assert "random-state" not in ferrule("inspect", source, "--shape", "16").stdout
