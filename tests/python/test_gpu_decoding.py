"""Video and JPEG files that a GPU decodes give what they do on the host.

The stand-in decoder shows which frames come and when. Their pixels need a real GPU.
"""

import json
import os
import shutil
import socket
import subprocess

import numpy as np
import pytest
from cli_models import echo, fixed_outputs, photo
from PIL import Image

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
FFMPEG = ["ffmpeg", "-nostdin", "-v", "error"]
ON_HOST = "decoded on the host, which is slower"


@pytest.fixture(scope="module")
def yolo(tmp_path_factory):
    table = np.zeros((1, 6, 21), "f")
    return fixed_outputs(tmp_path_factory.mktemp("decoding") / "m.onnx", [1, 3, 32, 32], {"table": table})


@pytest.fixture(scope="module")
def real_gpu(ferrule, yolo):
    done = subprocess.run(
        [ferrule.path, "bench", yolo, "--device=cuda", "--seconds=0"], capture_output=True, check=False
    )
    if b"no_device" in done.stderr:
        pytest.skip("there is no GPU")
    return dict(os.environ)


@pytest.fixture(scope="module")
def stand_in(ferrule, tmp_path_factory):
    if "FERRULE_NVRTC" not in os.environ:
        pytest.skip("FERRULE_NVRTC does not name NVRTC")
    libraries = ferrule.path.parents[1] / "lib"
    return os.environ | {
        "FERRULE_CUDA_DRIVER": str(libraries / "libfake_driver.so"),
        "FERRULE_CACHE": str(tmp_path_factory.mktemp("cache")),
        "LD_LIBRARY_PATH": str(libraries / "fake_nvdec"),
    }


@pytest.fixture(params=["stand_in", "real_gpu"])
def gpu(request):
    return request.getfixturevalue(request.param)


def make(path, *options, size="320x240"):
    source = ["-f", "lavfi", "-i", f"testsrc2=size={size}:rate=30", "-frames:v", "20"]
    subprocess.run([*FFMPEG, *source, "-pix_fmt", "yuv420p", "-g", "8", *options, path], check=True)
    return path


def remux(source, name, *options, before=()):
    subprocess.run([*FFMPEG, *before, "-i", source, "-c", "copy", *options, source.with_name(name)], check=True)
    return source.with_name(name)


def turned(source, rows):
    """Sets the display matrix in the track's header, since FFmpeg's option for that differs by version."""
    data = bytearray(source.read_bytes())
    at = data.index(b"tkhd") + 44
    data[at : at + 20] = (np.array([*rows[0], 0, *rows[1]]) * 65536).astype(">i4").tobytes()
    source.write_bytes(data)
    return source


