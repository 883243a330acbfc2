"""An extent that a model declares is overridden only where no constant of the graph was made for it."""

import json
import re

import ferrule
import numpy as np
import onnxruntime
import pytest

f32, i64 = np.float32, np.int64
END = np.iinfo(i64).max


def noise(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(f32)


def lists(**values):
    return {name: i64(value) if isinstance(value, list | int) else value for name, value in values.items()}


def branches(body):
    return (
        f"y = If<then_branch = a() => (p) {{ {body} }}, else_branch = b() => (q) {{ {body.replace('p =', 'q =')} }}>(c)"
    )


# Each reads a [1, 4, 16, 32] image. The operator is the one that the error must name.
BAKED = {
    "pixel shuffle": ("y = Reshape(x, s)", "Reshape", {"s": [-1, 1, 2, 2, 16, 32]}),
    "rows of a width": ("y = Reshape(x, s)", "Reshape", {"s": [1, 4, -1, 32]}),
    "tokens back to a map": (
        "t = Reshape(x, s) n = Neg(t) y = Reshape(n, u)",
        "Reshape",
        {"s": [1, 4, -1], "u": [1, 4, -1, 32]},
    ),
    "grid": ("t = Reshape(x, s) y = Add(t, g)", "Add", {"s": [1, 4, -1], "g": noise(1, 4, 512)}),
    "classifier": ("t = Flatten(x) y = MatMul(t, w)", "MatMul", {"w": noise(2048, 3)}),
    "resize": ("y = Resize(x, , , s)", "Resize", {"s": [1, 4, 32, 64]}),
    "resize of a mean": ("m = GlobalAveragePool(x) y = Resize(m, , , s)", "Resize", {"s": [1, 4, 16, 32]}),
    "expand": ("m = GlobalAveragePool(x) y = Expand(m, s)", "Expand", {"s": [1, 4, 16, 32]}),
    "every other column": ("y = Slice(x, a, b, k, t)", "Slice", {"a": [0], "b": [32], "k": [3], "t": [2]}),
    "second half": ("y = Slice(x, a, b, k)", "Slice", {"a": [8], "b": [END], "k": [2]}),
    "last row": ("y = Gather<axis = 2>(x, i)", "Gather", {"i": 15}),
    "pad to a square": ("y = Pad(x, p)", "Pad", {"p": [0, 0, 0, 0, 0, 0, 16, 0]}),
    "global pool": ("y = AveragePool<kernel_shape = [16, 32]>(x)", "AveragePool", {}),
    "adaptive pool": ("y = MaxPool<kernel_shape = [8, 8], strides = [8, 8]>(x)", "MaxPool", {}),
    "mean": ("s = ReduceSum(x, k) y = Div(s, n)", "Div", {"k": [2, 3], "n": f32(512)}),
    "column of a peak": ("t = Reshape(x, s) i = ArgMax<axis = 2>(t) y = Mod(i, w)", "Mod", {"s": [1, 4, -1], "w": 32}),
    "anchors": (
        "t = Reshape(x, s) i = ArgMax<axis = 2>(t) y = Gather(a, i)",
        "Gather",
        {"s": [1, 4, -1], "a": noise(512, 2)},
    ),
    "sampling grid": ("y = GridSample(x, g)", "GridSample", {"g": noise(1, 16, 32, 2)}),
    "inside a branch": (
        "m = ReduceMax(x) c = Greater(m, z) " + branches("p = Reshape(x, s)"),
        "Reshape",
        {"z": f32(0), "s": [1, 4, -1, 32]},
    ),
}

FREE = {
    "convolutions": (
        "a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w) b = Resize(a, , s) y = Add(b, x)",
        {"w": noise(4, 4, 3, 3), "s": f32([1, 1, 2, 2])},
    ),
    "pools": (
        "a = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) b = GlobalAveragePool(a) y = Reshape(b, s)",
        {"s": [1, -1]},
    ),
    "flattened boxes": (
        "t = Transpose<perm = [0, 2, 3, 1]>(x) f = Flatten(t) j = Concat<axis = 1>(f, f) y = Reshape(j, s)",
        {"s": [0, -1, 2]},
    ),
    "its own shape": ("t = Reshape(x, s) p = Softmax(t) u = Shape(x) y = Reshape(p, u)", {"s": [1, 4, -1]}),
    "every other row": ("y = Slice(x, a, b, k, t)", {"a": [1], "b": [END], "k": [2], "t": [2]}),
    "borders": (
        'a = Pad<mode = "reflect">(x, p) y = Slice(a, b, e, k)',
        {"p": [0, 0, 2, 2] * 2, "b": [1], "e": [-1], "k": [3]},
    ),
    "first token": ("t = Reshape(x, s) y = Gather<axis = 2>(t, i)", {"s": [1, 4, -1], "i": 0}),
}


@pytest.mark.parametrize("size", [(32, 16), (32, 64), (15, 31)])
@pytest.mark.parametrize("name", BAKED)
def test_a_baked_size_is_refused_by_its_node(model, name, size):
    body, operator, constants = BAKED[name]
    made = model(f"(float[1, 4, 16, 32] x) => (y) {{ {body} }}", **lists(**constants))
    with pytest.raises(ferrule.InputError, match=rf"(?s)this node fixes axis 2 at 16.*\({operator}\)"):
        ferrule.build(made, device="cpu", shapes=(1, 4, *size))
    with pytest.raises(ferrule.InputError, match=operator) as refusal:
        ferrule.build(made, device="cpu")(noise(1, 4, *size))
    assert "shape" not in str(refusal.value).partition("hint")[2]


@pytest.mark.parametrize("name", FREE)
def test_a_model_that_follows_its_input_is_resized(model, name):
    body, constants = FREE[name]
    declared, free = (
        model(f"(float[1, 4, {size}] x) => (y) {{ {body} }}", **lists(**constants)) for size in ("16, 32", "H, W")
    )
    engine = ferrule.build(declared, device="cpu", shapes=(1, 4, 32, 16))
    for x in noise(1, 4, 32, 16), noise(1, 4, 6, 50):
        want = onnxruntime.InferenceSession(free.SerializeToString()).run(None, {"x": x})[0]
        np.testing.assert_allclose(engine(x), want, atol=1e-5)
    with pytest.raises(ferrule.InputError, match=r"hint.*shape"):
        ferrule.build(declared, device="cpu")(x)


def test_an_engine_is_not_retuned_for_a_size_that_it_has_baked_in(model, tmp_path):
    made = model("(float[1, 4, 16, 32] x) => (y) { y = Reshape(x, s) }", s=i64([1, 4, -1, 32]))
    ferrule.build(made, device="cpu").save(tmp_path / "m.engine")
    with pytest.raises(ferrule.InputError, match="Reshape"):
        ferrule.build(tmp_path / "m.engine", device="cpu", shapes=(1, 4, 32, 16))


def loop(step):
    return (
        f"y = Loop<body = b(int64 i, bool go, float[?, 4] s) => (on, t) {{ on = Identity(go) {step} }}>(three, , zeros)"
    )


ROWS = {
    "a loop that mixes": (loop("u = Add(s, x) t = Softmax<axis = 0>(u)"), False),
    "a loop that mixes its state": (loop("u = Softmax<axis = 0>(s) t = Add(u, x)"), False),
    "a loop that does not": (loop("u = Tanh(s) t = Add(u, x)"), True),
    "a branch that mixes": (branches("m = ReduceMax(x) p = Div(x, m)"), False),
    "a branch that does not": (branches("p = Softmax(x)"), True),
}


@pytest.mark.parametrize("name", ROWS)
def test_rows_stay_apart_in_control_flow(model, name):
    body, runs = ROWS[name]
    made = model(
        f"(float[1, 4] x, bool c) => (float[1, 4] y) {{ {body} }}", three=np.array(3), zeros=np.zeros((1, 4), f32)
    )
    engine, x, c = ferrule.build(made, device="cpu"), noise(3, 4), np.array(True)
    if runs:
        np.testing.assert_allclose(engine(x=x, c=c), np.concatenate([engine(x=row[None], c=c) for row in x]), atol=1e-6)
    else:
        with pytest.raises(ferrule.InputError, match="batch of 3"):
            engine(x=x, c=c)


def test_rows_stay_apart_on_another_axis(model):
    x = noise(5, 3, 4)
    apart = model(
        "(float[5, 1, 4] x) => (y) { f = Reshape(x, s) p = Softmax(f) y = Reshape(p, t) }",
        s=i64([5, 4]),
        t=i64([5, 1, 4]),
    )
    want = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    np.testing.assert_allclose(ferrule.build(apart, device="cpu", shapes=x.shape)(x), want, atol=1e-6)
    mixed = model("(float[5, 1, 4] x) => (y) { m = ReduceMax(x) y = Div(x, m) }")
    with pytest.raises(ferrule.InputError, match="ReduceMax"):
        ferrule.build(mixed, device="cpu", shapes=x.shape)


def test_the_steps_of_a_sequence_are_no_batch(model):
    text = "(float[%s, 1, 4] x) => (y) { all, y = RNN<hidden_size = 3>(x, w, r) }"
    declared, free = (model(text % steps, w=noise(1, 3, 4), r=noise(1, 3, 3)) for steps in ("5", "T"))
    x = noise(9, 1, 4)
    want = onnxruntime.InferenceSession(free.SerializeToString()).run(None, {"x": x})[0]
    np.testing.assert_allclose(ferrule.build(declared, device="cpu")(x), want, atol=1e-5)


def test_rows_stay_apart_in_caffe(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(
        'input: "x" input_shape { dim: 1 dim: 4 } '
        'layer { name: "across" type: "Softmax" bottom: "x" top: "y" softmax_param { axis: 0 } }'
    )
    with pytest.raises(ferrule.InputError, match="across"):
        ferrule.build(path, device="cpu")(noise(2, 4))


@pytest.mark.parametrize("name", ["yufacedetectnet_ssd", "yoloface_50k", "mtcnn_det1"])
def test_a_caffe_detector_is_resized_as_if_it_declared_the_size(corpus, tmp_path, name):
    folder = corpus / "caffe" / name
    case = json.loads((folder / "case.json").read_text())
    extents = iter([1, 3, 96, 128])
    text = re.sub(
        r"(dim\s*:\s*)\d+", lambda dim: f"{dim[1]}{next(extents)}", (folder / case["model"]).read_text(), count=4
    )
    (tmp_path / "net.prototxt").write_text(text)
    x = noise(1, 3, 96, 128)
    got, want = (
        ferrule.build(path, weights=folder / case["weights"], device="cpu", shapes=x.shape, effort=0).run(x)
        for path in (folder / case["model"], tmp_path / "net.prototxt")
    )
    np.testing.assert_equal(dict(got), dict(want))


def test_detectnet_takes_no_image_taller_than_its_stated_grid(corpus):
    engine = ferrule.build(
        next((corpus / "caffe/detectnet_digits_deploy").glob("*.prototxt")), random_weights=True, device="cpu", effort=0
    )
    assert ferrule.build(engine, device="cpu", shapes=(1, 3, 64, 96), effort=0)(noise(1, 3, 64, 96)).shape[-1] == 5
    with pytest.raises(ferrule.InputError, match="22 rows"):
        ferrule.build(engine, device="cpu", shapes=(1, 3, 448, 96), effort=0)


def test_one_name_may_stand_for_two_extents(model):
    made = model(
        "(float[batch, length] a, float[batch, length] b) => (y) { s = ReduceSum<keepdims = 0>(b) y = Add(a, s) }"
    )
    assert ferrule.build(made, device="cpu")(f32([[1]]), np.ones((1, 9), f32)) == 10
