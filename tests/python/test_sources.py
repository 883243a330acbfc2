"""`detect` with many sources, with sources that fail, and where its drawings go."""

import contextlib
import json
import shutil
import socket
import subprocess
import threading

import numpy as np
import pytest
from cli_models import photo, save
from onnx import helper
from PIL import Image

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """An SSD whose one score is the image's brightness, so that each result shows which frame it came from."""
    nodes = [
        helper.make_node("ReduceMean", ["image"], ["mean"], axes=[1, 2, 3]),
        helper.make_node("Mul", ["mean", "half"], ["score"]),
        helper.make_node("Add", ["score", "row"], ["out"]),
    ]
    constants = {"half": np.float32([0, 0, 0.5, 0, 0, 0, 0]), "row": np.float32([0, 1, 0.5, 0.25, 0.25, 0.75, 0.75])}
    ports = {"image": ("float32", ["n", 3, 32, 32])}, {"out": ("float32", ["n", 1, 1, 7])}
    return save(tmp_path_factory.mktemp("sources") / "m.onnx", nodes, *ports, constants)


def grey_video(path, level, frames):
    source = ["-f", "lavfi", "-i", f"color=0x{level:02x}{level:02x}{level:02x}:size=64x48:rate=10"]
    subprocess.run(["ffmpeg", "-v", "error", *source, "-frames:v", str(frames), path], check=True)
    return path


def lines_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def pictures(folder, *names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(exist_ok=True)
        Image.fromarray(photo(40, 60, seed)).save(folder / name)
    return [folder / name for name in names]


@contextlib.contextmanager
def server(*replies):
    """Listens on this machine. Each connection gets the next reply and is closed; any others get silence."""

    def serve():
        with contextlib.suppress(OSError):
            for reply in replies:
                with listener.accept()[0] as connection:
                    connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@needs_ffmpeg
@pytest.mark.parametrize("batch", [1, 4])
def test_each_video_gets_its_own_results_and_a_dead_one_costs_only_itself(ferrule, model, tmp_path, batch):
    levels = {str(grey_video(tmp_path / f"{level}.mkv", level, level // 5)): level for level in (140, 170, 200, 230)}
    (tmp_path / "dead.mp4").write_text("not a video")
    flags = ["--json", "-o", tmp_path / "out", "--batch", batch]
    done = ferrule("detect", model, "--input", tmp_path / "dead.mp4", *levels, *flags, status=1)
    assert "dead.mp4" in done.stderr
    for source, level in levels.items():
        own = [line for line in lines_of(done) if line["source"] == source]
        assert [(line["frame"], line["time"]) for line in own] == [(i, i / 10) for i in range(level // 5)]
        np.testing.assert_allclose([line["detections"][0]["score"] for line in own], level / 255, atol=0.02)
        assert (tmp_path / f"out/{level}.mp4").stat().st_size > 0


@needs_ffmpeg
@pytest.mark.parametrize("scheme", ["http", "rtsp", "tcp"])
def test_a_silent_server_times_out_and_its_password_is_not_shown(ferrule, model, scheme):
    with server() as address:
        message = ferrule.fails("detect", model, "--input", f"{scheme}://me:secret@{address}/a", "--timeout", 1)
    assert "timed out" in message and address in message and "secret" not in message


@needs_ffmpeg
def test_a_live_source_that_drops_out_is_reconnected(ferrule, model, tmp_path):
    clips = [grey_video(tmp_path / f"{level}.ts", level, 5).read_bytes() for level in (150, 220)]
    with server(*clips) as address:
        done = ferrule("detect", model, "--input", f"tcp://{address}", "--json", "--reconnect", 1, "--timeout", 8)
    lines = lines_of(done)
    assert all(word in done.stderr for word in ("reconnecting", "is back", "given up")) and lines[-1]["frame"] == 9
    assert lines[-1]["detections"][0]["score"] == pytest.approx(220 / 255, abs=0.02)
    assert (np.diff([line["time"] for line in lines]) > 0).all()


@needs_ffmpeg
def test_motion_jpeg_is_a_video_and_a_heif_photograph_is_none(ferrule, model, tmp_path):
    assert len(lines_of(ferrule("detect", model, "--input", grey_video(tmp_path / "a.mjpeg", 200, 3), "--json"))) == 3
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(100))
    assert "HEIF" in ferrule.fails("detect", model, "--input", tmp_path / "a.heic", "-o", tmp_path / "out.png")


def test_a_bad_image_costs_only_itself(ferrule, model, tmp_path):
    first, bad, last = pictures(tmp_path, "in/a.png", "in/b.png", "in/c.webp")
    bad.write_bytes(bad.read_bytes()[:200])
    done = ferrule("detect", model, "--input", tmp_path / "in", "--json", "-o", tmp_path / "out", status=1)
    assert [line["file"] for line in lines_of(done)] == [str(first), str(last)] and "b.png" in done.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.png", "c.webp.png"]


@pytest.mark.parametrize(
    ("source", "target", "drawn"),
    [
        ("in", "out", "out/a.png"),
        ("in", "b.jpg", "b.jpg"),
        ("in/a.png", "out/", "out/a.png"),
        ("in/a.png", ".", "a.png"),
    ],
)
def test_one_image_is_drawn_to_a_file_or_a_folder(ferrule, model, tmp_path, source, target, drawn):
    pictures(tmp_path, "in/a.png")
    ferrule("detect", model, "--input", source, "-o", target, cwd=tmp_path)
    assert Image.open(tmp_path / drawn).size == (60, 40)


@pytest.mark.parametrize(
    ("sources", "target"),
    [(["one", "two"], "out"), (["one"], "one"), (["one"], "one/a.png"), (["one/a.png", "three/b.png"], "three")],
)
def test_no_drawing_replaces_another_or_an_input(ferrule, model, tmp_path, sources, target):
    before = {path: path.read_bytes() for path in pictures(tmp_path, "one/a.png", "two/a.png", "three/b.png")}
    assert "invalid_argument" in ferrule.fails("detect", model, "--input", *sources, "-o", target, cwd=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


@needs_ffmpeg
def test_no_video_replaces_its_source_under_another_name(ferrule, model, tmp_path):
    before = (video := grey_video(tmp_path / "a.mp4", 200, 3)).read_bytes()
    for source, target in (("-", video), (f"file://{video}", video), (video, f"file://{video}"), (video, tmp_path)):
        with video.open("rb") as file:
            assert "invalid_argument" in ferrule.fails("detect", model, "--input", source, "-o", target, stdin=file)
    assert video.read_bytes() == before