def growing(folder):
    parts = [make(folder / "a.h264"), make(folder / "b.h264", size="640x480")]
    (folder / "both.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    return folder / "both.h264"


VIDEOS = {
    "mp4": lambda folder: make(folder / "a.mp4"),
    "bt709": lambda folder: make(folder / "a.mkv", "-colorspace", "bt709"),
    "full-range": lambda folder: make(folder / "a.ts", "-c:v", "libx264", "-pix_fmt", "yuvj420p"),
    "avi": lambda folder: make(folder / "a.avi", "-c:v", "libx264"),
    "bare": lambda folder: make(folder / "a.h264"),
    "variable-rate": lambda folder: make(folder / "a.mkv", "-vf", "setpts=N*N/30/TB"),
    "edit-list": lambda folder: remux(make(folder / "a.mp4"), "cut.mp4", before=["-ss", "0.1"]),
    "clockwise": lambda folder: turned(make(folder / "a.mp4"), [[0, 1], [-1, 0]]),
    "anticlockwise": lambda folder: turned(make(folder / "a.mp4"), [[0, -1], [1, 0]]),
    "upside-down": lambda folder: turned(make(folder / "a.mp4"), [[-1, 0], [0, -1]]),
    "hevc": lambda folder: make(folder / "a.mp4", "-c:v", "libx265", "-x265-params", "log-level=error"),
    "vp9": lambda folder: make(folder / "a.webm", "-c:v", "libvpx-vp9", "-deadline", "realtime"),
    "mpeg2": lambda folder: make(folder / "a.mpg", "-c:v", "mpeg2video", "-threads", "16", "-bf", "2", "-q:v", "3"),
    "growing": growing,
}
ONLY_REAL = {
    "cropped": lambda folder: make(folder / "a.mp4", size="322x182"),
    "interlaced": lambda folder: make(folder / "a.mp4", "-flags", "+ildct+ilme"),
    "ten-bits": lambda folder: make(folder / "a.mkv", "-c:v", "libx265", "-pix_fmt", "yuv420p10le"),
}


def detect(ferrule, yolo, source, *flags, **options):
    done = ferrule("detect", yolo, "--input", source, "--json", "--effort=0", *flags, **options)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    return [[line[key] for key in ("frame", "time", "width", "height")] for line in lines], done.stderr


@needs_ffmpeg
@pytest.mark.parametrize("kind", VIDEOS)
def test_the_same_frames_come_at_the_same_times(ferrule, yolo, gpu, tmp_path, kind):
    source = VIDEOS[kind](tmp_path)
    frames, said = detect(ferrule, yolo, source, "--device=cuda", env=gpu)
    assert ON_HOST not in said
    np.testing.assert_allclose(frames, detect(ferrule, yolo, source, "--device=cpu")[0], atol=1e-5)


@needs_ffmpeg
@pytest.mark.parametrize("kind", [*VIDEOS, *ONLY_REAL])
@pytest.mark.usefixtures("real_gpu")
def test_frames_show_what_ffmpeg_does(ferrule, yolo, tmp_path, kind):
    source = (VIDEOS | ONLY_REAL)[kind](tmp_path)
    assert ON_HOST not in detect(ferrule, yolo, source, "--device=cuda", "-o", tmp_path / "gpu%02d.ppm")[1]
    detect(ferrule, yolo, source, "--device=cpu", "-o", tmp_path / "host%02d.ppm")
    found, expected = (
        np.float32([Image.open(path) for path in sorted(tmp_path.glob(f"{side}*.ppm"))]) for side in ("gpu", "host")
    )
    # FFmpeg rounds its colours down. Where it scales or narrows, it also interpolates the chroma.
    most = 5 if kind in ("growing", "ten-bits") else 1.5
    assert found.shape == expected.shape and np.abs(found - expected).mean((1, 2, 3)).max() < most


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [("a.avi", ["-c:v", "mjpeg"], "this is mjpeg"), ("a.mp4", ["-pix_fmt", "yuv444p"], "its pixels are yuv444p")],
)
def test_the_host_decodes_the_rest_and_a_note_says_why(ferrule, yolo, gpu, tmp_path, name, options, cause):
    frames, said = detect(ferrule, yolo, make(tmp_path / name, *options), "--device=cuda", env=gpu)
    assert len(frames) == 20 and ON_HOST in said and cause in said


@needs_ffmpeg
@pytest.mark.parametrize("picture", [0, 12])
def test_the_host_takes_over_where_the_gpu_fails(ferrule, yolo, stand_in, tmp_path, picture):
    source = VIDEOS["variable-rate"](tmp_path)
    frames, said = detect(ferrule, yolo, source, "--device=cuda", env=stand_in | {"FAKE_NVDEC_FAIL_AT": str(picture)})
    assert "NVDEC could not decode a frame" in said
    np.testing.assert_allclose(frames, detect(ferrule, yolo, source, "--device=cpu")[0], atol=1e-5)


@needs_ffmpeg
def test_damage_is_reported_and_costs_only_its_source(ferrule, yolo, gpu, tmp_path):
    source = make(tmp_path / "bad.h264", "-qp", "10")
    data = bytearray(source.read_bytes())
    start = len(data) * 3 // 5
    data[start : start + 2000] = np.random.default_rng(0).integers(4, 256, 2000, np.uint8).tobytes()
    source.write_bytes(data)
    flags = [make(tmp_path / "good.avi", "-c:v", "mjpeg"), "--json", "--device=cuda", "--effort=0"]
    done = ferrule("detect", yolo, "--input", source, *flags, status=1, env=gpu | {"FAKE_NVDEC_DAMAGE_AT": "0"})
    assert "is damaged" in done.stderr and "NVDEC found errors" in done.stderr
    assert done.stdout.count("good.avi") == done.stdout.count("bad.h264") == 20


