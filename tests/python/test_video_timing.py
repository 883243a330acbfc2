"""Video keeps its speed, its frames, its orientation and its shape, with every FFmpeg that is at hand.

FERRULE_FFMPEGS lists more folders of FFmpeg's programs, as PATH does.
"""

import json
import os
import resource
import shutil
import struct
import subprocess

import numpy as np
import pytest
from cli_models import fixed_outputs
from PIL import Image

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
FOLDERS = ["", *filter(None, os.environ.get("FERRULE_FFMPEGS", "").split(os.pathsep))]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rows = np.zeros((1, 1, 1, 7), "f")
    return fixed_outputs(tmp_path_factory.mktemp("video") / "m.onnx", [1, 3, 32, 32], {"out": rows})


@pytest.fixture(params=FOLDERS, ids=lambda folder: "-".join(folder.split("/")[-2:]) or "system")
def detect(request, ferrule, model):
    """Runs `detect --json` with one FFmpeg, and gives its lines."""
    environment = os.environ | {"PATH": os.pathsep.join(filter(None, [request.param, os.environ["PATH"]]))}

    def run(source, *flags, **options):
        done = ferrule("detect", model, "--input", source, "--json", *flags, env=environment, **options)
        return done.stderr if done.returncode else [json.loads(line) for line in done.stdout.splitlines()]

    return run


def make(path, rate, frames, *options, size="64x48"):
    source = ["-f", "lavfi", "-i", f"testsrc=size={size}:rate={rate}", "-frames:v", str(frames)]
    subprocess.run(["ffmpeg", "-v", "error", *source, "-pix_fmt", "yuv420p", *options, path], check=True)
    return path


def probe(path):
    fields = "stream=r_frame_rate,width,height,sample_aspect_ratio,duration:format=duration:packet=pts_time"
    found = json.loads(
        subprocess.check_output(["ffprobe", "-v", "error", "-show_entries", fields, "-of", "json", path])
    )
    times = sorted(float(packet.get("pts_time", "nan")) for packet in found["packets"])
    return found["streams"][0] | {"seconds": float(found["format"]["duration"]), "times": times}


