"""A model beyond what 32-bit sizes and offsets can hold. It needs 7 GB of disk and 8 GB of memory."""

import os

import numpy as np
import onnx
import pytest

ROWS, WIDTH, LAYERS = 75_000, 8192, 3


@pytest.mark.skipif("FERRULE_TEST_LONG" not in os.environ, reason="FERRULE_TEST_LONG asks for it")
def test_three_gigabytes_of_external_weights_build_save_load_and_run(ferrule, tmp_path):
    """The table alone is over 2 GiB, and the matrices lie beyond it in the file."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        g (int64[N] ids) => (float[N, {WIDTH}] y) {{
            a = Gather(table, ids)  b = MatMul(a, w0)  c = MatMul(b, w1)  y = MatMul(c, w2)
        }}""")
    ids = np.array([0, 65_535, 65_536, ROWS - 1])
    random = np.random.default_rng(1)
    expected = random.standard_normal((len(ids), WIDTH), np.float32)
    weights = tmp_path / "weights.bin"
    with weights.open("wb") as file:

        def declare(name, rows, offset):
            tensor = model.graph.initializer.add(name=name, dims=(rows, WIDTH), data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": weights.name, "offset": offset, "length": rows * WIDTH * 4}.items():
                tensor.external_data.add(key=key, value=str(value))

        declare("table", ROWS, 0)
        for index, row in zip(ids, expected, strict=True):
            file.seek(index * row.nbytes)
            row.tofile(file)
        for layer in range(LAYERS):
            declare(f"w{layer}", WIDTH, file.tell())
            matrix = (random.random((WIDTH, WIDTH), np.float32) - 0.5) / 26
            matrix.tofile(file)
            expected = expected @ matrix
    onnx.save(model, tmp_path / "model.onnx")

    engine = tmp_path / "model.engine"
    ferrule("build", tmp_path / "model.onnx", "-o", engine, "--effort", 0, timeout=None)
    weights.unlink()
    assert engine.stat().st_size > 3 << 30
    result = ferrule.run(engine, {"ids": ids})["y"]
    engine.unlink()
    np.testing.assert_allclose(result, expected, atol=1e-3)