@needs_ffmpeg
def test_a_live_stream_is_decoded_on_the_gpu(ferrule, yolo, gpu, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        address = f"udp://127.0.0.1:{free.getsockname()[1]}"
    looped = ["-readrate", "4", "-stream_loop", "-1", "-i", make(tmp_path / "a.mp4"), "-c", "copy"]
    command = [ferrule.path, "detect", yolo, "--input", address, "--json", "--device=cuda", "--effort=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*FFMPEG, *looped, "-f", "mpegts", address]) as sender,
        subprocess.Popen(command, env=gpu, **pipes) as receiver,
    ):
        try:
            lines = [json.loads(receiver.stdout.readline()) for _ in range(10)]
        finally:
            receiver.terminate()
            sender.kill()
        assert ON_HOST not in receiver.communicate()[1]
    np.testing.assert_allclose(
        np.diff([line["time"] for line in lines]), np.diff([line["frame"] for line in lines]) / 30, atol=1e-3
    )


@needs_ffmpeg
def test_without_the_libraries_everything_works_and_a_note_says_what_is_slow(ferrule, yolo, stand_in, tmp_path):
    (tmp_path / "in").mkdir()
    photographs(tmp_path / "in")
    if subprocess.run("ldconfig -p | grep -q libnvcuvid", shell=True, check=False).returncode == 0:
        pytest.skip("this machine has NVIDIA's decoder")
    for source, library in ((make(tmp_path / "a.mp4"), "libnvcuvid"), (tmp_path / "in", "nvJPEG")):
        words = ["detect", yolo, "--input", source, "--device=cuda", "--effort=0"]
        done = ferrule(*words, env=stand_in | {"LD_LIBRARY_PATH": ""})
        assert ON_HOST in done.stderr and library in done.stderr and "0 found" in done.stdout
        assert ON_HOST not in ferrule(*words, "--host-decoding", env=stand_in | {"LD_LIBRARY_PATH": ""}).stderr


def test_the_kernels_compile_for_a_jetson_nano(ferrule, stand_in, tmp_path):
    outputs = {"table": np.zeros((1, 8, 21), "f"), "prototypes": np.zeros((1, 2, 8, 8), "f")}
    Image.fromarray(photo(40, 60)).save(tmp_path / "a.png")
    words = ["detect", fixed_outputs(tmp_path / "m.onnx", [1, 3, 32, 32], outputs), "--input", tmp_path / "a.png"]
    done = ferrule(*words, "--device=cuda", "--effort=0", env=stand_in | {"FAKE_CUDA_ARCHITECTURE": "53"})
    assert "YOLOv8 segmentation" in done.stderr and "0 found" in done.stdout


def photographs(folder):
    image = Image.fromarray(photo(15, 21)).resize((211, 149), Image.BICUBIC)
    for sampling in range(3):
        image.save(folder / f"sampling{sampling}.jpg", subsampling=sampling, quality=90)
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        image.save(folder / f"turned{orientation}.jpg", exif=exif)
    image.save(folder / "progressive.jpg", progressive=True)
    image.save(folder / "restarts.jpg", restart_marker_rows=1, optimize=True)
    image.save(folder / "rgb.jpg", keep_rgb=True)
    image.convert("L").save(folder / "grey.jpg")
    image.convert("CMYK").save(folder / "inks.jpg")
    image.resize((3, 1)).save(folder / "tiny.jpg")
    image.save(folder / "other.png")
    return sorted(folder.iterdir())


@pytest.mark.usefixtures("real_gpu")
def test_a_folder_of_photographs_gives_the_hosts_inputs(ferrule, tmp_path):
    (tmp_path / "in").mkdir()
    files = photographs(tmp_path / "in")
    words = ["run", echo(tmp_path / "m.onnx", ["n", 3, 140, 140]), "--input", tmp_path / "in", "--batch=4"]

    def inputs(*flags):
        assert ON_HOST not in ferrule(*words, "--save-input", tmp_path / "saved", "--effort=0", *flags).stderr
        return np.load(tmp_path / "saved/x.npy")

    expected = inputs("--device=cpu")
    np.testing.assert_array_equal(inputs("--device=cuda", "--host-decoding"), expected)
    errors = dict(zip(files, np.abs(inputs("--device=cuda") - expected).mean((1, 2, 3)), strict=True))
    assert max(errors.values()) < 1, {path.name: error for path, error in errors.items()}


@pytest.mark.parametrize("ending", [b"", bytes(4000), b"\xff\xd9"], ids=["cut", "zeros", "closed"])
@pytest.mark.usefixtures("real_gpu")
def test_a_jpeg_that_ends_early_is_reported_and_the_others_go_on(ferrule, yolo, tmp_path, ending):
    for name in "abcdefgh":
        Image.fromarray(photo(200, 300)).save(tmp_path / f"{name}.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:5000] + ending)
    done = ferrule("detect", yolo, "--input", tmp_path, "--device=cuda", "--effort=0", status=1)
    assert "b.jpg" in done.stderr and "cannot be read" in done.stderr and done.stdout.count("0 found") == 7
