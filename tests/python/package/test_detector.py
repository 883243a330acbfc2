"""ferrule.Detector on images as callers hold them, and its richer results."""

import io
import pickle
import shutil
import subprocess

import ferrule
import numpy as np
import pytest
from onnx import helper
from PIL import Image, ImageOps

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8))


@pytest.fixture(scope="module")
def engine(model):
    """An SSD whose three scores are the mean of each channel in the image's top left quarter."""
    text = """(float[N, 3, 8, 8] image) => (float[N, 1, 3, 7] found) {
        corner = Slice(image, starts, ends, axes)
        means = ReduceMean(corner, axes)
        column = Transpose<perm = [0, 2, 1, 3]>(means)
        scores = Mul(column, pick)
        found = Add(scores, rows)
    }"""
    rows = np.float32([[0, number, 0, 0, 0, 1, 1] for number in range(3)])
    slicing = {"starts": np.int64([0, 0]), "ends": np.int64([4, 4]), "axes": np.int64([2, 3])}
    return ferrule.build(model(text, rows=rows, pick=np.eye(7, dtype="f")[2], **slicing), device="cpu")


def detector_of(engine, **options):
    return ferrule.Detector(engine, threshold=0, mean=0, scale="1/255", **options)


def reopened(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return Image.open(file)


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "HSV", "RGBX", "1"])
def test_a_pil_image_of_any_mode_is_read_by_its_colours(engine, mode):
    image = PHOTO.convert(mode)
    assert detector_of(engine)(image) == detector_of(engine)(np.asarray(image.convert("RGB")))


def test_transparency_lies_over_white(engine):
    clear_palette = reopened(Image.new("P", (10, 6), 0), "png", transparency=0)
    for image in (clear_palette, *(Image.new(mode, (10, 6)) for mode in ("RGBA", "LA", "RGBa", "La"))):
        assert [box.score for box in detector_of(engine)(image)] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("kind", ["png", "tiff", "ppm"])
def test_sixteen_bits_are_scaled_to_eight(engine, kind):
    image = reopened(Image.fromarray(np.full((6, 10), 51 * 257, np.uint16)), kind)
    assert [box.score for box in detector_of(engine)(image)] == pytest.approx([0.2] * 3)


@pytest.mark.parametrize("kind", ["png", "tiff", "webp"])
def test_a_pil_image_is_turned_upright_once(engine, kind):
    exif, detector = Image.Exif(), detector_of(engine)
    exif[0x112] = 6
    expected = detector(np.rot90(np.asarray(PHOTO), -1))
    image = reopened(PHOTO, kind, exif=exif, lossless=True)
    assert detector(image) == detector(image.convert("RGB")) == detector(ImageOps.exif_transpose(image)) == expected


@pytest.mark.parametrize("image", [PHOTO.convert("F"), PHOTO.convert("I"), "photo.jpg", np.zeros((3, 6, 10), "B")])
def test_what_has_no_certain_pixels_is_refused(engine, image):
    with pytest.raises(ferrule.InputError):
        detector_of(engine)(image)


def test_a_view_of_bgr_pixels_is_read_as_its_copy(engine):
    view = np.asarray(PHOTO)[1:, 2:, ::-1]
    for options in ({}, {"channels": "bgr"}):
        assert detector_of(engine, **options)(view) == detector_of(engine, **options)(view.copy())


@pytest.mark.parametrize("batch", [0, 3, 16])
def test_a_list_or_a_batch_gives_each_images_own_results(engine, batch):
    images = np.random.default_rng(1).integers(0, 256, (7, 9, 12, 3), np.uint8)
    detector = detector_of(engine, batch=batch)
    for given in (images, [*images, PHOTO]):
        for found, image in zip(detector(given), given, strict=True):
            np.testing.assert_allclose([box[:6] for box in found], [box[:6] for box in detector(image)], rtol=1e-5)
    assert detector([]) == []


def test_labels_come_from_a_list_a_map_or_a_file(engine, tmp_path):
    (tmp_path / "names.txt").write_text("red\ngreen\nblue\n")
    for labels in (["red", "green", "blue"], {2: "blue", 0: "red"}, tmp_path / "names.txt"):
        found = detector_of(engine, labels=labels, classes=["blue", 0])(PHOTO)
        assert {(box.class_id, box.label) for box in found} == {(0, "red"), (2, "blue")}
    with pytest.raises(ferrule.InputError, match="only 2 class names"):
        detector_of(engine, labels=["red", "green"])(PHOTO)


