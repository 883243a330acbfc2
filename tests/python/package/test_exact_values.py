"""Rewrites keep the values that a model relies on to the bit."""

import ferrule
import numpy as np
import pytest

f16, f32 = np.float16, np.float32


@pytest.fixture
def run(model):
    def run_on(body, x, **constants):
        kind = "float16" if x.dtype == f16 else "float"
        made = model(
            f"({kind}{list(x.shape)} x) => (y) {{ {body} }}",
            **{k: np.asarray(v, x.dtype) for k, v in constants.items()},
        )
        return ferrule.build(made, device="cpu")(x)

    return run_on


@pytest.mark.parametrize("first", ["Identity(x)", "MatMul(x, eye)"])
def test_an_epsilon_survives_an_earlier_shift(run, first):
    body = f"p = {first} a = Add(p, one) b = Add(a, epsilon) y = Log(b)"
    np.testing.assert_allclose(run(body, f32([[-1, -1]]), eye=np.eye(2), one=1, epsilon=1e-8), np.log(1e-8), rtol=1e-6)


@pytest.mark.parametrize("first", ["Identity(x)", "MatMul(x, w)"])
def test_scales_do_not_merge_past_the_range_of_fp16(run, first):
    body = f"p = {first} a = Div(p, c) b = Div(a, d) y = MatMul(b, eye)"
    got = run(body, f16([[60000, 30000]]), w=np.eye(2), eye=np.eye(2), c=2550, d=3000)
    np.testing.assert_allclose(got, [[60000 / 2550 / 3000, 30000 / 2550 / 3000]], rtol=3e-3)


@pytest.mark.parametrize("tail", ["y = Concat<axis = 0>(a, a)", "b = Concat<axis = 0>(a, a) y = Floor(b)"])
def test_a_quotient_is_exact(run, tail):
    assert run(f"a = Div(x, d) {tail}", np.arange(41, dtype=f32) * 41, d=41).tolist() == [*range(41)] * 2


def test_an_average_of_ones_is_one(run):
    assert (run("y = AveragePool<kernel_shape = [41, 1]>(x)", np.ones((1, 2, 45, 2), f32)) == 1).all()


def test_fp16_rounds_before_a_decision(run):
    assert run("a = Mul(x, tenth) y = Floor(a)", f16([10]), tenth=0.1) == 1
    assert run("a = Add(x, big) y = Sub(a, big)", f16([2.3]), big=1536) == 2


@pytest.mark.parametrize(("dtype", "mean"), [(f16, 2000), (f32, 1e6)])
def test_a_batch_norm_keeps_its_digits_beside_a_large_mean(run, dtype, mean):
    x = dtype([[mean + 1], [mean]])
    got = run("y = BatchNormalization<epsilon = 0.0>(x, one, zero, m, v)", x, one=[1], zero=[0], m=[mean], v=[0.0009])
    np.testing.assert_allclose(got, [[1 / 0.03], [0]], rtol=2e-3)


@pytest.mark.parametrize("rubbish", [1e12, np.nan])
@pytest.mark.parametrize(
    "body",
    [
        "y = Attention(q, k, v, m)",
        "t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) h = Where(m, s, c) w = Softmax(h) y = MatMul(w, v)",
    ],
)
def test_a_hidden_key_may_hold_anything(model, body, rubbish):
    ports = ", ".join(f"float[1, 1, 2, 4] {name}" for name in "qkv")
    made = model(f"({ports}, bool[2, 2] m) => (y) {{ {body} }}", c=np.array(-1e9, f32))
    made.opset_import[0].version = 23
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 2, 4), f32)
    k[0, 0, 1] = rubbish
    got = ferrule.build(made, device="cpu")(q, k, v, np.array([[True, False]] * 2))
    np.testing.assert_allclose(got[0, 0], v[0, 0, [0, 0]], atol=1e-6)
