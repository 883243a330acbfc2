"""Caffe's files as people have them, and what is said about the wrong ones."""

import numpy as np
import pytest
from caffe_files import blob, caffemodel, declare, layer, noise, run, write
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

X = noise(2, 3, 4, 4)
WEIGHTS = {"conv1": [noise(5, 3, 1, 1).astype(np.float16), noise(5).astype(np.float16)]}
EXPECTED = np.einsum("nchw,kc->nkhw", X, WEIGHTS["conv1"][0][..., 0, 0]) + WEIGHTS["conv1"][1][:, None, None]
CONV = layer("Convolution", "convolution_param { num_output: 5 kernel_size: 1 }", name="conv1")
NET = declare({"x": X.shape}) + CONV
LOOSE = """# naïve comment\rname: 'a' "b";\n\u00a0input: "x",\tinput_dim: [2, 3, 0x4, 04,]
layer: < name: "conv\\061" type: "Convolution" bottom: "x", top: "y", engine: CUDNN
  unknown { path: "C:\\data" rate: -1e-3f }
  convolution_param { num_output: 5, kernel_size: 1, bias_term: True, }, >"""


def result(ferrule, arguments):
    return ferrule.run(arguments[0], {"x": X}, *arguments[1:])["y"]


@pytest.mark.parametrize(
    ("style", "flavour"),
    [
        ("data", "BVLC Caffe"),
        ("double", "BVLC Caffe"),
        ("legacy", "before 1.0"),
        *[(dtype, f"NVCaffe 0.16 or later, as {dtype}") for dtype in ("float64", "float32", "float16")],
    ],
)
def test_every_way_to_store_weights(ferrule, tmp_path, style, flavour):
    arguments = write(tmp_path, NET, WEIGHTS, style=style)
    assert_allclose(result(ferrule, arguments), EXPECTED, atol=1e-6)
    assert flavour in ferrule("inspect", *arguments).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_prototxts_as_people_save_them(ferrule, tmp_path, encoding):
    folder = tmp_path / "模型 é"
    folder.mkdir()
    arguments = write(folder, "", WEIGHTS)
    arguments[0].write_bytes(LOOSE.replace("\n", "\r\n").encode(encoding))
    assert_allclose(result(ferrule, arguments), EXPECTED, atol=1e-6)


def test_v1_layers_phases_and_stages(ferrule, tmp_path):
    text = """
        layers { name: "train" type: DATA top: "x" include { phase: TRAIN } }
        layers { name: "val" type: DATA top: "x" include { phase: TEST stage: "val" } }
        layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 3, 4, 4] } }
                include { not_stage: "val" } }
        layers { name: "conv1" type: CONVOLUTION bottom: "x" top: "y"
                 convolution_param { num_output: 5 kernel_size: 1 } }
        layers { name: "relu" type: 18 bottom: "y" top: "y" include { stage: "deploy" } }
        layers { name: "tanh" type: TANH bottom: "y" top: "y" exclude { phase: TEST } }
        layers { name: "loss" type: SOFTMAX_LOSS bottom: "y" bottom: "label" top: "loss" }"""
    arguments = write(tmp_path, text, WEIGHTS)
    assert_allclose(result(ferrule, arguments), EXPECTED.clip(0), atol=1e-6)
    assert 'only for training: "loss"' in ferrule("inspect", *arguments).stderr


def test_shared_and_frozen_blobs_need_no_weights_of_their_own(ferrule, tmp_path):
    shared = 'param { name: "w" } param { name: "b" } convolution_param { num_output: 5 kernel_size: 1 }'
    grow = "num_output: 5 group: 5 kernel_size: 3 stride: 2 pad: 1 bias_term: false weight_filler { type: 'bilinear' }"
    text = layer("Convolution", shared, tops="a", name="conv1") + layer("Convolution", shared, tops="b", name="twin")
    text += layer("Deconvolution", f"param {{ lr_mult: 0 }} convolution_param {{ {grow} }}", "b")
    ours = run(ferrule, tmp_path, text, {"x": X}, WEIGHTS)["y"]
    assert_allclose(ours[..., ::2, ::2], EXPECTED, atol=1e-6)
    assert_allclose(ours[..., ::2, 1], (EXPECTED[..., 0] + EXPECTED[..., 1]) / 2, atol=1e-6)


def test_a_converters_fixed_batch_does_not_merge_images(ferrule, tmp_path):
    text = layer("Reshape", "reshape_param { shape { dim: 1 dim: -1 dim: 2 } }")
    assert_array_equal(run(ferrule, tmp_path, text, {"x": X}, declared={"x": (1, 3, 4, 4)})["y"], X.reshape(2, -1, 2))


