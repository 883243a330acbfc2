"""What ONNX Runtime's dynamic quantiser makes of an LSTM."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import quantize_dynamic


@pytest.mark.parametrize("per_channel", [False, True])
def test_it_agrees_with_onnx_runtime(ferrule, tmp_path, per_channel):
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 14]>
        graph (float[T, 2, 5] x) => (float[T, 2, 2, 8] y) {
            y = LSTM<hidden_size=8, direction="bidirectional">(x, w, r, b) }""")
    for name, shape in {"w": (2, 32, 5), "r": (2, 32, 8), "b": (2, 64)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, "f") / 3, name))
    # With the full range, ONNX Runtime's sums saturate on processors without VNNI.
    quantize_dynamic(model, tmp_path / "model.onnx", per_channel=per_channel, reduce_range=True)
    assert "DynamicQuantizeLSTM" in [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    x = {"x": random.standard_normal((9, 2, 5), "f")}
    (expected,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, x)
    # ONNX Runtime rounds the inputs and the states to bytes too.
    np.testing.assert_allclose(ferrule.run(tmp_path / "model.onnx", x)["y"], expected, atol=0.02)
