"""NVIDIA's Polygraphy, from its own package. Its buffers come from a CUDA runtime that gives host memory."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from tensorrt_runs import normal

pytest.importorskip("polygraphy")
pytest.importorskip("onnxruntime")
SHAPES = ["--trt-min-shapes", "x:[1,3,8,8]", "--trt-opt-shapes", "x:[2,3,8,8]", "--trt-max-shapes", "x:[4,3,8,8]"]


@pytest.fixture(params=["8.6.1", "10.16.1"])
def polygraphy(request, tmp_path, environment, libraries):
    runtime = str(libraries / "host-cuda")
    variables = {"FERRULE_DEVICE": "cpu", "FERRULE_TENSORRT_VERSION": request.param, "LD_LIBRARY_PATH": runtime}
    nodes = [
        onnx.helper.make_node("Conv", ["x", "w"], ["features"], name="stem"),
        onnx.helper.make_node("Relu", ["features"], ["y"], name="activation"),
    ]
    x, y = (
        onnx.helper.make_tensor_value_info(name, 1, ["N", *shape])
        for name, shape in [("x", (3, 8, 8)), ("y", (4, 6, 6))]
    )
    graph = onnx.helper.make_graph(
        nodes, "net", [x], [y], [onnx.numpy_helper.from_array(normal(4, 3, 3, 3) / np.float32(5), "w")]
    )
    onnx.save(
        onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 17)]),
        tmp_path / "net.onnx",
    )
    (tmp_path / "main.py").write_text("from polygraphy.tools import main\nraise SystemExit(main())")

    def run(*words):
        command = [sys.executable, "-m", "ferrule.tensorrt", "main.py", *words]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment | variables, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_run_compares_every_tensor_with_onnx_runtime(polygraphy):
    marks = ["--trt-outputs", "mark", "all", "--onnx-outputs", "mark", "all"]
    printed = polygraphy("run", "net.onnx", "--trt", "--onnxrt", *SHAPES, "--input-shapes", "x:[3,3,8,8]", *marks)
    assert "Pass Rate: 100.00%" in printed and "'features'" in printed


def test_convert_and_inspect(polygraphy):
    polygraphy("convert", "net.onnx", "--fp16", *SHAPES, "-o", "net.engine")
    printed = polygraphy("inspect", "model", "net.engine", "--show", "layers", "attrs")
    assert "max=(4, 3, 8, 8)" in printed and "stem" in printed
    printed = polygraphy("inspect", "model", "net.onnx", "--display-as=trt", "--show", "layers", "attrs")
    assert "stem [Op: LayerType.CONVOLUTION]" in printed
