"""--calibrate, --max-error and the report."""

import numpy as np
import onnx.parser
import pytest
from PIL import Image


def save(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, path)
    return path


@pytest.fixture
def pictures(tmp_path):
    folder = tmp_path / "pictures"
    folder.mkdir()
    for seed in range(40):
        blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(blocks).resize((64, 64), Image.Resampling.NEAREST).save(folder / f"{seed}.png")
    return folder


def test_images_calibrate_and_the_engine_keeps_its_report(ferrule, root, pictures, tmp_path):
    model, engine = root / "examples/digits/digits.onnx", tmp_path / "a.engine"
    flags = ["--precision", "int8", "--calibrate", pictures, "--scale", "1/255", "--effort", 0]
    report = ferrule("build", model, "-o", engine, *flags, "--max-error", 0.05).stdout
    assert "calibrated on 30 samples" in report
    assert "0.05, against fp32 on 10 other samples" in report
    stored = ferrule.json("inspect", engine)["quantisation"]
    assert stored["quantised_layers"] > 0
    assert 0 < max(stored["errors"].values()) <= 0.05
    assert "most harmful first" in ferrule("compare", model, *flags, "--input", pictures / "0.png").stdout


def test_each_input_may_have_several_arrays(ferrule, tmp_path):
    rng = np.random.default_rng(0)
    text = "(float[N, T, 16] a, float[N, T, 16] b) => (float[N, T, 8] y) { sum = Add(a, b)   y = MatMul(sum, w) }"
    model = save(tmp_path / "m.onnx", text, w=rng.standard_normal((16, 8), np.float32))
    for name in ("a3", "a5", "b3", "b5"):
        np.save(tmp_path / name, rng.standard_normal((20, int(name[1]), 16), np.float32))
    files = ["a=a3.npy", "a5.npy", "b=b3.npy", "b5.npy"]
    report = ferrule(
        "build", model, "-o", "a.engine", "--precision", "int8", "--calibrate", *files, cwd=tmp_path
    ).stdout
    assert "calibrated on 30 samples" in report


def test_only_timing_needs_no_samples(ferrule, root, tmp_path):
    model = root / "examples/digits/digits.onnx"
    refusal = ferrule.fails("build", model, "-o", tmp_path / "a.engine", "--precision", "int8")
    assert "--calibrate FILE..." in refusal
    assert ferrule.json("bench", model, "--precision", "int8", "--seconds", 0.01, "--effort", 0)["random_weights"]


def test_a_detector_has_its_detections_compared(ferrule, pictures, tmp_path):
    rng = np.random.default_rng(0)
    text = """(float[1, 3, 64, 64] images) => (float[1, 7, 64] output0) {
        cells = Conv<strides=[8, 8]>(images, w, b)   rows = Reshape(cells, shape)   unit = Sigmoid(rows)
        output0 = Mul(unit, reach) }"""
    model = save(
        tmp_path / "m.onnx",
        text,
        w=rng.standard_normal((7, 3, 8, 8), np.float32) / 8,
        b=np.zeros(7, np.float32),
        shape=np.array([1, 7, 64]),
        reach=np.float32([[64], [64], [30], [30], [1], [1], [1]]),
    )
    (tmp_path / "labels.txt").write_text("a\nb\nc\n")
    flags = ["--precision", "int8", "--calibrate", pictures, "--labels", tmp_path / "labels.txt"]
    ferrule("build", model, "-o", tmp_path / "a.engine", *flags)
    described = ferrule.json("inspect", tmp_path / "a.engine")
    assert described["quantisation"]["errors"]["detections"] <= 0.1
    assert "1/255" in described["metadata"].values()
