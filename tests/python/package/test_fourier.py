"""DFT and STFT, against NumPy."""

import ferrule as package
import numpy as np
import pytest
from oracle import normal, parse


def pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1)


def check(engine, x, expected):
    np.testing.assert_allclose(engine(x), expected, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize("length", [32, 131, 400, 405, 1024])
@pytest.mark.parametrize(
    ("inverse", "onesided", "parts", "exact"),
    [
        (0, 0, 2, np.fft.fft),
        (0, 0, 1, np.fft.fft),
        (0, 1, 1, np.fft.rfft),
        (1, 0, 2, np.fft.ifft),
        (1, 1, 2, np.fft.irfft),
    ],
)
def test_a_signal_is_cut_or_padded_and_transformed(length, inverse, onesided, parts, exact):
    text = f"(float[2, N, 3, {parts}] x) => (y) {{ y = DFT<axis=1, inverse={inverse}, onesided={onesided}>(x, n) }}"
    engine = package.build(parse(text, n=np.int64(length)), effort=0)
    x = normal(2, 300, 3, parts)
    expected = pairs(exact(x @ np.array([1, 1j])[:parts] if parts == 2 else x[..., 0].astype(float), length, axis=1))
    check(engine, x, expected[..., :1] if inverse and onesided else expected)


def test_a_length_that_the_input_gives():
    text = "(float[N, 256, 1] x) => (y) { y = DFT<axis=1, onesided=1>(x) }"
    engine, x = package.build(parse(text), effort=0), normal(3, 256, 1)
    check(engine, x, pairs(np.fft.rfft(x[..., 0].astype(float))))
    assert not engine(x)[:, [0, -1], 1].any()


@pytest.mark.parametrize(("length", "hop"), [(512, 160), (400, 100), (64, 100), (256, 1)])
def test_spectrograms_of_any_duration(length, hop):
    window = np.hanning(length).astype(np.float32)
    text = "(float[B, N, 1] x) => (y) { y = STFT(x, hop, window) }"
    engine = package.build(parse(text, hop=np.int64(hop), window=window), effort=0)
    for x in (normal(2, 1234, 1), normal(1, length, 1)):
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(float), length, 1)[:, ::hop]
        check(engine, x, pairs(np.fft.rfft(frames * window)))


@pytest.mark.parametrize("node", ["DFT<axis=1>(x)", "STFT(x, hop, window)"])
def test_no_step_is_left_to_the_reference(ferrule, tmp_path, node):
    model = parse(f"(float[2, 1000, 1] x) => (y) {{ y = {node} }}", hop=np.int64(160), window=normal(400))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    report = ferrule("build", tmp_path / "model.onnx", "--effort", 0, "-o", tmp_path / "model.engine")
    assert "slow steps" not in report.stdout + report.stderr
