"""Cameras that speak RTSP, from a small server on this machine, and frames that come damaged."""

import base64
import contextlib
import re
import shutil
import socket
import struct
import subprocess
import threading
import time

import numpy as np
import pytest
from test_gpu_decoding import ON_HOST, real_gpu, stand_in, yolo  # noqa: F401
from test_sources import grey_video, lines_of, model  # noqa: F401

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
FRAMES, RATE = 50, 25


def recording(level, size):
    """The parameter sets of a grey H.264 stream, and one unit for each of its frames."""
    source = ["-f", "lavfi", "-i", f"color=0x{level:02x}{level:02x}{level:02x}:size={size}:rate={RATE}"]
    coded = ["-frames:v", str(FRAMES), "-c:v", "libx264", "-profile:v", "baseline", "-g", "10", "-f", "h264", "-"]
    stream = subprocess.check_output(["ffmpeg", "-nostdin", "-v", "error", *source, *coded])
    units = re.split(b"\0{2,3}\1", stream)[1:]
    return units[:2], [unit for unit in units if unit[0] & 31 in (1, 5)]


class Camera:
    """Each connection gets the next recording. It is then closed, or with `hangs` left open and silent."""

    def __init__(self, recordings, transports=("TCP", "UDP"), hangs=False):
        self.recordings, self.transports, self.hangs = recordings, transports, hangs
        self.used, self.connections = [], []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"rtsp://me:secret@127.0.0.1:{self.listener.getsockname()[1]}/gate"
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with self.listener, contextlib.suppress(OSError):
            for parameters, frames in self.recordings:
                self.connections.append(self.listener.accept()[0])
                self.play(self.connections[-1], self.negotiate(self.connections[-1], parameters), frames)
                if not self.hangs:
                    self.connections[-1].close()

    def close(self):
        for own in (self.listener, *self.connections):
            own.close()

    def negotiate(self, connection, parameters):
        """Answers until PLAY. Gives the client's port, or None for packets in this connection."""
        port = None
        while request := connection.recv(4096).decode():
            status, headers, body = "200 OK", "Session: 1\r\n", ""
            if request.startswith("DESCRIBE"):
                sets = ",".join(base64.b64encode(unit).decode() for unit in parameters)
                body = "v=0\r\ns=gate\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
                body += f"a=fmtp:96 packetization-mode=1;sprop-parameter-sets={sets}\r\n"
            elif request.startswith("SETUP"):
                ports = re.search(r"client_port=(\d+)", request)
                port, kind = (int(ports[1]), "UDP") if ports else (None, "TCP")
                headers += re.search(r"Transport: .*\n", request)[0]
                status = status if kind in self.transports else "461 Unsupported Transport"
            headers += re.search(r"CSeq: .*\n", request)[0]
            connection.sendall(f"RTSP/1.0 {status}\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            if request.startswith("PLAY"):
                break
        self.used.append("UDP" if port else "TCP")
        return port

    @staticmethod
    def play(connection, port, frames):
        with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
            for number, unit in enumerate(frames):
                packet = struct.pack(">BBHII", 0x80, 0x80 | 96, number, 12345 + number * 90000 // RATE, 1) + unit
                if port:
                    datagrams.sendto(packet, ("127.0.0.1", port))
                else:
                    connection.sendall(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
                time.sleep(1 / RATE)


@pytest.mark.parametrize("hangs", [False, True], ids=["closes", "hangs"])
def test_a_camera_comes_back_at_another_size_while_a_file_goes_on(ferrule, model, tmp_path, hangs):  # noqa: F811
    file = grey_video(tmp_path / "a.mkv", 180, 30)
    with contextlib.closing(Camera([recording(150, "64x48"), recording(220, "96x64")], hangs=hangs)) as camera:
        flags = ["--json", "-o", tmp_path / "out", "--timeout", 4, "--reconnect", 1]
        done = ferrule("detect", model, "--input", camera.url, file, *flags, status=int(hangs))
    assert "is back" in done.stderr and "secret" not in done.stderr + done.stdout
    assert camera.used == ["TCP", "TCP"]
    lines = [line for line in lines_of(done) if line["source"].startswith("rtsp")]
    assert len(lines_of(done)) - len(lines) == 30
    for line in lines:
        assert line["detections"][0]["score"] == pytest.approx({64: 150, 96: 220}[line["width"]] / 255, abs=0.02)
    assert {line["width"] for line in lines} == {64, 96}
    times, numbers = (np.array([line[key] for line in lines if line["width"] == 64]) for key in ("time", "frame"))
    np.testing.assert_allclose(times, numbers / RATE, atol=1e-3)
    assert (np.diff([line["time"] for line in lines]) > 0).all()
    listing = ["-v", "error", "-show_entries", "packet=pts_time", "-of", "csv=p=0", tmp_path / "out/source-0.mp4"]
    written = [float(word.strip(",")) for word in subprocess.check_output(["ffprobe", *listing], text=True).split()]
    np.testing.assert_allclose(np.diff(written), np.diff([line["time"] for line in lines]), atol=2e-3)


def test_a_cameras_damaged_frame_is_warned_of_once(ferrule, model):  # noqa: F811
    parameters, frames = recording(150, "320x240")
    for number in (30, 40):
        frames[number] = frames[number][: len(frames[number]) // 2]
    with contextlib.closing(Camera([(parameters, frames)])) as camera:
        done = ferrule("detect", model, "--input", camera.url, "--json", "--reconnect", 0, "--host-decoding")
    assert done.stderr.count("is sending damaged frames") == 1 and lines_of(done)[-1]["frame"] >= FRAMES - 5


def test_damage_that_ffmpeg_conceals_is_reported(ferrule, model, tmp_path):  # noqa: F811
    """A frame that lacks one of its slices draws no error from FFmpeg."""
    source = ["-f", "lavfi", "-i", "testsrc2=size=320x240", "-frames:v", "9", "-x264-params", "slices=3"]
    stream = subprocess.check_output(["ffmpeg", "-v", "error", *source, "-c:v", "libx264", "-f", "h264", "-"])
    units = stream.split(b"\0\0\1")
    del units[-2]
    (tmp_path / "a.h264").write_bytes(b"\0\0\1".join(units))
    done = ferrule("detect", model, "--input", tmp_path / "a.h264", "--json", "--host-decoding", status=1)
    assert "is damaged" in done.stderr and "concealing" in done.stderr and len(lines_of(done)) == 9


@pytest.mark.parametrize("gpu", ["stand_in", "real_gpu"])
def test_a_camera_with_only_udp_is_decoded_on_the_gpu(ferrule, yolo, gpu, request):  # noqa: F811
    variables = request.getfixturevalue(gpu)
    with contextlib.closing(Camera([recording(150, "320x240")] * 2, ["UDP"])) as camera:
        flags = ["--json", "--device=cuda", "--effort=0", "--timeout", 4, "--reconnect", 1]
        done = ferrule("detect", yolo, "--input", camera.url, *flags, env=variables)
    assert ON_HOST not in done.stderr and camera.used == ["UDP", "UDP"]
    lines = lines_of(done)
    assert lines[-1]["frame"] >= 2 * FRAMES - 10
    assert all(line["time"] == pytest.approx(line["frame"] / RATE) for line in lines if line["frame"] < FRAMES - 5)
