"""trtexec, giexec, and the C++ programs in tests/tensorrt, which use a GPU if there is one."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from caffe_files import declare, layer, noise, write
from numpy.testing import assert_allclose, assert_array_equal
from tensorrt_models import BIAS, DENSE, IMAGES, KERNEL, probabilities, write_caffe, write_doubler, write_onnx

BRIEFLY = ["--warmUp=0", "--duration=0"]


@pytest.fixture
def program(ferrule, tmp_path):
    def run(name, *words, status=0, **variables):
        command = [ferrule.path.parent / name, *map(str, words)]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True, timeout=300, check=False
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def plugin(ferrule):
    return ferrule.path.parents[1] / "lib/libtensorrt_test_plugin.so"


def output(folder, index=1, dtype=np.float32):
    return np.fromfile(folder / f"output{index}", dtype)


def test_caffe_in_fp16_through_a_saved_engine(program, ferrule, tmp_path):
    IMAGES.tofile(tmp_path / "input")
    done = program("tensorrt_5_program", "caffe", *write_caffe(tmp_path), "prob", 3)
    assert done.stdout.splitlines() == ["data 2 6 6", "prob 5 1 1"]
    assert "profiled conv" in done.stderr
    assert_allclose(output(tmp_path), probabilities(IMAGES).ravel(), atol=1e-2)
    assert_allclose(
        ferrule.run(tmp_path / "engine", {"data": IMAGES})["prob"][..., 0, 0], probabilities(IMAGES), atol=1e-2
    )


def test_layers_and_plugins_and_the_engine_in_another_process(program, plugin, tmp_path):
    IMAGES.tofile(tmp_path / "input")
    np.concatenate([KERNEL.ravel(), BIAS, DENSE.ravel()]).tofile(tmp_path / "weights")
    done = program("tensorrt_5_program", "layers", plugin, 3, FERRULE_DEVICE="cpu")
    assert done.stdout.splitlines() == ["before padding 4 4 4", "data 2 6 6", "prob 5 1 1"]
    assert_allclose(output(tmp_path), probabilities(IMAGES, 3).ravel(), atol=1e-5)
    flags = ["--loadEngine=engine", "--batch=3", "--loadInputs=data:input", "--loadRefOutputs=prob:output1", *BRIEFLY]
    assert "matches output1" in program("trtexec", *flags, f"--plugins={plugin}", FERRULE_DEVICE="cpu").stdout
    assert '"Times" is not registered' in program("trtexec", *flags, status=1).stderr


def test_a_plugin_serves_an_onnx_node(program, plugin, tmp_path):
    model = write_onnx(tmp_path / "net.onnx", [onnx.helper.make_node("Times", ["x"], ["y"], factor=5)], (2, 3))
    noise(2, 3).tofile(tmp_path / "x")
    program(
        "trtexec",
        f"--onnx={model}",
        f"--plugins={plugin}",
        "--loadInputs=x:x",
        "--exportOutput=y",
        *BRIEFLY,
        FERRULE_DEVICE="cpu",
    )
    [found] = json.loads((tmp_path / "y").read_text())
    assert (found["name"], found["dimensions"]) == ("y", "2x3")
    assert_allclose(found["values"], 5 * noise(2, 3).ravel(), rtol=1e-6)


@pytest.mark.parametrize("name", ["lenet5", "ssd_mobilenet_v1_egohands_text"])
def test_uff_with_channels_first_buffers(program, corpus, tmp_path, name):
    folder = corpus / "uff" / name
    case = json.loads((folder / "case.json").read_text())
    [(input_name, file)] = case["inputs"].items()
    images = np.load(folder / file)
    model, last = folder / case["model"], list(case["outputs"])[0]
    if name == "lenet5":
        images = images.transpose(0, 3, 1, 2)
    else:
        model, last = tmp_path / "ssd.uff", "MarkOutput_0"
        subprocess.run([sys.executable, "-B", corpus / "fill_weights.py", folder, model], check=True)
    images.tofile(tmp_path / "input")
    done = program("tensorrt_5_program", "uff", model, input_name, *images.shape[1:], last, len(images))
    names = [line.split()[0] for line in done.stdout.splitlines()[1:]]
    expected = np.load(folder / case["outputs"][names[0]])
    if name == "lenet5":
        assert_allclose(output(tmp_path), expected.ravel(), rtol=1e-3, atol=1e-4)
    else:
        assert names == ["NMS", "NMS_1"]
        assert_allclose(output(tmp_path).reshape(expected.shape)[..., 2], expected[..., 2], atol=1e-3)
        assert_array_equal(output(tmp_path, 2, np.int32), (expected[..., 2] > 0).sum(2).ravel())


def test_onnx_with_opened_extents_and_an_output_that_depends_on_data(program, tmp_path):
    nodes = [onnx.helper.make_node("Relu", ["x"], ["y"]), onnx.helper.make_node("NonZero", ["y"], ["where"])]
    x = noise(3, 2, 5)
    x.tofile(tmp_path / "input")
    done = program(
        "tensorrt_10_program", write_onnx(tmp_path / "net.onnx", nodes, ("N", 2, 1), ["y", "where"]), *x.shape
    )
    assert done.stdout.splitlines() == ["x -1 2 -1", "y -1 2 -1", "where 3 -1"]
    assert_array_equal(output(tmp_path), x.clip(0).ravel())
    assert_array_equal(output(tmp_path, 2, np.int64), np.ravel(np.nonzero(x > 0)))


MISUSES = {
    "unknown_blob": (1, "", ['no tensor "result"', '"y"', "serialize was called on a null object"]),
    "layer_for_blob": (1, "", ['"double" is a layer', '"y"']),
    "failed_caffe_parse": (1, "", ["absent.prototxt"]),
    "failed_onnx_parse": (1, "", ["absent.onnx"]),
    "unknown_binding": (0, "refused refused", ["no binding -1", 'the program asked for "prob"']),
    "wrong_buffers": (0, "refused refused", ["needs 24 bytes", "CUDA does not know its address"]),
    "large_batch": (0, "refused", ["the batch is 3", "maximum is 2"]),
    "batch_for_onnx": (0, "refused", ["the batch is 4", "[1, 3]"]),
    "damaged_files": (0, "right right refused refused refused", ["truncated", "TensorRT"]),
    "every_order": (0, "right " * 6, []),
    "dead_logger": (0, "right", ["after the logger"]),
    "alive_at_exit": (0, "right", []),
    "dead_context": (0, "right (right right right|refused right refused)", []),
    "worker_thread": (0, "right", []),
    "shared_context": (0, "right", []),
    "unstated": (0, "right", []),
    "forked": (0, "right (right|refused) right", []),
}


@pytest.mark.parametrize("name", MISUSES)
def test_misuse_ends_in_the_answer_or_the_cause(program, tmp_path, name):
    write(tmp_path, declare({"x": (1, 3)}) + layer("Scale", name="double"), {"double": [[2, 2, 2]]})
    write_doubler(tmp_path)
    status, verdicts, words = MISUSES[name]
    done = program("tensorrt_misuse", name, status=status)
    if done.stdout == "no GPU\n":
        pytest.skip("device pointers need a GPU")
    assert re.fullmatch(verdicts.strip(), " ".join(done.stdout.split()))
    # A program that is ended hears the first error again, last of all.
    said = done.stderr.rpartition("logged: ")[2] if status else done.stderr
    assert [word for word in words if word not in said] == [], done.stderr


def test_device_pointers_are_checked_on_a_stand_in_driver(program, stand_in_gpu, tmp_path):
    write(tmp_path, declare({"x": (1, 3)}) + layer("Scale", name="double"), {"double": [[2, 2, 2]]})
    done = program("tensorrt_misuse", "wrong_buffers", **stand_in_gpu)
    assert done.stdout.split() == ["refused", "refused"]
    assert all(words in done.stderr for words in MISUSES["wrong_buffers"][2]), done.stderr


def test_giexec_prints_detectnets_bindings_and_averages(program, corpus):
    deploy = corpus / "caffe/detectnet_digits_deploy/deploy.prototxt"
    flags = ["--output=bboxes", "--output=coverage", "--iterations=2", "--avgRuns=1", "--builderOptimizationLevel=0"]
    printed = program("giexec", f"--deploy={deploy}", *flags, "--warmUp=0").stdout
    for line in [
        'Input "data": 3x384x1248',
        'Output "bboxes": 4x24x78',
        "name=coverage, bindingIndex=2, buffers.size()=3",
    ]:
        assert line in printed.splitlines()
    assert len(re.findall(r"^Average over 1 runs is [\d.]+ ms\.$", printed, re.MULTILINE)) == 2


def test_giexec_saves_an_engine_if_it_has_a_model_and_else_loads_it(program, tmp_path):
    program("giexec", f"--deploy={write_caffe(tmp_path)[0]}", "--output=prob", "--half2", "--batch=2", "--engine=saved")
    assert 'Output "prob": 5x1x1' in program("giexec", "--engine=saved", "--batch=2").stdout


def test_trtexec_takes_a_pasted_command_line(program, tmp_path):
    shapes = ["--minShapes='x':1x3", "--optShapes=x:2x3", "--maxShapes=x:8x3", "--shapes=x:4x3"]
    flags = [
        "--int8",
        "--best",
        "--workspace=1024",
        "--useDLACore=0",
        "--allowGPUFallback",
        "--inputIOFormats=fp16:chw",
    ]
    exports = ["--exportTimes=times", "--exportProfile=profile", "--exportLayerInfo=layers", "--dumpOutput"]
    done = program(
        "trtexec", f"--onnx={write_doubler(tmp_path)}", *shapes, *flags, *exports, "--saveEngine=saved", *BRIEFLY
    )
    lines = done.stdout.splitlines()
    assert lines[0].startswith("&&&& RUNNING TensorRT.trtexec")
    assert lines[-1].startswith("&&&& PASSED TensorRT.trtexec")
    for words in ["--workspace is accepted", " qps", "GPU Compute Time: min = ", "percentile(99%) = ", "y: (4x3)"]:
        assert words in done.stdout
    assert done.stderr.count("ranges are made up") == 1
    assert len(json.loads((tmp_path / "times").read_text())) == 10
    assert (
        len(json.loads((tmp_path / "profile").read_text()))
        == len(json.loads((tmp_path / "layers").read_text())["Layers"]) + 1
    )
    assert "y: (2x3)" in program("trtexec", "--loadEngine=saved", "--dumpOutput", *BRIEFLY).stdout


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--useDLACore=0", "--allowGPUFallback"),
        ("--fp61", '"--fp61"'),
        ("--saveEngine", "--saveEngine=FILE"),
        ("--shapes=input:1x3", '"input", which is no input'),
        ("--shapes=x:1xthree", '"three"'),
        ("--loadInputs=x:net.onnx", "takes 12"),
        ("--output=z", 'no tensor "z"'),
    ],
)
def test_trtexec_names_a_wrong_flag(program, tmp_path, flag, words):
    done = program("trtexec", f"--onnx={write_doubler(tmp_path)}", flag, *BRIEFLY, status=1)
    assert words in done.stderr
    assert done.stdout.splitlines()[-1].startswith("&&&& FAILED")


def test_an_old_factory_serves_a_caffe_layer_and_a_saved_engine(program, tmp_path):
    write(tmp_path, declare({"x": (1, 3)}) + layer("Scale", name="double"), {"double": [[2, 2, 2]]})
    printed = program("tensorrt_plugin_kinds", "old", FERRULE_DEVICE="cpu").stdout
    assert printed == "initialised terminated refused double of 3 initialised 3 4 5 6 7 8 terminated "


def test_plugins_whose_shapes_follow_their_inputs_shapes_or_data(program):
    printed = program("tensorrt_plugin_kinds", FERRULE_DEVICE="cpu").stdout
    assert printed == "1 -2 -1 1 -2 3 2 -4 5 6 7 " + "1 1 3 5 6 "


def test_trtexec_runs_streams_side_by_side(program, tmp_path):
    flags = ["--streams=4", "--idleTime=200", "--iterations=3", "--exportTimes=times", *BRIEFLY]
    printed = program("trtexec", f"--onnx={write_doubler(tmp_path)}", *flags).stdout
    assert len(json.loads((tmp_path / "times").read_text())) == 12
    # One after the other, 12 runs would wait for over two seconds.
    assert float(re.search(r"Throughput: ([\d.]+)", printed)[1]) > 12 / 2


@pytest.mark.parametrize(("era", "dtype"), [("8", "int32"), ("11", "int64")])
def test_trtexec_narrows_int64_as_its_era_does(program, tmp_path, era, dtype):
    model = write_onnx(tmp_path / "net.onnx", [onnx.helper.make_node("ArgMax", ["x"], ["y"], axis=1)], (2, 3))
    program("trtexec", f"--onnx={model}", "--dumpRawBindingsToFile", *BRIEFLY, FERRULE_TENSORRT_VERSION=era)
    assert (tmp_path / f"y.output.2.1.{dtype}.raw").stat().st_size == 2 * np.dtype(dtype).itemsize


def write_convolution(path, kernel):
    weights = onnx.helper.make_node("Constant", [], ["w"], value=onnx.numpy_helper.from_array(kernel))
    return write_onnx(path, [weights, onnx.helper.make_node("Conv", ["x", "w"], ["y"])], (1, 32, 8, 8))


@pytest.mark.parametrize(("flag", "precision"), [("int8", "int8"), ("best", "int8"), ("fp8", "fp8")])
def test_trtexec_quantises_by_a_calibration_cache(program, ferrule, tmp_path, flag, precision):
    kernel, x = noise(32, 32, 1, 1) / 8, noise(1, 32, 8, 8).clip(-2, 2)
    scale = np.array(2 / 127, ">f4").tobytes().hex()
    (tmp_path / "cache").write_text(f"TRT-8601-EntropyCalibration2\nx: {scale}\n")
    model = write_convolution(tmp_path / "net.onnx", kernel)
    program("trtexec", f"--onnx={model}", f"--{flag}", "--calib=cache", "--saveEngine=saved", "--skipInference")
    assert precision in program("ferrule", "inspect", "saved").stdout.lower()
    error = abs(ferrule.run(tmp_path / "saved", {"x": x})["y"] - np.einsum("nchw,kc->nkhw", x, kernel[..., 0, 0])).max()
    assert 2e-3 < error < 0.2


def test_trtexec_refits_a_saved_engine(program, tmp_path):
    first, second = (write_convolution(tmp_path / f"{i}.onnx", np.full((1, 32, 1, 1), i, np.float32)) for i in (1, 2))
    program("trtexec", f"--onnx={first}", "--refit", "--saveEngine=saved", "--skipInference")
    np.ones((32, 8, 8), np.float32).tofile(tmp_path / "x")
    np.full((8, 8), 64, np.float32).tofile(tmp_path / "y")
    flags = ["--loadEngine=saved", "--loadInputs=x:x", "--loadRefOutputs=y:y", *BRIEFLY]
    program("trtexec", *flags, status=1)
    program("trtexec", *flags, f"--refitFromOnnx={second}")
