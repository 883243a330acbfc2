"""The commands, their exit statuses and their .npy files."""

import os
import re
import subprocess
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from cli_models import echo, save
from onnx import helper


@pytest.fixture(scope="module")
def digits(root):
    return root / "examples/digits"


def test_the_demo_reads_its_seven(ferrule, digits, tmp_path):
    engine = tmp_path / "digits.engine"
    report = ferrule("build", digits / "digits.onnx", "-o", engine, "--labels", digits / "labels.txt").stdout
    before, after = map(int, re.search(r"(\d+) in the model, (\d+) after fusion", report).groups())
    assert after < before
    best = ferrule("run", engine, "--input", digits / "seven.png").stdout.splitlines()[1].split()
    assert float(best[0]) > 0.9 and best[1:] == ["7", "seven"]


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["frobnicate"],
        ["build", "m.onnx"],
        ["run", "m.onnx", "--colour"],
        ["run", "m.onnx", "--shape", "1x3x-4"],
        ["run", "m.onnx", "--device", "tpu"],
        ["run", "m.onnx", "--effort", "4"],
        ["run", "m.onnx", "--scale", "1/0"],
        ["run", "m.onnx", "--mean", "1,2"],
        ["bench", "m.onnx", "--batch", "1,0"],
        ["detect", "m.onnx", "--input", "a.png", "--anchors", "1,2,3"],
        ["cache"],
    ],
)
def test_a_wrong_command_line_has_status_2_and_a_hint(ferrule, words):
    assert "hint:" in ferrule.fails(*words, status=2)


def test_a_failed_build_keeps_the_old_engine(ferrule, digits, tmp_path):
    (tmp_path / "cut.onnx").write_bytes((digits / "digits.onnx").read_bytes()[:5000])
    (tmp_path / "old.engine").write_text("old")
    assert "cut.onnx" in ferrule.fails("build", tmp_path / "cut.onnx", "-o", tmp_path / "old.engine")
    assert (tmp_path / "old.engine").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


def test_build_does_not_write_over_its_model(ferrule, tmp_path):
    model = echo(tmp_path / "m.onnx", [2])
    assert "would replace" in ferrule.fails("build", model, "-o", model)


def test_a_closed_or_full_output_is_a_failure_and_no_signal(ferrule, digits):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed, open("/dev/full", "wb") as full:
        for output in (closed, full):
            done = subprocess.run([ferrule.path, "inspect", digits / "digits.onnx"], stdout=output, check=False)
            assert done.returncode == 1


@pytest.mark.parametrize(
    ("wanted", "array", "note"),
    [
        ("float32", np.arange(6.0).reshape(2, 3), "float64"),
        ("int64", np.arange(6, dtype=np.int32).reshape(2, 3), "int32"),
        ("float32", np.asfortranarray(np.arange(24, dtype="f").reshape(2, 3, 4)), "Fortran"),
        ("float32", np.arange(6, dtype=">f4"), "big-endian"),
    ],
)
def test_arrays_are_converted_with_a_note(ferrule, tmp_path, wanted, array, note):
    np.save(tmp_path / "x.npy", array)
    model = echo(tmp_path / "m.onnx", array.shape, wanted)
    assert note in ferrule("run", model, "--input", tmp_path / "x.npy", "--save", tmp_path).stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), array.astype(wanted), strict=True)


@pytest.mark.parametrize("array", [np.float32(3), np.zeros((0, 3), "f"), np.array([True, False]), np.ones(3, "e")])
def test_arrays_of_every_kind_come_back_unchanged(ferrule, tmp_path, array):
    model = echo(tmp_path / "m.onnx", array.shape, array.dtype, output="out/é:0")
    np.testing.assert_array_equal(ferrule.run(model, {"x": array})["out___0"], array, strict=True)


@pytest.mark.parametrize(
    ("dtype", "array", "words"),
    [
        ("float32", np.zeros((1, 8, 8, 3), "f"), "transpose(0, 3, 1, 2)"),
        ("float32", np.zeros((1, 3, 8, 8), np.uint8), "astype"),
        ("float32", np.zeros((1, 3, 8, 8), np.complex64), "c8"),
        ("int32", np.full((1, 3, 8, 8), 2**40), "do not fit"),
    ],
)
def test_a_wrong_array_is_refused_with_its_fix(ferrule, tmp_path, dtype, array, words):
    np.save(tmp_path / "x.npy", array)
    assert words in ferrule.fails("run", echo(tmp_path / "m.onnx", [1, 3, 8, 8], dtype), "--input", tmp_path / "x.npy")


@pytest.mark.parametrize("length", [0, 7, 40, 130])
def test_an_array_that_is_cut_short_is_refused(ferrule, tmp_path, length):
    np.save(tmp_path / "x.npy", np.zeros(4, "f"))
    os.truncate(tmp_path / "x.npy", length)
    assert "x.npy" in ferrule.fails("run", echo(tmp_path / "m.onnx", [4]), "--input", tmp_path / "x.npy")


