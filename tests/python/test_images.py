"""Decoding and preprocessing, against Pillow."""

import os
import subprocess

import numpy as np
import pytest
from cli_models import echo, fixed_outputs, photo
from PIL import Image, ImageOps

PHOTO = Image.fromarray(photo(45, 70))
OPEN_NHWC = ["n", "h", "w", 3]


@pytest.fixture
def prepared(ferrule, tmp_path):
    """The input that a model of this shape gets from the files."""

    def run(shape, files, *flags, dtype="float32"):
        ferrule("run", echo(tmp_path / "m.onnx", shape, dtype), "--input", *files, "--save-input", tmp_path, *flags)
        return np.load(tmp_path / "x.npy")

    return run


@pytest.fixture
def picture(tmp_path):
    PHOTO.save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def as_viewed(path):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))


@pytest.mark.parametrize(
    ("suffix", "mode", "options"),
    [("png", mode, {}) for mode in ("RGB", "L", "P", "1", "RGBA", "LA")]
    + [("png", "P", {"transparency": 3}), ("jpg", "RGB", {"progressive": True})]
    + [("jpg", mode, {}) for mode in ("RGB", "L", "CMYK")]
    + [("bmp", mode, {}) for mode in ("RGB", "P", "L", "1")]
    + [("ppm", mode, {}) for mode in ("RGB", "L", "1")],
)
def test_images_read_as_a_viewer_shows_them(prepared, tmp_path, suffix, mode, options):
    image = PHOTO.convert(mode)
    if mode.endswith("A"):
        image.putalpha(PHOTO.getchannel(0))
    image.save(path := tmp_path / f"image.{suffix}", **options)
    np.testing.assert_allclose(prepared(OPEN_NHWC, [path])[0], as_viewed(path), atol=1)


@pytest.mark.parametrize(("suffix", "orientation"), [("jpg", code) for code in range(1, 9)] + [("png", 6)])
def test_exif_turns_an_image_upright(prepared, tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    PHOTO.save(path := tmp_path / f"image.{suffix}", exif=exif)
    np.testing.assert_allclose(prepared(OPEN_NHWC, [path])[0], as_viewed(path), atol=1)


@pytest.mark.parametrize("suffix", ["png", "pgm"])
def test_sixteen_bits_are_scaled_to_eight(prepared, tmp_path, suffix):
    values = np.linspace(0, 65535, 12, dtype=np.uint16).reshape(3, 4)
    Image.fromarray(values).save(path := tmp_path / f"deep.{suffix}")
    np.testing.assert_array_equal(prepared([1, 1, 3, 4], [path])[0, 0], np.round(values / 257))


def test_a_text_pgm_is_scaled_by_its_maximum(prepared, tmp_path):
    (path := tmp_path / "text.pgm").write_bytes(b"P2\r\n# a comment\r\n3 1\r\n15\r\n0 5 15")
    assert prepared([1, 3], [path]).tolist() == [[0, 85, 255]]


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "ppm"])
@pytest.mark.parametrize("share", [0, 0.01, 0.7])
def test_an_image_that_is_cut_short_is_refused(ferrule, tmp_path, suffix, share):
    PHOTO.save(path := tmp_path / f"image.{suffix}")
    os.truncate(path, int(path.stat().st_size * share))
    assert path.name in ferrule.fails("run", echo(tmp_path / "m.onnx", OPEN_NHWC), "--input", path)


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(16, 23), (100, 81), (45, 9)])
def test_resizing_gives_pillows_pixels(prepared, picture, name, size):
    expected = PHOTO.resize(size[::-1], Image.Resampling[name.upper()])
    np.testing.assert_array_equal(prepared([1, *size, 3], [picture], "--filter", name, dtype="uint8")[0], expected)


def test_shape_sets_the_size_of_an_open_input(ferrule, prepared, picture, tmp_path):
    assert prepared(OPEN_NHWC, [picture], "--shape", "x=1x8x9x3").shape == (1, 8, 9, 3)
    ferrule("build", tmp_path / "m.onnx", "-o", tmp_path / "e")
    assert 'no input "z"' in ferrule.fails("run", tmp_path / "e", "--input", picture, "--shape", "z=1x8x9x3")


def test_grey_inputs_get_pillows_luma(prepared, picture):
    np.testing.assert_array_equal(prepared(["n", 45, 70], [picture])[0], PHOTO.convert("L"))


def test_an_engine_keeps_its_preprocessing_and_a_flag_overrides_it(ferrule, picture, tmp_path):
    flags = ["--resize", "30", "--channels", "bgr", "--mean", "1,2,3", "--scale", "1/2,1/4,8"]
    ferrule("build", echo(tmp_path / "m.onnx", [1, 3, 24, 24]), "-o", tmp_path / "e", *flags)
    crop = np.asarray(PHOTO.resize((46, 30), Image.Resampling.BILINEAR))[3:27, 11:35, ::-1]
    for more, scale in (([], [0.5, 0.25, 8]), (["--scale", "2"], 2)):
        ferrule("run", tmp_path / "e", "--input", picture, "--save", tmp_path, *more)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy")[0].transpose(1, 2, 0), (crop - [1.0, 2, 3]) * scale)


