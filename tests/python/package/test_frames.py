"""NV12 frames, and frames that are on the GPU already."""

import json
import shutil
import subprocess
from pathlib import Path

import ferrule
import numpy as np
import onnx
import pytest
from test_detector import PHOTO, assert_alike, busy_yolo, engine_on, fixed_detector

PROGRAM = Path(ferrule.__file__).parents[2] / "bin/ferrule"
PLANES = np.random.default_rng(3).integers(0, 256, (108, 90), np.uint8)


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def detector(request, model):
    return ferrule.Detector(engine_on(request.param, busy_yolo(model, 84, {})), threshold=0.1)


def rgb_of(planes, red, blue, full_range):
    """By the definition, in floating point."""
    height = len(planes) * 2 // 3
    luma = (planes[:height] - 16.0 * (not full_range)) / (255 if full_range else 219)
    chroma = (planes[height:].reshape(height // 2, -1, 2) - 128.0) / (255 if full_range else 224)
    u, v = chroma.repeat(2, 0).repeat(2, 1).transpose(2, 0, 1)
    r, b = luma + 2 * (1 - red) * v, luma + 2 * (1 - blue) * u
    return np.clip(255 * np.dstack([r, (luma - red * r - blue * b) / (1 - red - blue), b]), 0, 255)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [("bt601", 0.299, 0.114), ("bt709", 0.2126, 0.0722), ("bt2020", 0.2627, 0.0593)]
)
def test_nv12_is_read_by_its_colours(detector, matrix, red, blue, full_range):
    frame = ferrule.Nv12(PLANES, matrix, full_range)
    shown = detector.draw(frame, [])
    np.testing.assert_allclose(shown, rgb_of(PLANES, red, blue, full_range), atol=0.51)
    assert_alike(detector([frame, shown])[0], detector(shown), atol=1e-5)


def test_what_is_not_nv12_is_refused(detector):
    for planes in (PLANES[:100], PLANES[:, :89], np.asarray(PHOTO)):
        with pytest.raises(ferrule.InputError, match="not an NV12 frame"):
            detector(ferrule.Nv12(planes))
    with pytest.raises(ferrule.InputError, match="no colour matrix"):
        ferrule.Nv12(PLANES, "srgb")


def test_raw_nv12_frames_give_the_same_on_the_command_line(model, detector, tmp_path):
    onnx.save(busy_yolo(model, 84, {}), tmp_path / "m.onnx")
    words = [PROGRAM, "detect", tmp_path / "m.onnx", "--input", "-", "--threshold=0.1", "--json", "--device=cpu"]

    def run(*flags):
        return subprocess.run([*words, *flags], input=PLANES.tobytes() * 2, capture_output=True, check=False)

    lines = run("--raw=90x72", "--pixels=nv12-bt709-full").stdout.splitlines()
    found = [[*box["box"], box["score"], box["class"]] for box in json.loads(lines[1])["detections"]]
    assert_alike(found, detector(ferrule.Nv12(PLANES, "bt709", full_range=True)), atol=0.01)
    assert b"even" in run("--raw=90x71", "--pixels=nv12").stderr
    assert b"not a value" in run("--raw=90x72", "--pixels=rgb24-full").stderr


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_a_videos_images_can_be_left_out(detector, tmp_path):
    source = ["-f", "lavfi", "-i", "testsrc2=size=320x240", "-frames:v", "3", "-pix_fmt", "yuv420p"]
    subprocess.run(["ffmpeg", "-v", "error", *source, tmp_path / "a.mp4"], check=True)
    frames = list(detector.video(tmp_path / "a.mp4"))
    assert list(detector.video(tmp_path / "a.mp4", images=False)) == [frame._replace(image=None) for frame in frames]
    assert_alike(frames[2].detections, detector(frames[2].image), atol=1e-5)


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("filter", ["linear", "bicubic"])
def test_frames_on_the_gpu_may_have_any_size_and_strides(model, library, filter):
    detector = ferrule.Detector(engine_on("cuda", busy_yolo(model, 84, {})), threshold=0.1, filter=filter)
    module = pytest.importorskip(library)
    send = module.asarray if library == "cupy" else lambda array: module.tensor(array, device="cuda")
    large = np.array(PHOTO.resize((1920, 1080)))
    channels_first = send(np.ascontiguousarray(large.transpose(2, 0, 1)))
    pairs = [
        (send(large), large),
        (send(large)[7:500, 100:333], large[7:500, 100:333]),
        (module.moveaxis(channels_first, 0, 2), large),
        (channels_first[1], large[..., 1]),
        (ferrule.Nv12(send(PLANES)), ferrule.Nv12(PLANES)),
    ]
    for found, (on_gpu, on_host) in zip(detector([pair[0] for pair in pairs]), pairs, strict=True):
        assert_alike(found, detector(on_host), atol=1e-4)
        np.testing.assert_array_equal(detector.draw(on_gpu, []), detector.draw(on_host, []))


def test_a_frame_that_another_stream_is_still_writing_is_waited_for(model):
    detector = ferrule.Detector(engine_on("cuda", busy_yolo(model, 84, {})), threshold=0.1)
    torch = pytest.importorskip("torch")
    expected, source = detector(PHOTO), torch.tensor(np.array(PHOTO), device="cuda")
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream()):
        frame = torch.zeros_like(source)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            assert_alike(detector(frame.copy_(source)), expected, atol=1e-4)


@pytest.mark.parametrize("task", ["segment", "pose"])
def test_masks_and_key_points_follow_the_boxes_that_the_gpu_keeps(model, task):
    metadata, fields, more = {"task": task}, [16, 16, 20, 20, 0.9], {}
    if task == "segment":
        fields += [1, -2]
        more["prototypes"] = np.random.default_rng(0).standard_normal((1, 2, 8, 8)).astype("f")
    else:
        fields += [9, 12, 1, 20, 18, 0]
        metadata["kpt_shape"] = "[2, 3]"
    image = PHOTO.resize((100, 60))
    (found,), (expected,) = (
        fixed_detector(model, metadata, fields, device, **more)(image) for device in ("cuda", "cpu")
    )
    assert found == expected and (expected.mask.any() if task == "segment" else len(expected.keypoints) == 2)
    np.testing.assert_array_equal(found.mask, expected.mask)
    np.testing.assert_array_equal(found.keypoints, expected.keypoints)
