"""ONNX files as people have them: external data, edited graphs, and models that must be refused."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

WEIGHTS = np.random.default_rng(1).standard_normal((600, 512)).astype(np.float32)
X = np.random.default_rng(2).standard_normal((2, 600)).astype(np.float32)


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> {text}')


def save(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def with_external_weights(folder, location="weights.bin"):
    model = parse("g (float[N, 600] x) => (float[N, 512] y) { y = MatMul(x, w) }")
    tensor = model.graph.initializer.add(name="w", dims=WEIGHTS.shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": "8", "length": str(WEIGHTS.nbytes)}.items():
        tensor.external_data.add(key=key, value=value)
    folder.mkdir(exist_ok=True)
    (folder / "weights.bin").write_bytes(bytes(8) + WEIGHTS.tobytes())
    return save(model, folder)


def test_an_engine_holds_the_external_weights(ferrule, tmp_path):
    ferrule("build", with_external_weights(tmp_path), "-o", tmp_path / "model.engine", "--effort", 0)
    (tmp_path / "weights.bin").unlink()
    np.testing.assert_allclose(ferrule.run(tmp_path / "model.engine", {"x": X})["y"], X @ WEIGHTS, atol=1e-3)


def test_external_data_is_found_through_the_links_of_a_model_cache(ferrule, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    with_external_weights(blobs)
    snapshot.mkdir()
    for blob, name in enumerate(["model.onnx", "weights.bin"]):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / str(blob)))
    np.testing.assert_allclose(ferrule.run(snapshot / "model.onnx", {"x": X})["y"], X @ WEIGHTS, atol=1e-3)


@pytest.mark.parametrize("location", ["../weights.bin", "inner/../../weights.bin", "{root}/weights.bin", "link"])
def test_external_data_cannot_leave_the_folder(ferrule, tmp_path, location):
    with_external_weights(tmp_path)
    model = with_external_weights(tmp_path / "model", location.format(root=tmp_path))
    (tmp_path / "model/link").symlink_to(tmp_path / "weights.bin")
    assert "not inside the model's folder" in ferrule.fails("build", model, "-o", tmp_path / "model.engine")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "missing_weights"),
        (bytes(100), "cut short"),
        (b"version https://git-lfs.github.com/spec/v1", "lfs pull"),
        (b"<!DOCTYPE html><title>404</title>", "an HTML page"),
    ],
)
def test_bad_external_data_is_named(ferrule, tmp_path, content, words):
    model = with_external_weights(tmp_path)
    (tmp_path / "weights.bin").unlink()
    if content is None:
        assert ferrule.json("inspect", model, "--shape", "2x600")["outputs"][0]["shape"] == [2, 512]
    else:
        (tmp_path / "weights.bin").write_bytes(content)
    error = ferrule.fails("build", model, "-o", tmp_path / "model.engine")
    assert words in error and "weights.bin" in error


def test_unsorted_nodes_sparse_weights_and_legacy_broadcasting(ferrule, tmp_path):
    model = parse("g (float[2, 3, 1] x) => (float[2, 3, 1] y) { y = Neg(a) a = Add<broadcast=1, axis=1>(x, w) }", 6)
    values, indices = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    y = ferrule.run(save(model, tmp_path), {"x": np.ones((2, 3, 1), np.float32)})["y"]
    assert y[..., 0].tolist() == [[-1, -6, -1]] * 2


def test_an_unsupported_node_matters_only_if_an_output_needs_it(ferrule, tmp_path):
    model = save(parse("g (float[2] x) => (float[2] y) { a = Neg(x) b = local.Odd(a) y = Relu(b) }"), tmp_path)
    assert "local.Odd" in ferrule.fails("build", model, "-o", tmp_path / "model.engine")
    assert ferrule.run(model, {"x": np.float32([1, 2])}, "--output", "a")["a"].tolist() == [-1, -2]


REFUSED = {
    "an attribute of a later operator set": ("{ y = Relu<leak=1>(x) }", '"leak" is not supported'),
    "a misspelt parameter of a plugin": ("{ y = EfficientNMS_TRT<class_agnostc=1>(x, x) }", 'mean "class_agnostic"'),
    "an attribute of the wrong type": ('{ y = Softmax<axis="last">(x) }', '"axis" has the wrong type'),
    "a tensor that nothing gives": ("{ y = Add(x, ghost) }", '"ghost" is used'),
    "a cycle": ("{ a = Add(x, y) y = Relu(a) }", "its own output"),
    "a name used twice": ("{ y = Relu(x) y = Neg(x) }", "defined twice"),
    "an unknown operator in a branch": (
        "{ m = ReduceMax<keepdims=0>(x) c = IsNaN(m) y = If(c) "
        "<then_branch = a () => (t) { t = local.Odd(x) }, else_branch = b () => (e) { e = Neg(x) }> }",
        "local.Odd",
    ),
    "a sequence as an output": ("{ y = SequenceConstruct(x, x) }", "a sequence that is an output"),
    "a function that calls itself": (
        '{ y = local.F(x) } <domain: "local", opset_import: ["local" : 1]> F (v) => (r) { r = local.F(v) }',
        "nest deeper",
    ),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_refuses(ferrule, tmp_path, fault):
    body, words = REFUSED[fault]
    model = save(parse(f"g (float[2] x) => (float[2] y) {body}"), tmp_path)
    assert words in ferrule.fails("build", model, "-o", tmp_path / "model.engine")