def test_a_mean_image_is_cut_to_its_centre(prepared, picture, tmp_path):
    mean = np.random.default_rng(0).uniform(0, 255, (3, 49, 72)).astype("f")
    np.save(tmp_path / "mean.npy", mean)
    expected = np.asarray(PHOTO).transpose(2, 0, 1) - mean[:, 2:47, 1:71]
    np.testing.assert_array_equal(prepared([1, 3, 45, 70], [picture], "--mean", tmp_path / "mean.npy")[0], expected)


def test_a_folder_forms_batches_in_the_order_of_its_names(ferrule, tmp_path):
    (folder := tmp_path / "images").mkdir()
    (folder / "notes.txt").write_text("not an image")
    images = [photo(8, 12, seed) for seed in range(5)]
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{index}.png")
    done = ferrule("run", echo(tmp_path / "m.onnx", OPEN_NHWC), "--input", folder, "--batch", 2, "--save", tmp_path)
    assert "notes.txt" in done.stderr and len(done.stdout.splitlines()) == 3
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), images)


def test_images_of_two_sizes_cannot_share_a_batch(ferrule, picture, tmp_path):
    PHOTO.resize((9, 9)).save(small := tmp_path / "small.png")
    message = ferrule.fails("run", echo(tmp_path / "m.onnx", OPEN_NHWC), "--input", picture, small, "--batch", 2)
    assert "small.png" in message and "resize" in message


@pytest.mark.parametrize("form", ["classes first", "classes last", "numbers", "probability"])
def test_a_mask_tints_the_pixels_of_each_class(ferrule, picture, tmp_path, form):
    classes = np.zeros((1, 9, 14), np.int64)
    classes[:, 3:, 8:] = 1
    scores = np.eye(3, dtype="f")[classes]
    forms = {"classes first": scores.transpose(0, 3, 1, 2), "classes last": scores, "numbers": classes}
    output = forms.get(form, np.float32(0.2 + 0.6 * classes[None]))
    model = fixed_outputs(tmp_path / "m.onnx", [1, 3, 18, 28], {"y": output})
    ferrule("run", model, "--input", picture, "--mask", tmp_path / "mask.png")
    tinted = (np.asarray(Image.open(tmp_path / "mask.png")) != PHOTO).any(axis=2)
    np.testing.assert_array_equal(tinted, np.kron(classes[0], np.ones((5, 5))))


def test_the_cpp_example_segments_a_batch_of_64(ferrule, picture, tmp_path):
    program = ferrule.path.with_name("segment_example")
    if not program.exists():
        pytest.skip("segment_example is not built; make test builds it")
    # Each colour is the score of a class, so red pixels are background.
    model = echo(tmp_path / "m.onnx", [1, 3, 256, 512])
    Image.new("RGB", (8, 8), "red").save(red := tmp_path / "red.png")
    subprocess.run([program, model, tmp_path, *[picture] * 63, red], check=True)
    assert (np.asarray(Image.open(tmp_path / "62.png")) != PHOTO).any()
    np.testing.assert_array_equal(Image.open(tmp_path / "63.png"), Image.open(red))
    failed = subprocess.run([program, model, tmp_path, model], capture_output=True, text=True, check=False)
    assert failed.returncode == 1 and "wrong_format" in failed.stderr


def test_caffes_mean_file_is_subtracted(ferrule, corpus, tmp_path):
    """The case's input is whole pixels less that mean, so a white image shows the mean and gives the pixels back."""
    case = corpus / "caffe/lenet_digits"
    flags = ["--weights", case / "snapshot_iter_28140.caffemodel", "--mean", case / "mean.binaryproto"]
    ferrule("build", case / "deploy.prototxt", "-o", tmp_path / "e", *flags)
    Image.new("L", (28, 28), 255).save(path := tmp_path / "digit.png")
    ferrule("run", tmp_path / "e", "--input", path, "--save-input", tmp_path)
    pixels = np.load(case / "x.npy")[3, 0] + 255 - np.load(tmp_path / "data.npy")[0, 0]
    Image.fromarray(pixels.round().astype(np.uint8)).save(path)
    ferrule("run", tmp_path / "e", "--input", path, "--save", tmp_path, "--save-input", tmp_path)
    assert np.load(tmp_path / "data.npy").min() < -100
    np.testing.assert_allclose(np.load(tmp_path / "softmax.npy")[0], np.load(case / "y.npy")[3], atol=1e-5)