def test_random_weights_keep_a_deep_network_ordinary(ferrule, tmp_path):
    block = "convolution_param { num_output: 16 kernel_size: 3 pad: 1 }"
    text = declare({"x": X.shape}) + layer("Convolution", block)
    for depth in range(30):
        text += layer("Convolution", block, "y", "t", f"c{depth}") + layer("ReLU", "", "t", "y", f"r{depth}")
    assert 0.01 < result(ferrule, [write(tmp_path, text)[0], "--random-weights"]).std() < 100


def test_a_mean_file_is_subtracted_from_an_image(ferrule, tmp_path):
    pixels = noise(4, 4, low=0, high=255).astype(np.uint8)
    mean = noise(1, 1, 4, 4, low=0, high=255)
    Image.fromarray(pixels).save(tmp_path / "in.png")
    (tmp_path / "mean.binaryproto").write_bytes(blob(mean, "legacy"))
    arguments = write(tmp_path, declare({"x": (1, 1, 4, 4)}) + layer("Power"))
    flags = ["--input", tmp_path / "in.png", "--mean", tmp_path / "mean.binaryproto", "--scale", 1]
    ferrule("run", *arguments, *flags, "--save", tmp_path)
    assert_allclose(np.load(tmp_path / "y.npy"), pixels - mean, atol=1e-4)
    assert "mean image, not a model" in ferrule.fails("inspect", tmp_path / "mean.binaryproto")


PYTHON = layer("Python", 'python_param { module: "rpn" layer: "Proposal" }', "y", "rois", "proposal")
MISTAKES = {
    "other_network": (NET, {"conv_1": WEIGHTS["conv1"]}, ["missing_weights", '"conv1"', "line 2", '"conv_1"']),
    "wrong_size": (
        NET.replace("output: 5", "output: 6"),
        WEIGHTS,
        ["line 2", "[6, 3, 1, 1]", "[5, 3, 1, 1]", "num_output"],
    ),
    "transposed": (NET, {"conv1": [noise(3, 5, 1, 1), noise(5)]}, ["[5, 3, 1, 1]", "[3, 5, 1, 1]"]),
    "no_bias": (NET, {"conv1": WEIGHTS["conv1"][:1]}, ["bias", "hold only 1"]),
    "extra_bias": (NET.replace("num_", "bias_term: false num_"), WEIGHTS, ["2 blobs", "bias_term"]),
    "python": (NET + PYTHON, WEIGHTS, ['"Proposal"', "line 3", '--output "y"']),
    "unknown_layers": (
        NET + layer("ROIPooling", "", "y", "a") + layer("ROIPooling", "", "y", "b") + layer("Reorg", "", "a", "c"),
        WEIGHTS,
        ["ROIPooling", "2", "Reorg"],
    ),
    "layer_as_bottom": (NET + layer("ReLU", "", "conv1", "z"), WEIGHTS, ['"conv1"', 'its top "y"']),
    "training_file": (layer("Data", "", "", "x label") + CONV, WEIGHTS, ["training set", "deploy.prototxt"]),
    "solver": ('net: "train.prototxt"', WEIGHTS, ["solver"]),
    "three_dims": ('input: "x" input_dim: [3, 4, 4]\n' + CONV, WEIGHTS, ["3 `input_dim`", "line 1"]),
    "bad_number": (NET.replace("output: 5", "output: five"), WEIGHTS, ['"five"', "line 2, column 84"]),
    "missing_brace": (NET.rstrip("}\n"), WEIGHTS, ['ends inside "layer"', "opens on line 2"]),
    "curly_quotes": ("name: 'é' input: “x”", WEIGHTS, ["line 1, column 18", "straight quotes"]),
    "open_string": ('name: "a\ninput: "x"', WEIGHTS, ["line 1, column 7", "not closed"]),
    "deep_nesting": ("layer {" * 100_000, WEIGHTS, ["nest deeper than the limit of 64"]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(ferrule, tmp_path, name):
    text, weights, words = MISTAKES[name]
    message = ferrule.fails("build", *write(tmp_path, text, weights), "-o", tmp_path / "engine")
    assert [word for word in words if word not in message] == [], message


def test_files_in_the_wrong_places_are_named(ferrule, tmp_path):
    text, _, weights = write(tmp_path, NET + PYTHON, WEIGHTS)
    build = ["build", "-o", tmp_path / "engine"]
    assert "swapped" in ferrule.fails(*build, weights, "--weights", text)
    assert "name its prototxt" in ferrule.fails(*build, weights)
    assert "no caffemodel was given" in ferrule.fails(*build, text, "--output", "y")
    assert "text, such as a prototxt" in ferrule.fails(*build, text, "--weights", text)
    assert '"y"' in ferrule.fails(*build, text, "--weights", weights, "--output", "conv1")
    assert 'do not need: "proposal"' in ferrule(*build, text, "--weights", weights, "--output", "y").stderr
    weights.write_bytes(caffemodel(WEIGHTS)[:-9])
    assert "corrupt_file" in ferrule.fails(*build, text, "--weights", weights)
