"""Corners of ONNX's operators, against ONNX Runtime."""

import warnings

import ferrule as package
import numpy as np
import pytest
from oracle import check, normal, parse


@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("ij,jk->ik", (4, 1), (3, 2)),
        ("ij,jk->ik", (4, 3), (1, 2)),
        ("ijk,jkl->il", (2, 1, 3), (4, 1, 5)),
        ("bij,bjk->bik", (1, 2, 1), (3, 4, 5)),
        ("...j,...j->...", (2, 1, 1), (3, 4)),
        ("ij,ij->", (1, 3), (2, 1)),
    ],
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_einsum_broadcasts(equation, a, b, is_constant):
    arrays = {"a": normal(*a), "b": normal(*b, seed=1)}
    weights = {"b": arrays.pop("b")} if is_constant else {}
    ports = ", ".join(f"float[{', '.join('?' * array.ndim)}] {name}" for name, array in arrays.items())
    engine = package.build(parse(f'({ports}) => (y) {{ y = Einsum<equation="{equation}">(a, b) }}', **weights))
    np.testing.assert_allclose(engine.run(arrays)["y"], np.einsum(equation, *(arrays | weights).values()), atol=1e-5)


@pytest.mark.parametrize("start", [-9, -5, -2, 9])
def test_a_backward_slice_from_before_the_first_element_takes_it(start):
    text = "(float[2, N] x) => (float[] y) { y = Slice(x, start, end, axis, step) }"
    check(parse(text, start=[start], end=[-99], axis=[-1], step=[-2]), {"x": normal(2, 4)}, {"x": normal(2, 7)})


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_a_crop_spans_its_region_when_the_length_has_a_fraction(mode):
    text = f"""(float[1, 1, H, W] x) => (float[] y) {{
        y = Resize<mode="{mode}", coordinate_transformation_mode="tf_crop_and_resize">(x, region, scales) }}"""
    weights = {"region": np.float32([0, 0, 0, 0, 1, 1, 1, 1]), "scales": np.float32([1, 1, 0.7, 1.7])}
    check(parse(text, 19, **weights), {"x": normal(1, 1, 6, 4)})


@pytest.mark.parametrize(
    ("queries", "keys", "past"), [(3, 5, 0), (5, 3, 0), (1, 5, 0), (3, 3, 2), (2, 4, 3), (1, 2, 3)]
)
def test_unidirectional_attention_starts_after_the_past(queries, keys, past):
    feed = {"q": normal(2, queries, 8), "k": normal(2, keys, 8, seed=1), "v": normal(2, keys, 8, seed=2)}
    feed |= {"pk": normal(2, 2, past, 4), "pv": normal(2, 2, past, 4, seed=1)} if past else {}
    ports = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
    rest, presents = (', "", "", "", pk, pv', ", nk, nv") if past else ("", "")
    node = f"y{presents} = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v{rest})"
    check(parse(f"({ports}) => (float[] y) {{ {node} }}"), feed)


@pytest.mark.parametrize(("cell", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_recurrent_row_of_length_zero_ends_in_zeros(cell, gates):
    text = f"""(float[3, 2, 4] x, int32[2] lengths) => (float[] y, float[] last) {{
        y, last = {cell}<hidden_size=2>(x, w, r, "", lengths, first) }}"""
    model = parse(text, w=normal(1, 2 * gates, 4), r=normal(1, 2 * gates, 2), first=normal(1, 2, 2))
    feed = {"x": normal(3, 2, 4), "lengths": np.int32([0, 2])}
    check(model, feed)
    assert not package.build(model).run(feed)["last"][0, 0].any()


@pytest.mark.parametrize("node", ["Affine<alpha=2.0, beta=1.5>(x)", "ImageScaler<scale=0.5, bias=[1.0, -2.0]>(x)"])
def test_scalings_that_early_exporters_wrote(node):
    check(parse(f"(float[N, 2, 3, 2] x) => (float[] y) {{ y = {node} }}", 8), {"x": normal(2, 2, 3, 2)})


def test_skip_layer_norm_gives_its_statistics():
    x = normal(2, 3, 8)
    text = "(float[2, 3, 8] x) => (y, m, d, s) { y, m, d, s = com.microsoft.SkipLayerNormalization(x, x, g) }"
    got = package.build(parse(text, g=normal(8))).run({"x": x})
    np.testing.assert_allclose(got["m"], 2 * x.mean(-1, keepdims=True), atol=1e-5)
    np.testing.assert_allclose(got["d"], 0.5 / x.std(-1, keepdims=True), rtol=1e-5)


def test_an_input_with_an_initializer_is_fed_on_request_and_else_explained():
    model = parse("(float[2] x, float[2] bias) => (float[2] y) { y = Add(x, bias) }", bias=np.float32([5, 6]))
    feed = {"x": np.float32([1, 2]), "bias": np.float32([1, 1])}
    assert package.build(model, shapes={"bias": (2,)}).run(feed)["y"].tolist() == [2, 3]
    engine = package.load(package.build(model).to_bytes())
    assert engine(feed["x"]).tolist() == [6, 8]
    with pytest.raises(package.Error, match="default value"):
        engine.run(feed)


@pytest.mark.parametrize(("node", "opset"), [("Relu(x, x)", 99), ("com.microsoft.Gelu(x, x)", 18)])
def test_an_input_that_a_later_release_may_add_is_refused(node, opset):
    with pytest.raises(package.Error, match=r"input 1 .* is not supported"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        package.build(parse(f"(float[2] x) => (y) {{ y = {node} }}", opset))
