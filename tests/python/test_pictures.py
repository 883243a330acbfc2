"""`run` on models that give images, on video, and with preprocessing from metadata and configs."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from cli_models import echo, fixed_outputs, photo, save
from onnx import helper
from PIL import Image

PHOTO = Image.fromarray(photo(48, 80))
OPEN = [1, 3, "h", "w"]


@pytest.fixture
def picture(tmp_path):
    PHOTO.save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def linear(path, gain, offset, shape=OPEN, metadata=None):
    nodes = [helper.make_node("Mul", ["x", "gain"], ["product"]), helper.make_node("Add", ["product", "offset"], ["y"])]
    constants = {"gain": np.float32(gain), "offset": np.float32(offset)}
    return save(path, nodes, {"x": ("float32", shape)}, {"y": ("float32", shape)}, constants, metadata)


@pytest.mark.parametrize(
    ("gain", "offset", "flags"),
    [
        (1, 0, []),
        (1, 0, ["--channels", "bgr", "--mean", "104,117,123", "--scale", "1/58,1/57,1/56"]),
        (255, 0, ["--scale", "1/255"]),
        (2, -1, ["--scale", "1/255"]),
        (1 / 255, 0, []),
        (58 / 255, 120 / 255, ["--mean", "120", "--scale", "1/58"]),
        (4, 7, ["--range", "7,1027"]),
    ],
)
def test_an_image_comes_back_whatever_range_the_model_gives(ferrule, picture, tmp_path, gain, offset, flags):
    ferrule("run", linear(tmp_path / "m.onnx", gain, offset), "--input", picture, "-o", tmp_path / "out.png", *flags)
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), PHOTO)


def test_a_letterboxs_margins_are_left_out(ferrule, picture, tmp_path):
    model = echo(tmp_path / "m.onnx", [1, 80, 80, 3], "uint8")
    ferrule("run", model, "--input", picture, "--resize", "letterbox", "-o", f"{tmp_path}/out/")
    np.testing.assert_array_equal(Image.open(tmp_path / "out/photo.png"), PHOTO)


def test_enlarged_luma_keeps_the_images_colours(ferrule, tmp_path):
    colours = np.uint8([[(200, 90, 60), (70, 180, 90)], [(60, 80, 190), (150, 150, 70)]])
    Image.fromarray(colours).resize((40, 24), Image.NEAREST).save(tmp_path / "a.png")
    nodes = [
        helper.make_node("Resize", ["x", "", "twice"], ["large"]),
        helper.make_node("Add", ["large", "ten"], ["y"]),
    ]
    ports = {"x": ("float32", [1, 1, 24, 24])}, {"y": ("float32", [1, 1, 48, 48])}
    model = save(tmp_path / "m.onnx", nodes, *ports, {"twice": np.float32([1, 1, 2, 2]), "ten": np.float32(10)})
    ferrule("run", model, "--input", tmp_path / "a.png", "--crop", 24, "-o", tmp_path / "out.png")
    np.testing.assert_array_equal(np.array(Image.open(tmp_path / "out.png"))[18:30:11, 18:30:11], colours + 10)


def test_a_depth_is_stretched_from_black_to_white(ferrule, picture, tmp_path):
    levels = np.arange(256, dtype="f").reshape(1, 16, 16)
    model = fixed_outputs(tmp_path / "m.onnx", [1, 3, 16, 16], {"depth": 900 + 7 * levels})
    ferrule("run", model, "--input", picture, "-o", tmp_path / "out.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), levels[0])


@pytest.mark.parametrize("shape", [(1, 1000), (1, 84, 8400), (1, 1, 100, 7), (1, 21, 16, 16)])
def test_other_outputs_are_no_pictures(ferrule, picture, tmp_path, shape):
    model = fixed_outputs(tmp_path / "m.onnx", [1, 3, 16, 16], {"y": np.zeros(shape, "f")})
    assert "no output is an image" in ferrule.fails("run", model, "--input", picture, "-o", tmp_path / "out.png")


def test_a_picture_never_replaces_its_image_or_its_mask(ferrule, picture, tmp_path):
    model, other = echo(tmp_path / "m.onnx", OPEN), tmp_path / "out.png"
    for flags in (["-o", picture], ["-o", other, "--mask", other]):
        assert "invalid_argument" in ferrule.fails("run", model, "--input", picture, *flags)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_a_video_is_segmented_and_transformed(ferrule, tmp_path):
    source = ["-f", "lavfi", "-i", "color=0x2020c0:size=64x48:rate=5", "-frames:v", "3"]
    subprocess.run(["ffmpeg", "-v", "error", *source, tmp_path / "blue.mkv"], check=True)
    flags = ["--mask", tmp_path / "mask%d.png", "-o", tmp_path / "negative%02d.png", "--range", "0,255"]
    ferrule(
        "run",
        linear(tmp_path / "m.onnx", [[[-1]], [[1]], [[-1]]], [[[255]], [[200]], [[255]]]),
        "--input",
        tmp_path / "blue.mkv",
        *flags,
    )
    np.testing.assert_allclose(np.asarray(Image.open(tmp_path / "negative03.png"))[9, 9], [223, 232, 63], atol=4)
    # Green has the best score, and class 1 is tinted with 0xff4f5e.
    np.testing.assert_allclose(np.asarray(Image.open(tmp_path / "mask3.png"))[9, 9], [143, 55, 143], atol=3)


@pytest.fixture
def prepared(ferrule, picture, tmp_path):
    """The input, as height, width and channels, that a model gets from the photograph."""

    def run(*flags, shape=OPEN, metadata=None):
        model = linear(tmp_path / "m.onnx", 1, 0, shape, metadata)
        ferrule("run", model, "--input", picture, "--save", tmp_path / "saved", *flags)
        return np.load(tmp_path / "saved/y.npy")[0].transpose(1, 2, 0)

    return run


def resized(height, width, name="BILINEAR"):
    return np.asarray(PHOTO.resize((width, height), Image.Resampling[name])) / 255


MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TIMM = {"input_size": [3, 32, 32], "interpolation": "bicubic", "crop_pct": 0.875, "mean": MEAN, "std": STD}
HUGGING_FACE = {"do_normalize": True, "do_resize": True, "image_mean": MEAN, "image_std": STD}
CONFIGS = {
    "timm": ({"pretrained_cfg": TIMM}, resized(36, 60, "BICUBIC")[2:34, 14:46]),
    "timm, squashed": ({"pretrained_cfg": TIMM | {"crop_mode": "squash"}}, resized(36, 36, "BICUBIC")[2:34, 2:34]),
    "ViT": (HUGGING_FACE | {"size": 32}, resized(32, 32)),
    "sides": (HUGGING_FACE | {"size": {"height": 20, "width": 30}, "resample": 3}, resized(20, 30, "BICUBIC")),
    "ConvNeXt": (HUGGING_FACE | {"size": 32, "crop_pct": 0.875}, resized(36, 60)[2:34, 14:46]),
    "CLIP": (
        HUGGING_FACE
        | {"size": {"shortest_edge": 24}, "do_center_crop": True, "crop_size": {"height": 20, "width": 20}},
        resized(24, 40)[2:22, 10:30],
    ),
    "MaskFormer": (HUGGING_FACE | {"size": 32, "size_divisor": 16}, resized(32, 32)),
    "older MobileViT": (
        HUGGING_FACE | {"size": 32, "feature_extractor_type": "MobileViTFeatureExtractor", "do_flip_channels": True},
        resized(32, 32)[..., ::-1],
    ),
    "DETR": (HUGGING_FACE | {"size": {"shortest_edge": 36, "longest_edge": 50}}, resized(30, 50)),
}


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_config_gives_the_preprocessing(prepared, tmp_path, kind):
    config, pixels = CONFIGS[kind]
    (path := tmp_path / "config.json").write_text(json.dumps(config), "utf-16" if kind == "ViT" else "utf-8-sig")
    np.testing.assert_allclose(prepared("--config", path), (pixels - MEAN) / STD, atol=1e-5)


def test_a_shorter_side_with_a_limit_never_crops(prepared):
    np.testing.assert_allclose(prepared("--resize", "36..50", shape=[1, 3, 20, 20]) / 255, resized(20, 20), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"model_type": "vit"}', "preprocessor_config.json"),
        ('{"size": 32, "do_normalize": true}', "not found"),
        ('{"size": 32, "keep_aspect_ratio": true}', "keep_aspect_ratio"),
        ('{"size": {"shortest_edge": 32}, "size_divisor": 32}', "size_divisor 32"),
        ('{"size": 40, "ensure_multiple_of": 14}', "ensure_multiple_of 14"),
        ('{"size": 32, "do_grayscale": true}', "do_grayscale"),
        ('{"size": 32, "image_processor_type": "PerceiverImageProcessor"}', "Perceiver"),
        ('{"size": "large"}', "cannot be read"),
        ('{"size": 32,', "cannot be read"),
        ("[" * 100, "deeper"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(ferrule, picture, tmp_path, text, cause):
    (path := tmp_path / "config.json").write_text(text)
    message = ferrule.fails("run", echo(tmp_path / "m.onnx", OPEN), "--input", picture, "--config", path)
    assert cause in message and "config.json" in message


def test_metadata_gives_the_preprocessing_and_a_flag_overrides_it(prepared):
    classifier = {"author": "Ultralytics", "task": "classify", "imgsz": "[24, 24]"}
    np.testing.assert_allclose(prepared(metadata=classifier), resized(24, 40)[:, 8:32], atol=1e-6)
    detector = classifier | {"task": "detect", "imgsz": "[80, 80]"}
    letterboxed = np.pad(PHOTO, [(16, 16), (0, 0), (0, 0)], constant_values=114)
    np.testing.assert_allclose(prepared(metadata=detector), letterboxed / 255, atol=1e-6)
    np.testing.assert_allclose(prepared("--mean", 1, metadata=detector), letterboxed - 1.0)
    denoted = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "Normalized_1_1"}
    np.testing.assert_allclose(prepared(metadata=denoted), np.asarray(PHOTO)[..., ::-1] / 127.5 - 1, atol=1e-6)