def busy_yolo(model, rows, metadata, poison=0.5):
    """A table of candidates whose scores are the colours of patches of the input, in 6 classes."""
    boxes = np.random.default_rng(0).uniform(8, 56, (1, 4, rows)).astype("f")
    order = "0, 1, 2" if rows == 84 else "0, 2, 1"
    text = f"""(float[N, 3, 64, 64] x) => (float[N, a, b] table) {{
        means = AveragePool<kernel_shape = [14, 12], strides = [10, 4]>(x)
        both = Concat<axis = 1>(means, means)
        flat = Reshape(both, shape)
        wide = Tile(flat, repeats)
        scores = Mul(wide, weights)
        nought = Slice(scores, first, last, last_axis)
        zeros = Sub(nought, nought)
        places = Add(boxes, zeros)
        fields = Concat<axis = 1>(places, scores)
        table = Transpose<perm = [{order}]>(fields)
    }}"""
    weights = np.random.default_rng(1).uniform(0.3, 1, (6, rows)).astype("f")
    weights[2] = poison
    slicing = {"first": np.int64([0]), "last": np.int64([4]), "last_axis": np.int64([1])}
    shapes = {"shape": np.int64([0, 6, 84]), "repeats": np.int64([1, 1, rows // 84])}
    made = model(text, boxes=boxes, weights=weights, **slicing, **shapes)
    helper.set_model_props(made, metadata)
    return made


def engine_on(device, model):
    try:
        return ferrule.build(model, device=device)
    except ferrule.DeviceError as error:
        if error.code != "no_device":
            raise
        pytest.skip("there is no GPU")


def assert_alike(found, expected, atol):
    assert len(expected) > 5
    np.testing.assert_allclose([box[:6] for box in found], [box[:6] for box in expected], atol=atol)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("rows", "metadata"), [(84, {}), (84, {"task": "obb"}), (252, {})], ids=["v8", "obb", "v5"])
def test_the_devices_own_preparation_and_choice_of_classes_change_nothing(model, device, rows, metadata):
    engine = engine_on(device, busy_yolo(model, rows, metadata))
    images = list(np.random.default_rng(2).integers(0, 256, (5, 50, 90, 3), np.uint8))
    images += [images[0][..., ::-1], PHOTO.convert("L")]
    options = {"threshold": 0.1, "channels": "bgr", "mean": [-3, -2, -1], "scale": 1 / 260}
    on_host = ferrule.Detector(engine, on_device=False, batch=1, **options)
    for found, image in zip(ferrule.Detector(engine, on_device=True, batch=4, **options)(images), images, strict=True):
        assert_alike(found, on_host(image), atol=1e-4)
    for poison, cause in ((9, "a score is"), (-1, "a score is -"), (np.nan, "NaN")):
        with pytest.raises(ferrule.ModelError, match=cause):
            ferrule.Detector(engine_on(device, busy_yolo(model, rows, metadata, poison)), on_device=True)(images[0])


def fixed_detector(model, metadata, fields, device="cpu", **more):
    table = np.zeros((1, len(fields), 21), "f")
    table[0, :, 9] = fields
    outputs = {"table": table} | more
    ports = ", ".join(f"float{list(array.shape)} {name}_out" for name, array in outputs.items())
    sums = "\n".join(f"{name}_out = Add({name}, nought)" for name in outputs)
    nought = "most = ReduceMax<keepdims = 0>(x)\n nought = Sub(most, most)"
    made = model(f"(float[1, 3, 32, 32] x) => ({ports}) {{ {nought}\n{sums} }}", **outputs)
    helper.set_model_props(made, metadata)
    return ferrule.Detector(engine_on(device, made))


def test_masks_key_points_and_rotated_boxes_are_given_and_drawn(model):
    image, box = np.zeros((128, 128, 3), np.uint8), [16, 16, 16, 8, 0.9]
    segmenter = fixed_detector(model, {}, [*box, 1], prototypes=np.ones((1, 1, 8, 8), "f"))
    (found,) = pickle.loads(pickle.dumps(segmenter(image)))
    assert len(found) == 7 and found.keypoints is None and found.rotated is None
    assert found.mask.shape == (128, 128) and found.mask[48:80, 32:96].all() and found.mask.sum() == 32 * 64
    assert segmenter.draw(image, [found])[found.mask].any(axis=1).all() and not image.any()

    poser = fixed_detector(model, {"kpt_shape": "[1, 3]"}, [*box, 28, 29, 0.75])
    assert poser(image)[0].keypoints.tolist() == [[112, 116, 0.75]] and poser.draw(image)[116, 112].any()

    turner = fixed_detector(model, {"task": "obb"}, [*box, np.pi / 2])
    (found,) = turner(image)
    assert found.mask is None and found.rotated == pytest.approx((64, 64, 64, 32, np.pi / 2))
    np.testing.assert_allclose(found.rotated.corners, [[48, 96], [80, 96], [80, 32], [48, 32]], atol=1e-4)
    assert turner.draw(image)[96, 64].any()


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_a_videos_frames_come_with_their_times(engine, tmp_path):
    source = ["-f", "lavfi", "-i", "testsrc=size=64x48:rate=4", "-frames:v", "5"]
    subprocess.run(["ffmpeg", "-v", "error", *source, tmp_path / "a.mkv"], check=True)
    detector = detector_of(engine)
    frames = list(detector.video(tmp_path / "a.mkv"))
    assert [(frame.number, frame.time) for frame in frames] == [(i, i / 4) for i in range(5)]
    assert all(frame.image.shape == (48, 64, 3) and frame.detections == detector(frame.image) for frame in frames)
    with pytest.raises(ferrule.FileError, match="none.mp4"):
        next(detector.video(tmp_path / "none.mp4"))
