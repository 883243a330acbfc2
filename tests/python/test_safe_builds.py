"""What a build does unasked: it keeps FP16 right, and keeps the rows of an undeclared batch apart."""

import numpy as np
import onnx
import onnxruntime
import pytest

NORM = """(float[2, 256] x) => (float[2, 256] y) <float two = {2}, float epsilon = {1e-5}> {
  mean = ReduceMean<axes = [-1]>(x)
  centred = Sub(x, mean)
  squares = Pow(centred, two)
  variance = ReduceMean<axes = [-1]>(squares)
  guarded = Add(variance, epsilon)
  deviation = Sqrt(guarded)
  y = Div(centred, deviation)
}"""

MASKED = """(float[2, 2, 16, 32] x, float[2, 1, 1, 16] keep) => (float[2, 2, 16, 32] y)
  <float one = {1}, float huge = {-1e12}, float scale = {0.1}> {
  hidden = Sub(one, keep)
  mask = Mul(hidden, huge)
  keys = Transpose<perm = [0, 1, 3, 2]>(x)
  products = MatMul(x, keys)
  scores = Mul(products, scale)
  masked = Add(scores, mask)
  weights = Softmax<axis = -1>(masked)
  y = MatMul(weights, x)
}"""


def save(folder, text):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 13]> model ' + text)
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def padding():
    keep = np.ones((2, 1, 1, 16), np.float32)
    keep[0, ..., 11:] = keep[1] = 0
    return keep


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        pytest.param(NORM, {"x": 300 + noise(2, 256)}, id="offset"),
        pytest.param(NORM, {"x": 300 * noise(2, 256)}, id="spread"),
        pytest.param(MASKED, {"x": noise(2, 2, 16, 32), "keep": padding()}, id="mask"),
    ],
)
def test_fp16_is_right_with_no_flag(ferrule, tmp_path, text, inputs, device):
    model = save(tmp_path, text)
    if device == "cuda" and not ferrule.json("bench", model, "--seconds", 0.01)["device"].startswith("cuda"):
        pytest.skip("there is no GPU")
    expected = onnxruntime.InferenceSession(model).run(None, inputs)[0]
    actual = ferrule.run(model, inputs, "--precision", "fp16", "--device", device)["y"]
    assert np.linalg.norm(actual - expected) < 1e-2 * np.linalg.norm(expected)


def test_the_build_says_what_it_pins_and_why(ferrule, tmp_path):
    done = ferrule("build", save(tmp_path, MASKED), "-o", tmp_path / "engine", "--precision", "fp16", "--effort", 0)
    assert 'beyond the range of FP16: "mask"' in done.stderr


def test_a_baked_batch_gives_every_row(ferrule, tmp_path):
    text = """(float[1, 2, 3] x) => (float[1, 6] y) <int64[2] flat = {1, -1}> {
      row = Reshape(x, flat)
      y = Softmax(row)
    }"""
    powers = np.exp(noise(4, 6))
    actual = ferrule.run(save(tmp_path, text), {"x": noise(4, 2, 3)}, "--device", "cpu")["y"]
    np.testing.assert_allclose(actual, powers / powers.sum(1, keepdims=True), rtol=1e-5)


def test_a_node_that_takes_the_first_row_is_named(ferrule, tmp_path):
    model = save(tmp_path, "(float[1, 3] x) => (float[3] first) <int64 zero = {0}> { first = Gather(x, zero) }")
    for words in (["inspect"], ["build", "-o", tmp_path / "engine"]):
        message = ferrule.fails(*words, model, "--shape", "4x3")
        assert "fixes the batch at 1" in message
        assert '"first"' in message