def test_several_inputs_go_by_name(ferrule, tmp_path):
    port = ("float32", [2])
    model = save(tmp_path / "m.onnx", [helper.make_node("Sub", ["a", "b"], ["y"])], {"a": port, "b": port}, {"y": port})
    assert ferrule.run(model, {"b": np.float32([1, 2]), "a": np.float32([5, 5])})["y"].tolist() == [4, 3]
    np.save(array := tmp_path / "x.npy", np.zeros(2, "f"))
    assert '"a" and "b"' in ferrule.fails("run", model, "--input", array)
    assert "not given" in ferrule.fails("run", model, "--input", f"a={array}")
    assert 'no input "c"' in ferrule.fails("run", model, "--input", f"a={array}", "--input", f"c={array}")


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_labels_read_as_editors_save_them(ferrule, tmp_path, encoding, end):
    (tmp_path / "labels.txt").write_bytes(end.join(["café", "b", "c d", "", ""]).encode(encoding))
    np.save(tmp_path / "x.npy", np.float32([[3, 1, 2]]))
    flags = ["--input", tmp_path / "x.npy", "--labels", tmp_path / "labels.txt"]
    lines = ferrule("run", echo(tmp_path / "m.onnx", [1, 3]), *flags).stdout.splitlines()
    assert [line.split(maxsplit=2)[2] for line in lines[1:]] == ["café", "c d", "b"]


def test_labels_for_another_model_are_refused(ferrule, digits, tmp_path):
    (tmp_path / "labels.txt").write_text("a\nb\n")
    flags = ["--input", digits / "seven.png", "--labels", tmp_path / "labels.txt"]
    assert "2 labels" in ferrule.fails("run", digits / "digits.onnx", *flags)


def test_inspect_works_out_shapes_for_models_and_engines(ferrule, digits, tmp_path):
    ferrule("build", digits / "digits.onnx", "-o", tmp_path / "e")
    for model in (digits / "digits.onnx", tmp_path / "e"):
        assert ferrule.json("inspect", model)["inputs"] == [
            {"name": "image", "dtype": "float32", "shape": [-1, 1, 28, 28]}
        ]
        assert ferrule.json("inspect", model, "--shape", "5x1x28x28")["outputs"][0]["shape"] == [5, 10]


def test_inspect_refuses_a_wrong_shape_for_a_model_with_metadata(ferrule, tmp_path):
    model = onnx.load(echo(tmp_path / "plain.onnx", [2]))
    helper.set_model_props(model, {"author": "someone whose name is long"})
    onnx.save(model, tmp_path / "described.onnx")
    assert '"nope"' in ferrule.fails("inspect", tmp_path / "described.onnx", "--shape", "nope=2")


def test_bench_reports_each_batch_and_step(ferrule, digits):
    report = ferrule.json("bench", digits / "digits.onnx", "--batch", "1,3", "--seconds", "0.02", "--profile")
    assert 0 < report["median_ms"] <= report["p99_ms"]
    assert report["peak_memory_bytes"] > 0 and report["device"]
    assert [case["outputs"][0]["shape"] for case in report["batches"]] == [[1, 10], [3, 10]]
    assert any("Conv" in step["name"] and step["ms"] > 0 for step in report["steps"])


def test_bench_asks_for_a_size_that_is_open(ferrule, tmp_path):
    assert "--shape x=1x3x224x224" in ferrule.fails("bench", echo(tmp_path / "m.onnx", ["n", 3, "h", "w"]))


def test_an_empty_kernel_cache_can_be_shown_exported_imported_and_cleared(ferrule, tmp_path):
    environment = {"XDG_CACHE_HOME": str(tmp_path)}
    for words in (["show"], ["export", tmp_path / "kernels"], ["import", tmp_path / "kernels"], ["clear"]):
        assert ferrule("cache", *words, env=environment).stdout.startswith("0 kernels")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_shows_the_graph_and_keeps_names_as_text(ferrule, tmp_path):
    name = "</td><script>x()</script>' onclick='x()\" <img src=x>&amp;"
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"], name),
        helper.make_node("Softmax", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "a"], [name]),
    ]
    port = ("float32", [4, 4])
    model = save(tmp_path / "m.onnx", nodes, {"x": port}, {name: port}, {"w": np.arange(16, dtype="f").reshape(4, 4)})
    ferrule("inspect", model, "--html", tmp_path / "page.html")
    for html in ((tmp_path / "page.html").read_text(), ferrule("inspect", model, "--html").stdout):
        page = Page(html)
        assert name in page.texts
        assert not {"script", "img"} & set(page.tags) and not {"onclick", "src"} & page.attributes
        assert page.tags.count("circle") >= 3 and page.tags.count("path") >= 3 and page.tags.count("rect") >= 2