@pytest.mark.parametrize(
    ("name", "rate", "is_piped"),
    [
        ("a.mp4", "30000/1001", False),
        ("a.mp4", "1/5", False),
        ("a.ogv", "30/1", False),
        ("a.h264", "50/1", False),
        ("a.mkv", "30/1", True),
        ("a.ts", "60/1", True),
    ],
)
def test_a_constant_rate_is_kept(detect, tmp_path, name, rate, is_piped):
    source = make(tmp_path / name, rate, 12)
    with source.open("rb") as file:
        lines = detect("-" if is_piped else source, "-o", tmp_path / "out.mp4", stdin=file)
    period = np.divide(*map(int, rate.split("/")[::-1]))
    np.testing.assert_allclose([line["time"] for line in lines], np.arange(12) * period, atol=1e-3)
    written = probe(tmp_path / "out.mp4")
    assert written["r_frame_rate"] == rate and written["seconds"] == pytest.approx(12 * period, abs=2e-3)
    np.testing.assert_allclose(written["times"], np.arange(12) * period, atol=1e-5)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Five frames in a sixth of a second, and then five a second apart."""
    path = tmp_path_factory.mktemp("uneven") / "a.mkv"
    return make(path, 30, 10, "-vf", "setpts='if(lt(N,5),N/30,N-4)/TB'")


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm", "out.avi"])
def test_a_variable_rate_is_kept(detect, uneven, tmp_path, name):
    times = probe(uneven)["times"]
    np.testing.assert_allclose([line["time"] for line in detect(uneven, "-o", tmp_path / name)], times, atol=1e-3)
    written = probe(tmp_path / name)
    assert written["seconds"] == pytest.approx(5.03, abs=0.1)
    if name == "out.mp4":
        assert float(written["duration"]) == pytest.approx(5.03, abs=0.1)
    if name != "out.avi":
        np.testing.assert_allclose(written["times"], times, atol=1e-3)


def test_fps_replaces_the_timing(detect, uneven, tmp_path):
    detect(uneven, "-o", tmp_path / "out.mp4", "--fps", 29.97)
    written = probe(tmp_path / "out.mp4")
    assert written["r_frame_rate"] == "30000/1001" and len(written["times"]) == 10


def test_frames_that_share_a_time_stamp_all_come(detect, tmp_path):
    source = make(tmp_path / "a.mkv", 10, 6, "-c:v", "mjpeg", "-strict", "-1", "-bsf:v", "setts=ts=floor(N/2)*200")
    assert len(detect(source, "-o", tmp_path / "out.mkv")) == 6 == len(probe(tmp_path / "out.mkv")["times"])


def test_a_size_that_changes_loses_no_frame(detect, tmp_path):
    parts = [make(tmp_path / f"{size}.h264", 10, 5, size=size).read_bytes() for size in ("64x48", "96x64")]
    (tmp_path / "both.h264").write_bytes(b"".join(parts))
    assert [line["width"] for line in detect(tmp_path / "both.h264")] == [64] * 10


def test_the_pixels_aspect_is_kept(detect, tmp_path):
    detect(make(tmp_path / "a.mp4", 10, 3, "-vf", "setsar=64/45"), "-o", tmp_path / "out.mp4")
    assert probe(tmp_path / "out.mp4")["sample_aspect_ratio"] == "64:45"


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_display_matrix_turns_the_frames(detect, tmp_path, quarters):
    def matrix(cosine, sine):
        return struct.pack(">9i", cosine << 16, sine << 16, 0, -sine << 16, cosine << 16, 0, 0, 0, 1 << 30)

    plain = make(tmp_path / "plain.mp4", 10, 1)
    before, track, after = plain.read_bytes().partition(b"tkhd")
    turn = matrix(*[(0, 1), (-1, 0), (0, -1)][quarters - 1])
    (tmp_path / "turned.mp4").write_bytes(before + track + after.replace(matrix(1, 0), turn, 1))
    for name in ("plain", "turned"):
        detect(tmp_path / f"{name}.mp4", "-o", tmp_path / f"{name}%d.png")
    expected = np.rot90(np.asarray(Image.open(tmp_path / "plain1.png"), float), -quarters)
    assert np.abs(Image.open(tmp_path / "turned1.png") - expected).mean() < 3


@pytest.mark.parametrize("lacking", ["-vsync", "-fps_mode"], ids=["as FFmpeg 9", "as FFmpeg 4"])
def test_an_ffmpeg_with_only_one_option_for_timing(ferrule, model, tmp_path, lacking):
    other = {"-vsync": "-fps_mode", "-fps_mode": "-vsync"}[lacking]
    if subprocess.run(["ffmpeg", other, "passthrough", "-version"], capture_output=True, check=False).returncode:
        pytest.skip(f"the system's ffmpeg has no {other}")
    script = f'#!/bin/sh\ncase " $* " in *" {lacking} "*) exit 1;; esac\nexec {shutil.which("ffmpeg")} "$@"\n'
    (tmp_path / "ffmpeg").write_text(script)
    (tmp_path / "ffmpeg").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    ferrule("detect", model, "--input", make(tmp_path / "a.mp4", 10, 4), "-o", tmp_path / "b.mp4", env=environment)
    np.testing.assert_allclose(probe(tmp_path / "b.mp4")["times"], [0, 0.1, 0.2, 0.3], atol=1e-3)


def test_a_full_disk_is_an_error(detect, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))

    source = make(tmp_path / "a.mp4", 10, 10, size="256x256")
    for name in ("out.mp4", "out.mkv", "out%d.png"):
        assert "cannot write" in detect(source, "-o", tmp_path / name, status=1, preexec_fn=limit)
