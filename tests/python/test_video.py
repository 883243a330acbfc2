"""`detect` on video files and on pipes."""

import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cli_models import fixed_outputs, photo

FRAME = photo(49, 81).tobytes()
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rows = np.float32([[[[0, 1, 0.9, 0.25, 0.5, 0.75, 1]]]])
    return fixed_outputs(tmp_path_factory.mktemp("video") / "m.onnx", [1, 3, 32, 32], {"out": rows})


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "a: b.mkv"
    source = ["-f", "lavfi", "-i", "testsrc=size=160x90:rate=12", "-frames:v", "36", "-c:v", "mjpeg"]
    subprocess.run(["ffmpeg", "-v", "error", *source, path], check=True)
    return path


def rate_and_frames(path):
    fields = ["-show_entries", "stream=r_frame_rate,nb_read_frames", "-of", "csv=p=0"]
    rate, frames = subprocess.check_output(["ffprobe", "-v", "error", "-count_frames", *fields, path], text=True).split(
        ","
    )
    return rate, int(frames)


def start(ferrule, model, *flags):
    command = [ferrule.path, "detect", model, "--input", "-", "--raw", "81x49", "--json", *flags]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, start_new_session=True, **pipes)


def exchange(process, frames):
    def send():
        for _ in range(frames):
            process.stdin.write(FRAME)
        process.stdin.flush()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(send)
        return [json.loads(process.stdout.readline())["frame"] for _ in range(frames)]


@needs_ffmpeg
def test_every_frame_is_reported_and_written_at_the_same_rate(ferrule, model, video, tmp_path):
    done = ferrule("detect", model, "--input", video, "-o", tmp_path / "out.mp4", "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["frame"] for line in lines] == list(range(36))
    assert lines[-1]["detections"][0]["box"] == [40, 45, 120, 90]
    assert rate_and_frames(tmp_path / "out.mp4") == ("12/1", 36)
    assert "36 frames" in done.stderr


@needs_ffmpeg
def test_a_video_that_ends_early_keeps_its_frames_and_says_why(ferrule, model, video, tmp_path):
    (tmp_path / "cut.mkv").write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    done = ferrule("detect", model, "--input", tmp_path / "cut.mkv", "-o", tmp_path / "out.mp4", "--json", status=1)
    assert "ends early" in done.stderr
    assert 10 < len(done.stdout.splitlines()) == rate_and_frames(tmp_path / "out.mp4")[1] < 36


@needs_ffmpeg
def test_sources_and_targets_that_cannot_work_are_named(ferrule, model, video, tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    assert "text.mp4" in ferrule.fails("detect", model, "--input", tmp_path / "text.mp4")
    assert "file_not_found" in ferrule.fails("detect", model, "--input", tmp_path / "none.mp4")
    assert "cannot write" in ferrule.fails("detect", model, "--input", video, "-o", tmp_path / "none/out.mp4")
    assert "would replace" in ferrule.fails("detect", model, "--input", video, "-o", video)
    assert "install ffmpeg" in ferrule.fails("detect", model, "--input", video, env={"PATH": str(tmp_path)})


@needs_ffmpeg
def test_ctrl_c_finishes_the_file(ferrule, model, tmp_path):
    with start(ferrule, model, "-o", tmp_path / "out.mp4") as process:
        exchange(process, 10)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 0
    assert rate_and_frames(tmp_path / "out.mp4") == ("25/1", 10)


def test_raw_frames_of_the_wrong_size_are_noticed(ferrule, model):
    with start(ferrule, model) as process:
        output, errors = process.communicate(FRAME * 2 + FRAME[:100])
    assert process.returncode == 1 and len(output.splitlines()) == 2 and b"100 bytes into frame 2" in errors


def test_a_live_source_drops_stale_frames_and_keeps_the_newest(ferrule, model):
    with start(ferrule, model, "--live") as process:
        # Nothing reads the results yet, so the last stage stalls, and the source must not.
        process.stdin.write(FRAME * 2000)
        frames = [json.loads(line)["frame"] for line in process.communicate()[0].splitlines()]
    assert frames == sorted(set(frames)) and frames[-1] == 1999 and len(frames) < 2000


def test_memory_is_flat_over_many_frames(ferrule, model):
    if b"__asan_init" in ferrule.path.read_bytes():
        pytest.skip("AddressSanitizer holds freed memory back")

    def resident_after(frames):
        exchange(process, frames)
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])

    with start(ferrule, model) as process:
        early, late = resident_after(500), resident_after(5000)
    assert late - early < 400, "KiB"
