"""`--plugin` with the example plugin, `compare`, and the flags that pin layers."""

import subprocess

import numpy as np
import onnx
import pytest

X = np.linspace(-9, 9, 24, dtype=np.float32).reshape(1, 2, 3, 4)
CAPPED = 2.5 * np.tanh(X / 2.5)

TEXT_MODELS = {
    "net.prototxt": """input: "x" input_shape { dim: [1, 2, 3, 4] }
        layer { name: "cap" type: "SoftCap" bottom: "x" top: "y" soft_cap_param { cap: 2.5 mode: FAST on: true } }""",
    "graph.pbtxt": """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "SoftCap" input: "x" attr { key: "cap" value { f: 2.5 } } }""",
    "uff.pbtxt": """version: 1 descriptor_core_version: 1 graphs { id: "main"
        nodes { id: "x" operation: "Input" fields { key: "shape" value { i_list { val: [1, 2, 3, 4] } } } }
        nodes { id: "y" inputs: "x" operation: "_SoftCap" fields { key: "cap_u_float" value { d: 2.5 } } }
        nodes { id: "MarkOutput_0" inputs: "y" operation: "MarkOutput" } }""",
}


def compile_plugin(root, source, target):
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{root}/include", source, "-o", target, "-lm"], check=True)
    return target


@pytest.fixture(scope="module")
def plugin(root, tmp_path_factory):
    return compile_plugin(root, root / "examples/plugin/soft_cap.c", tmp_path_factory.mktemp("plugin") / "soft_cap.so")


@pytest.fixture
def saved(model, tmp_path):
    def save(text):
        onnx.save(model(text), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def capped_model(cap):
    return f"(float[N, 2, H, W] x) => (float[N, 2, H, W] y) {{ t = example.SoftCap<cap = {cap}>(x)\n y = Identity(t) }}"


def test_an_engine_needs_its_plugin(ferrule, plugin, saved, tmp_path):
    path, engine = saved(capped_model(2.5)), tmp_path / "model.engine"
    assert "--plugin" in ferrule.fails("build", path, "-o", engine)
    ferrule("build", path, "-o", engine, "--plugin", plugin.name, cwd=plugin.parent)
    np.testing.assert_allclose(ferrule.run(engine, {"x": X}, "--plugin", plugin)["y"], CAPPED, atol=1e-6)
    assert '"SoftCap" is not registered' in ferrule.fails("inspect", engine)
    refused = ferrule.fails("bench", saved(capped_model(-1)), "--plugin", plugin, "--shape", "1x2x3x4")
    assert "cap must be positive" in refused


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_a_plugin_serves_every_format(ferrule, plugin, tmp_path, name):
    (tmp_path / name).write_text(TEXT_MODELS[name])
    np.testing.assert_allclose(ferrule.run(tmp_path / name, {"x": X}, "--plugin", plugin)["y"], CAPPED, atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("{FERRULE_PLUGIN_VERSION,", "{99,", "interface version 99"),
        ("ferrule_plugin(void)", "other(void)", "not a Ferrule plugin"),
        (", .run = run", "", "incomplete"),
        ("call->outputs[0] = call->inputs[0];", "", "valid dtype and rank"),
    ],
)
def test_a_wrong_plugin_is_named(ferrule, root, saved, tmp_path, old, new, words):
    (tmp_path / "wrong.c").write_text((root / "examples/plugin/soft_cap.c").read_text().replace(old, new))
    wrong = compile_plugin(root, tmp_path / "wrong.c", tmp_path / "wrong.so")
    assert words in ferrule.fails("bench", saved(capped_model(1)), "--plugin", wrong, "--shape", "1x2x3x4")


def test_a_file_that_is_no_library_is_named(ferrule, saved):
    path = saved(capped_model(1))
    assert "cannot load the plugin" in ferrule.fails("inspect", path, "--plugin", path)
    assert "file_not_found" in ferrule.fails("inspect", path, "--plugin", "absent.so")


CHAIN = "(float[1, 2, 3, 4] x) => (float[1, 2, 3, 4] y) { [soft] s = Softmax(x)\n [mix] y = Mul(s, x) }"


def test_compare_ends_with_the_status_of_its_verdict(ferrule, saved, tmp_path):
    path = saved(CHAIN)
    printed = ferrule("compare", path).stdout
    assert "soft" in printed and "the outputs match" in printed
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", np.exp(X) / np.exp(X).sum(-1, keepdims=True) * X)
    given = ["compare", path, "--input", tmp_path / "x.npy", "--expect"]
    ferrule(*given, f"y={tmp_path}/y.npy")
    assert "MISMATCH" in ferrule(*given, f"y={tmp_path}/x.npy", status=1).stdout
    ferrule(*given, f"y={tmp_path}/x.npy", "--tolerance", "100")
    assert '"y"' in ferrule.fails(*given, f"z={tmp_path}/y.npy")


def test_the_build_report_names_pinned_layers(ferrule, saved, tmp_path):
    def kept(*flags):
        printed = ferrule("build", saved(CHAIN), "-o", tmp_path / "a.engine", "--precision", "fp16", *flags).stdout
        return [line.split("fp32")[1].strip() for line in printed.splitlines() if line.startswith("kept in fp32")]

    np.save(tmp_path / "x.npy", X * 1e4)
    assert kept() == []
    assert kept("--keep-fp32", "Soft*") == ['"soft"']
    assert kept("--check-input", tmp_path / "x.npy") == ['"soft" and "mix"']
