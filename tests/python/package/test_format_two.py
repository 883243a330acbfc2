"""Engines as the first release with format 2 saved them. The files must never be written again."""

import ferrule
import numpy as np
from quantised_models import error_of, parsed

X = np.sin(np.arange(40 * 32, dtype=np.float32) ** 1.5).reshape(40, 32)
WEIGHTS = (np.arange(32 * 8).reshape(32, 8) * 7 % 15 - 7) / 8


def calibrated():
    """version2.engine is its build with precision="int8" and calibrate=X."""
    return parsed("(float[N, 32] x) => (float[N, 8] y) { y = MatMul(x, w) }", {"w": WEIGHTS})


def packed():
    """version2-packed.engine is its build."""
    codes = (WEIGHTS.T * 8 + 8).astype(np.uint8)
    text = """(float[N, 32] x) => (float[N, 8] y) {
        y = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32>(x, w, s) }"""
    model = parsed(text, {"w": (codes[:, ::2] | codes[:, 1::2] << 4)[:, None], "s": np.full(8, 1 / 8)})
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def test_a_calibrated_engine_keeps_its_results_and_its_report(root):
    engine = ferrule.load(root / "tests/engine/version2.engine")
    report = engine.info.quantisation
    assert (engine.info.precision, *report[:4]) == ("int8", 1, 30, 10, 0.1)
    assert set(report.ranges) == {"x"}
    assert 1e-3 < report.errors["y"] < 1e-2
    assert 1e-3 < error_of(engine(X), ferrule.build(calibrated())(X)) < 1e-2


def test_packed_weights_are_read_as_they_were_written(root):
    for engine in (ferrule.load(root / "tests/engine/version2-packed.engine"), ferrule.build(packed())):
        assert error_of(engine(X), X @ WEIGHTS) < 1e-5
