"""TensorFlow and UFF files as people have them, and as they get them wrong. These need no TensorFlow."""

import time

import numpy as np
import pytest


def node(name, op, *inputs, **attrs):
    fields = [f'input: "{source}"' for source in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def dims(*extents):
    return " ".join(f"dim {{ size: {extent} }}" for extent in extents)


def constant(name, extents, values, dtype="DT_FLOAT"):
    return node(name, "Const", value=f"tensor {{ dtype: {dtype} tensor_shape {{ {dims(*extents)} }} {values} }}")


X = node("x", "Placeholder", dtype="type: DT_FLOAT", shape=f"shape {{ {dims(-1, 4)} }}")
SCALED = X + constant("w", [4], "float_val: [1, 2]") + node("y", "Mul", "x:0", "w", "^gone")
CONVOLUTION = node("x", "Placeholder", dtype="type: DT_FLOAT") + node("y", "Conv2D", "x", "w", padding='s: "SAME"')
ONES = np.ones((1, 4), np.float32)

UFF = """version: 1
graphs { id: "main"
  nodes { id: "y" inputs: "x" inputs: "w" operation: "Conv"
    fields { key: "padding" value { i_list { val: 1 val: 0 } } } }
  nodes { id: "w" operation: "Const" fields { key: "shape" value { i_list { val: [1, 1, 1, 1] } } }
    fields { key: "dtype" value { dtype: DT_FLOAT32 } } fields { key: "values" value { ref: "w" } } }
  nodes { id: "x" operation: "Input" }
  nodes { id: "MarkOutput_0" inputs: "y" operation: "MarkOutput" } }
referenced_data { key: "w" value { blob: "\\000\\000\\000@" } }
"""


@pytest.fixture
def write(tmp_path):
    def write_model(content):
        path = tmp_path / "modèle.pbtxt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_model


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_forms_read_as_editors_save_them(ferrule, write, encoding):
    saved = lambda text: write(("# notes\n" + text).replace("\n", "\r\n").replace("  ", "\t").encode(encoding))  # noqa: E731
    assert ferrule.run(saved(SCALED), {"x": ONES})["y"].tolist() == [[1, 2, 2, 2]]
    assert ferrule.run(saved(UFF), {"x": ONES[:, :1, None, None]})["y"].ravel().tolist() == [0, 2, 0]


def test_operators_that_only_tensorflows_optimiser_writes(ferrule, write):
    steps = 'list { s: "BiasAdd" s: "Relu6" }'
    product = node("y", "_FusedMatMul", "x", "w", "b", fused_ops=steps)
    model = write(X + constant("w", [4, 3], "float_val: 1") + constant("b", [3], "float_val: [-9, 1, 9]") + product)
    assert ferrule.run(model, {"x": ONES})["y"].tolist() == [[0, 5, 6]]


def test_a_placeholder_takes_its_rank_from_a_convolution(ferrule, write):
    report = ferrule.json("inspect", write(CONVOLUTION + constant("w", [1, 1, 3, 2], "float_val: 1")))
    assert report["inputs"][0]["shape"] == [-1, -1, -1, 3]


def test_any_node_can_be_fed_in_the_place_of_what_cannot_run(ferrule, write):
    model = write(
        node("x", "DecodeJpeg") + node("image", "Cast", "x", DstT="type: DT_FLOAT") + node("y", "Neg", "image")
    )
    assert "--shape" in ferrule.fails("build", model, "-o", model.with_suffix(".engine"))
    assert ferrule.run(model, {"image": ONES}, "--output", "y:0")["y_0"].tolist() == [[-1] * 4]


def test_unsupported_operators_are_listed_together_and_only_if_needed(ferrule, write):
    branch = node("p", "Placeholder", dtype="type: DT_BOOL") + node("s", "Switch", "b", "p")
    branch += node("c", "Qr", "s:1") + node("z", "Merge", "s", "c")
    model = write(SCALED + node("a", "FFT", "y") + node("b", "FFT", "a") + branch)
    message = ferrule.fails("build", model, "-o", model.with_suffix(".engine"))
    assert "FFT" in message
    assert "Qr" in message
    assert ferrule.run(model, {"x": ONES}, "--output", "y")["y"].shape == (1, 4)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (X + node("y", "Relu", "z"), ['"z"', '"y"', "line 2"]),
        (X + node("x", "Relu", "x"), ["another node has this name"]),
        (node("a", "Relu", "b") + node("b", "Relu", "a") + node("y", "Relu", "b"), ["cycle"]),
        (X + node("y", "Add", "x"), ['"y"', "1 inputs"]),
        (X + node("y", "Exit", "x"), ["loop"]),
        (X + node("y", "Merge", "x", "x"), ["branches"]),
        (X.replace("DT_FLOAT", "DT_FLAOT"), ["DT_FLAOT", "line 1"]),
        (X + 'node { name: "y" op: "Relu"\n', ["line"]),
        (X + node("v", "VariableV2") + node("y", "Mul", "x", "v"), ["VariableV2", "not frozen"]),
        (SCALED.replace("float_val: [1, 2]", 'tensor_content: "abc"'), ['"w"', "3 bytes", "16 bytes"]),
        (CONVOLUTION + constant("w", [1, 1, 3, 2], ""), ['"w"', "--random-weights"]),
        (X + node("y", "PriorBox", "x", "weights"), ["OpenCV", ".pb"]),
        ("meta_info_def { }\ngraph_def { }", ["meta graph", "freeze"]),
        (UFF.replace("\\000\\000\\000@", "(...48 bytes skipped...)"), ["text dump", ".uff"]),
        (UFF.replace('key: "w" value', 'key: "v" value'), ['"w"', "not in the file"]),
        (UFF.replace('"Conv"', '"_Mystery_TRT"'), ["_Mystery_TRT"]),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(ferrule, write, content, words):
    model = write(content)
    message = ferrule.fails("build", model, "-o", model.with_suffix(".engine"))
    assert all(word in message for word in words), message


def test_a_misnamed_output_gets_the_nearest_names(ferrule, write):
    model = write(SCALED + node("logits/BiasAdd", "Neg", "y"))
    assert '"logits/BiasAdd"' in ferrule.fails("inspect", model, "--output", "logits/biasadd")


@pytest.mark.parametrize("name", ["tensorflow/espcn_x2/ESPCN_x2.pb", "uff/lenet_keras_softmax/lenet5.uff"])
def test_a_download_cut_short_is_named_as_such(ferrule, write, corpus, name):
    whole = (corpus / name).read_bytes()
    assert "corrupt_file" in ferrule.fails("inspect", write(whole[: len(whole) // 2]))


def test_a_long_graph_listed_backwards_is_read_quickly(ferrule, write):
    nodes = [node(f"n{i + 1}", "Tanh" if i % 2 else "Identity", f"n{i}") for i in range(30_000)]
    model = write("".join(reversed(nodes)) + X.replace('"x"', '"n0"'))
    start = time.monotonic()
    assert ferrule.json("inspect", model)["outputs"][0]["name"] == "n30000"
    assert time.monotonic() - start < 30
