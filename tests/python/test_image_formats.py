"""WebP and TIFF, orientation in every format that can carry one, and files that only start like images."""

import os
import struct
import zlib

import numpy as np
import pytest
from cli_models import echo, photo
from PIL import Image, ImageOps, PngImagePlugin

PHOTO = Image.fromarray(photo(45, 70))


@pytest.fixture
def model(tmp_path):
    return echo(tmp_path / "m.onnx", ["n", "h", "w", 3])


@pytest.fixture
def read(ferrule, model, tmp_path):
    def run(path):
        ferrule("run", model, "--input", path, "--save", tmp_path / "saved")
        return np.load(tmp_path / "saved/y.npy")[0]

    return run


def over_white(image):
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")))[..., :3]


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


def turned(orientation):
    image = PHOTO.copy()
    image.info["exif"] = exif_of(orientation).tobytes()
    return ImageOps.exif_transpose(image)


@pytest.mark.parametrize(
    ("suffix", "mode", "options"),
    [("webp", mode, {"lossless": lossless}) for mode in ("RGB", "RGBA") for lossless in (False, True)]
    + [("tif", mode, {}) for mode in ("RGB", "L", "P", "1", "RGBA", "LA", "CMYK", "RGBX")]
    + [("tif", "RGB", {"compression": name}) for name in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")]
    + [("tif", "1", {"compression": "group4"}), ("tif", "RGB", {"big_tiff": True})],
)
def test_webp_and_tiff_read_as_a_viewer_shows_them(read, tmp_path, suffix, mode, options):
    image = PHOTO.convert(mode)
    if mode.endswith("A"):
        image.putalpha(PHOTO.getchannel(0))
    image.save(path := tmp_path / f"image.{suffix}", **options)
    np.testing.assert_allclose(read(path), over_white(Image.open(path)), atol=1)


@pytest.mark.parametrize("order", ["<u2", ">u2"])
def test_a_tiffs_sixteen_bits_are_scaled_to_eight(read, tmp_path, order):
    values = np.linspace(0, 65535, 12).astype(order).reshape(3, 4)
    Image.fromarray(values).save(path := tmp_path / "deep.tif")
    np.testing.assert_allclose(read(path)[..., 0], values / 257, atol=1)


@pytest.mark.parametrize("suffix", ["webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_turns_webp_and_tiff_upright(read, tmp_path, suffix, orientation):
    PHOTO.save(path := tmp_path / f"image.{suffix}", exif=exif_of(orientation), lossless=True)
    np.testing.assert_array_equal(read(path), turned(orientation))


@pytest.mark.parametrize("place", ["after the pixels", "as text", "as a long number"])
def test_a_pngs_exif_is_found_wherever_programs_put_it(read, tmp_path, place):
    exif, path, text = exif_of(6).tobytes(), tmp_path / "image.png", PngImagePlugin.PngInfo()
    if place == "as text":
        text.add_text("Raw profile type exif", f"\nexif\n{len(exif):8}\n{exif[:9].hex()}\n{exif[9:].hex()}\n", zip=True)
    PHOTO.save(path, pnginfo=text)
    if place != "as text":
        long_form = b"MM\0*" + struct.pack(">IHHHIII", 8, 1, 0x112, 4, 1, 6, 0)
        chunk = b"eXIf" + (exif[6:] if place == "after the pixels" else long_form)
        whole = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        path.write_bytes(path.read_bytes()[:-12] + whole + path.read_bytes()[-12:])
    np.testing.assert_array_equal(read(path), turned(6))


@pytest.mark.parametrize("suffix", ["webp", "tif"])
@pytest.mark.parametrize("share", [0.01, 0.7])
def test_an_image_that_is_cut_short_is_refused(ferrule, model, tmp_path, suffix, share):
    PHOTO.save(path := tmp_path / f"image.{suffix}")
    os.truncate(path, int(path.stat().st_size * share))
    message = ferrule.fails("run", model, "--input", path)
    assert path.name in message and message.count("error[") == 1


@pytest.mark.parametrize(("suffix", "cause"), [("webp", "animation"), ("tif", "several pages")])
def test_no_picture_of_several_is_dropped_silently(ferrule, model, tmp_path, suffix, cause):
    PHOTO.save(path := tmp_path / f"image.{suffix}", save_all=True, append_images=[ImageOps.flip(PHOTO)])
    assert cause in ferrule.fails("run", model, "--input", path)


def test_a_tiff_of_floats_is_refused(ferrule, model, tmp_path):
    PHOTO.convert("F").save(path := tmp_path / "image.tif")
    assert "floating-point" in ferrule.fails("run", model, "--input", path)


@pytest.mark.parametrize(
    "text", ["BMW cars, 2024\nand some more words\n", "BM", "P1 is done\n", "P2P\n", "P3 12 cars\n"]
)
def test_text_that_starts_like_an_image_is_passed_over_in_a_folder(read, tmp_path, text):
    (folder := tmp_path / "images").mkdir()
    (folder / "notes.txt").write_text(text)
    PHOTO.save(folder / "no ending", "bmp")
    np.testing.assert_array_equal(read(folder), PHOTO)


@pytest.mark.parametrize("size", [(15, 23), (100, 81), (45, 9), (1, 1)])
def test_the_linear_filter_gives_opencvs_pixels(ferrule, tmp_path, size):
    cv2 = pytest.importorskip("cv2")
    PHOTO.save(path := tmp_path / "image.png")
    flags = ["--filter", "linear", "--channels", "bgr", "--save", tmp_path / "saved"]
    ferrule("run", echo(tmp_path / "m.onnx", [1, 3, *size]), "--input", path, *flags)
    expected = cv2.resize(np.asarray(PHOTO), size[::-1])[..., ::-1].transpose(2, 0, 1)
    np.testing.assert_allclose(np.load(tmp_path / "saved/y.npy")[0], expected, atol=1)
