"""Labels, arrays and pixels reach the model unchanged or are refused, and messages suit their reader."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from caffe_files import declare, layer, write
from cli_models import echo, fixed_outputs, photo, save
from onnx import helper, numpy_helper
from PIL import Image

NAMES = ["sky", "vélo", "stop sign"]
NUMBERED = dict(enumerate(NAMES))
SHUFFLED = [(2, NAMES[2]), (0, NAMES[0]), (1, NAMES[1])]


def rows(pattern):
    return "".join(pattern.format(number, name) + "\n" for number, name in SHUFFLED)


@pytest.fixture
def labelled(ferrule, tmp_path):
    """The names that `run` prints for the classes, in their order, or its error."""

    def run(content, name="labels.txt", classes=3, status=0):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        np.save(tmp_path / "x.npy", -np.arange(classes, dtype="f")[None])
        model = echo(tmp_path / "m.onnx", [1, classes])
        done = ferrule("run", model, "--input", tmp_path / "x.npy", "--labels", tmp_path / name, status=status)
        return done.stderr if status else ["".join(line.split(maxsplit=2)[2:]) for line in done.stdout.splitlines()[1:]]

    return run


@pytest.mark.parametrize("suffix", ["txt", None])
@pytest.mark.parametrize(
    ("usual_suffix", "text"),
    [
        ("json", json.dumps(NAMES)),
        ("json", json.dumps(NAMES, indent="\t")),
        ("json", json.dumps(dict(SHUFFLED), separators=(",", ":"))),
        ("json", json.dumps({name: number for number, name in SHUFFLED}, indent=1)),
        ("json", json.dumps({number: [f"n0{number}", name] for number, name in SHUFFLED})),
        ("json", json.dumps({"hidden_size": 8, "id2label": NUMBERED}, indent=1)),
        ("json", json.dumps({"categories": [{"id": number, "name": name} for number, name in SHUFFLED]})),
        ("py", repr(NUMBERED).replace(", ", ",\n ")),
        ("py", f"CLASSES = {NAMES}"),
        ("yaml", "# A data set\npath: ../data\nnames:\n" + rows("  {}: {}  # a note")),
        ("yaml", f"nc: 3\nnames: {NAMES}\n"),
        ("yaml", "".join(f"- {name}\n" for name in NAMES)),
        ("pbtxt", rows('item {{\n  name: "/m/0"\n  id: {}\n  display_name: "{}"\n}}')),
        ("prototxt", rows("item {{ label: {} name: '{}' }}")),
        ("names", rows("{}: {}")),
        ("names", rows("{}:{}")),
        ("names", rows("{}  {}")),
        ("names", rows("{1}: {0}")),
        ("tsv", rows("{}\t{}")),
        ("csv", "id,name\n" + rows('{},"{}"')),
        ("csv", rows("{1};{0}")),
        ("csv", ",name,\n" + rows("{}.0,{},") + ",,\n"),
        ("names", "# Three classes\n" + "".join(f'"{name}",\r\r\n' for name in NAMES)),
    ],
)
def test_labels_in_every_form(labelled, text, usual_suffix, suffix):
    assert labelled(text, f"labels.{suffix or usual_suffix}") == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["20 km/h", "30 km/h", "50 km/h"],
        ["1 star", "2 stars", "3 stars"],
        ["0", "1", "2"],
        ["class 0", "class 1", "class 2"],
        ["1:1", "4:3", "16:9"],
        ["[PAD]", "#", "[UNK]"],
        ["n01 tench, Tinca tinca", "n02 goldfish", "n03 shark, man-eater"],
    ],
)
def test_plain_names_that_resemble_a_map_stay_as_they_are(labelled, names):
    assert labelled("\n".join(names)) == names


def test_a_class_that_a_map_leaves_out_keeps_its_place(labelled):
    assert labelled('item { id: 3 name: "c" } item { id: 1 name: "a" }', classes=4) == ["", "a", "", "c"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_chooses_the_encoding(labelled, encoding):
    assert labelled("\ufeffa\r\n猫\r\n🐈\r\n".encode(encoding)) == ["a", "猫", "🐈"]
    assert labelled(("\ufeff" + json.dumps(["a", "猫", "🐈"])).encode(encoding)) == ["a", "猫", "🐈"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_without_a_mark_is_refused(ferrule, labelled, tmp_path, encoding):
    assert "no byte-order mark" in labelled("a\nb\nc".encode(encoding), status=1)
    (path := tmp_path / "net.prototxt").write_bytes((declare({"x": (1, 3)}) + layer("ReLU")).encode(encoding))
    assert "byte-order mark" in ferrule.fails("inspect", path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("fond\r\nvélo\r\nx".encode("cp1252"), "UTF-8: line 2 has the byte 0xE9"),
        ("a\nb\nc".encode("utf-16")[:-1], "UTF-16: line 3"),
        ("a\n\nb", "line 2 is empty"),
        ("a;b;c", "on one line"),
        ("0: a\n1: b\nc", '"c" does not'),
        ("0: a\n1: b\n1: c", 'class 1 is both "b" and "c"'),
        ("0: a\n99999999999: b", "class 99999999999"),
        ("index,mid,display_name\n0,/m/1,a\n1,/m/2,b\n2,/m/3,c", "3 columns"),
        ('["a",\n"b",\n"c', "line 3 is not JSON"),
        ('{"size": "a"}', "no list of class names"),
        ("[" * 100000 + ",", "nests deeper"),
        ('item { name: "a" }', '"id"'),
        ('<?xml version="1.0"?>\n<a>\n</a>', "markup"),
        ("\n\n", "no labels"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_labels_that_cannot_be_read_are_refused_with_the_cause(labelled, content, words):
    error = labelled(content, status=1)
    assert words in error and "labels.txt" in error


def test_build_refuses_labels_that_no_output_fits(ferrule, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("a\nb\nc\n")
    flags = ["--labels", labels, "-o", tmp_path / "e"]
    assert "3 labels" in ferrule.fails("build", echo(tmp_path / "m.onnx", ["n", 4]), *flags)
    assert not (tmp_path / "e").exists()
    for shape in ([1, 3, 1, 1], [1, 3, 8, 8], [1, 1, 1, 7]):
        ferrule("build", fixed_outputs(tmp_path / "m.onnx", [1, 3, 8, 8], {"y": np.zeros(shape, "f")}), *flags)


def test_a_wide_prototxt_that_is_damaged_is_refused_and_a_comment_may_hold_any_bytes(ferrule, tmp_path):
    text = declare({"x": (1, 3)}) + layer("ReLU")
    (path := tmp_path / "net.prototxt").write_bytes(("# 网络\n" + text).encode("gbk"))
    assert ferrule.json("inspect", path)["outputs"][0]["shape"] == [1, 3]
    path.write_bytes((text + "# \ud800\n").encode("utf-16", "surrogatepass"))
    assert "cannot be read as UTF-16" in ferrule.fails("inspect", path)


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(photo(8, 8)).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.mark.parametrize(
    ("dtype", "flags", "words"),
    [
        ("int8", [], "mean of 128"),
        ("int8", ["--mean", "128", "--scale", "1/128"], "round most of the image away"),
        ("int32", ["--scale", "1/255"], "round most of the image away"),
        ("uint16", ["--mean", "1,2,3"], "from -1 to 254"),
        ("float16", ["--scale", "1000"], "from 0 to 255000"),
        ("bool", [], "cannot hold pixels"),
    ],
)
def test_pixels_that_the_input_cannot_hold_are_refused(ferrule, tmp_path, picture, dtype, flags, words):
    assert words in ferrule.fails("run", echo(tmp_path / "m.onnx", [1, 8, 8, 3], dtype), "--input", picture, *flags)


@pytest.mark.parametrize(("dtype", "mean", "scale"), [("int8", 128, 1), ("int8", 128, 0.75), ("float16", 0, 256)])
def test_pixels_that_fit_are_rounded_to_the_nearest(ferrule, tmp_path, picture, dtype, mean, scale):
    model = echo(tmp_path / "m.onnx", [1, 8, 8, 3], dtype)
    ferrule("run", model, "--input", picture, "--mean", mean, "--scale", scale, "--save", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy")[0], np.rint((photo(8, 8) - float(mean)) * scale))


def test_run_says_when_a_float_input_gets_plain_pixels(ferrule, tmp_path, picture):
    command = ["run", echo(tmp_path / "m.onnx", [1, 3, 8, 8]), "--input", picture]
    assert "from 0 to 255" in ferrule(*command).stderr
    assert "from 0 to 255" not in ferrule(*command, "--scale", "1").stderr


@pytest.mark.parametrize(("dtype", "array"), [("float16", np.float32([1, 1e5])), ("float32", np.float64([1, -1e300]))])
def test_a_float_that_would_become_infinite_is_refused(ferrule, tmp_path, dtype, array):
    np.save(tmp_path / "x.npy", array)
    model = echo(tmp_path / "m.onnx", [2], dtype)
    assert "do not fit: element 1" in ferrule.fails("run", model, "--input", tmp_path / "x.npy")
    special = np.array([np.nan, -np.inf], array.dtype)
    np.testing.assert_array_equal(ferrule.run(model, {"x": special})["y"], special)


def test_the_tensors_of_an_onnx_test_data_set_are_read(ferrule, tmp_path):
    array = np.arange(6, dtype="f").reshape(2, 3)
    onnx.save_tensor(numpy_helper.from_array(array, "x"), tensor := tmp_path / "input_0.pb")
    model = echo(tmp_path / "m.onnx", [2, 3])
    ferrule("run", model, "--input", tensor, "--save", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), array, strict=True)
    assert "the outputs match" in ferrule("compare", model, "--input", tensor, "--expect", tensor).stdout
    for other in ("graph.pb", "x.bin", "x.csv"):
        (tmp_path / other).write_text("1,2,3\n4,5,6\n")
        assert "numpy.save" in ferrule.fails("run", model, "--input", tmp_path / other)


def output_of(ferrule, name, *words):
    command = [ferrule.path.parent / name, *words]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=300, check=False).stdout


def test_no_control_character_reaches_the_terminal(ferrule, tmp_path):
    controls = "\x1b\x7f\x9b\u202e\u2066\u200f"
    name = f"é{controls}2J"
    port = ("float32", [2])
    nodes = [helper.make_node("Neg", ["x"], [name], name)]
    model = save(tmp_path / f"{name}.onnx", nodes, {"x": port}, {name: port}, metadata={name: name})
    unknown = save(tmp_path / f"{name}2.onnx", [helper.make_node(name, ["x"], ["y"], name)], {"x": port}, {"y": port})
    np.save(array := tmp_path / "x.npy", np.float32([1, np.nan]))
    for words in (
        ["ferrule", "inspect", model],
        ["ferrule", "inspect", model, "--json"],
        ["ferrule", "inspect", model, "--html"],
        ["ferrule", "run", model, "--input", array],
        ["ferrule", "compare", model],
        ["ferrule", "bench", model, "--profile", "--seconds", "0"],
        ["ferrule", "run", unknown],
        ["ferrule", "run", model, f"--{name}"],
        ["ferrule", "run", "é".encode() + b"\x9b2J"],
        ["trtexec", f"--onnx={model}", "--dumpOutput", "--verbose", "--warmUp=0", "--duration=0"],
        ["trtexec", f"--onnx={unknown}"],
        ["giexec", f"--onnx={model}", "--warmUp=0"],
    ):
        text = output_of(ferrule, *words).decode()
        assert "é" in text and not set(controls) & set(text), words
    assert ferrule.json("inspect", model)["outputs"][0]["name"] == name


def test_an_lfs_pointer_is_named_with_the_size_of_its_file(ferrule, tmp_path):
    (tmp_path / "m.onnx").write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 5242880\n"
    )
    assert "pointer to a file of 5.0 MiB" in ferrule.fails("inspect", tmp_path / "m.onnx")


def test_a_missing_plugin_is_named_in_each_programs_terms(ferrule, root, tmp_path):
    source = [f"-I{root}/include", root / "examples/plugin/soft_cap.c"]
    subprocess.run(["cc", "-shared", "-fPIC", *source, "-o", tmp_path / "capping.so", "-lm"], check=True)
    port = ("float32", [2])
    model = save(tmp_path / "m.onnx", [helper.make_node("SoftCap", ["x"], ["y"])], {"x": port}, {"y": port})
    ferrule("build", model, "-o", engine := tmp_path / "e", "--plugin", tmp_path / "capping.so")
    assert '--plugin "capping.so"' in ferrule.fails("bench", engine)
    assert b'--plugins="capping.so"' in output_of(ferrule, "trtexec", f"--loadEngine={engine}")
    assert b"--plugins=LIB.so" in output_of(ferrule, "trtexec", f"--onnx={model}")


def test_trtexec_names_its_own_flags(ferrule, tmp_path):
    model = echo(tmp_path / "m.onnx", [2])
    ferrule("build", model, "-o", engine := tmp_path / "e")
    prototxt, _, caffemodel = write(tmp_path, declare({"x": (1, 3)}) + layer("Scale", name="s"), {"s": [[2, 2, 2]]})
    assert b"load it with --loadEngine" in output_of(ferrule, "trtexec", f"--onnx={engine}")
    assert b"give a model with --onnx" in output_of(ferrule, "trtexec", f"--loadEngine={model}")
    swapped = output_of(ferrule, "giexec", f"--deploy={caffemodel}", f"--model={prototxt}")
    assert b"with --model for" in swapped and b"--weights" not in swapped
