"""ferrule.tensorrt, driven as scripts of each era drive TensorRT."""

import importlib.util
import subprocess
import sys

import ferrule
import ferrule.tensorrt as trt
import numpy as np
import onnx
import pytest
from caffe_files import noise
from numpy.testing import assert_allclose, assert_array_equal
from tensorrt_models import BIAS, DENSE, IMAGES, KERNEL, probabilities, write_caffe, write_doubler, write_onnx

EXPLICIT = 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)


class Recorder(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.text = ""

    def log(self, severity, msg):
        self.text += f"{severity.name}: {msg}\n"


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("FERRULE_DEVICE", "cpu")
    yield
    trt.set_version(8)


def infer(engine, *inputs, batch=1):
    """Flat buffers sized as NVIDIA's samples size them."""
    buffers = [
        np.zeros(
            trt.volume(engine.get_binding_shape(name)) * engine.max_batch_size,
            trt.nptype(engine.get_binding_dtype(name)),
        )
        for name in engine
    ]
    for buffer, array in zip(buffers, inputs):
        buffer[: array.size] = array.ravel()
    with engine.create_execution_context() as context:
        assert context.execute_async(batch_size=batch, bindings=[b.ctypes.data for b in buffers], stream_handle=0)
    return buffers[len(inputs) :]


def parse_onnx(path, logger=None, flags=EXPLICIT):
    builder = trt.Builder(logger)
    network = builder.create_network(flags)
    assert trt.OnnxParser(network, logger).parse(path.read_bytes())
    return builder, network


def test_caffe_with_objects_used_after_their_block_and_a_second_builder(tmp_path):
    deploy, model = write_caffe(tmp_path)
    with trt.Builder(trt.Logger()) as builder, builder.create_network() as network, trt.CaffeParser() as parser:
        blobs = parser.parse(deploy=str(deploy), model=str(model), network=network, dtype=trt.float32)
    network.mark_output(blobs.find("prob"))
    assert network.get_input(0).shape == (2, 6, 6)
    for each in (builder, trt.Builder(None)):
        each.max_batch_size, each.max_workspace_size, each.fp16_mode = 3, 1 << 20, True
        (tmp_path / "engine").write_bytes(each.build_cuda_engine(network).serialize())
        with trt.Runtime(None) as runtime:
            engine = runtime.deserialize_cuda_engine((tmp_path / "engine").read_bytes())
        assert_allclose(infer(engine, IMAGES, batch=3)[0], probabilities(IMAGES).ravel(), atol=1e-6)
    with pytest.raises(ferrule.InputError, match="maximum is 3"):
        infer(engine, IMAGES, batch=4)


def test_the_first_error_is_raised_by_whatever_it_dooms(tmp_path):
    logger = Recorder()
    builder = trt.Builder(logger)
    network = builder.create_network(EXPLICIT)
    parser = trt.OnnxParser(network, logger)
    assert not parser.parse_from_file(
        write_onnx(tmp_path / "net.onnx", [onnx.helper.make_node("Odd", ["x"], ["y"])], [1])
    )
    assert parser.num_errors == 1
    assert "Odd" in str(parser.get_error(0))
    assert "ERROR: error[unsupported]" in logger.text
    for doomed in (lambda: network.get_input(0), lambda: network[-1], lambda: builder.build_cuda_engine(network)):
        with pytest.raises(ferrule.ModelError, match="Odd"):
            doomed()

    network = builder.create_network()
    blobs = trt.CaffeParser().parse(*write_caffe(tmp_path), network, trt.float32)
    with pytest.raises(ferrule.InputError, match='"softmax" is a layer'):
        network.mark_output(blobs.find("softmax"))
    assert trt.Runtime(logger).deserialize_cuda_engine(b"ptrt" + bytes(range(200))) is None
    assert "NVIDIA TensorRT" in logger.text


@pytest.mark.parametrize(
    ("name", "shape", "words"), [("input", (1, 28, 28), 'it has "in"'), ("in", (3, 28, 28), "channels")]
)
def test_a_wrong_uff_input_is_named(corpus, name, shape, words):
    builder, parser = trt.Builder(Recorder()), trt.UffParser()
    network = builder.create_network()
    parser.register_input(name, shape)
    parser.register_output("out")
    assert not parser.parse(next((corpus / "uff/lenet5").glob("*.uff")), network)
    with pytest.raises(ferrule.Error, match=words):
        builder.build_cuda_engine(network)


def test_tensorrt_3_reads_uff(corpus):
    folder = corpus / "uff/lenet5"
    parser = trt.parsers.uffparser.create_uff_parser()
    parser.register_input("in", (1, 28, 28), 0)
    parser.register_output("out")
    digits, expected = np.load(folder / "x.npy"), np.load(folder / "y.npy")
    logger = trt.infer.ConsoleLogger(trt.infer.LogSeverity.ERROR)
    engine = trt.utils.uff_to_trt_engine(logger, next(folder.glob("*.uff")).read_bytes(), parser, len(digits), 1 << 20)
    assert_allclose(infer(engine, digits, batch=len(digits))[0], expected.ravel(), rtol=1e-3, atol=1e-4)


def test_profiles_names_and_a_profiler(tmp_path):
    logger = Recorder()
    builder, network = parse_onnx(write_doubler(tmp_path), logger, flags=0)
    network.get_input(0).shape = [-1, -1]
    config = builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.INT8)
    for most in ((2, 4), (8, 8)):
        profile = builder.create_optimization_profile()
        profile.set_shape("x", min=(1, 1), opt=(1, 3), max=most)
        config.add_optimization_profile(profile)
    engine = trt.Runtime(logger).deserialize_cuda_engine(builder.build_serialized_network(network, config))
    assert logger.text.count("nothing is quantised") == 1
    assert list(engine) == ["x", "y", "x [profile 1]", "y [profile 1]"]
    assert (engine.get_tensor_shape("y"), engine.get_tensor_profile_shape("x", 1)[2]) == ((-1, -1), (8, 8))
    assert engine["z"] == -1

    context, x, y = engine.create_execution_context(), noise(5, 7), np.zeros((5, 7), np.float32)
    context.set_tensor_address("x", x.ctypes.data)
    context.set_tensor_address("y", y.ctypes.data)
    assert not context.set_input_shape("x", x.shape)
    with pytest.raises(ferrule.InputError, match=r"at most \[2, 4\]"):
        context.execute_async_v3(0)
    context.set_optimization_profile_async(1, 0)
    assert context.set_input_shape("x", x.shape)
    steps = []
    context.profiler = type(
        "Profiler", (trt.IProfiler,), {"report_layer_time": lambda _, name, ms: steps.append(name)}
    )()
    assert context.execute_async_v3(stream_handle=0)
    assert_array_equal(y, 2 * x)
    assert steps == ["y"]


@pytest.mark.parametrize(("version", "dtype"), [("7.2.3", np.int32), (10, np.int64)])
def test_the_era_decides_the_width_of_integer_bindings(tmp_path, version, dtype):
    trt.set_version(version)
    assert trt.__version__.startswith(str(version))
    builder, network = parse_onnx(write_doubler(tmp_path, dtype=onnx.TensorProto.INT64), Recorder())
    builder.max_batch_size = 4
    engine = builder.build_cuda_engine(network, builder.create_builder_config())
    [doubled] = infer(engine, np.array([1, -2, 3]))
    assert (doubled.dtype, doubled.tolist()) == (dtype, [2, -4, 6])
    with pytest.raises(ferrule.InputError, match="the batch is 4"):
        infer(engine, np.zeros(3), batch=4)


def test_an_output_that_depends_on_data_goes_to_its_allocator(tmp_path):
    class Allocator(trt.IOutputAllocator):
        def reallocate_output(self, tensor_name, memory, size, alignment):
            self.array = np.zeros(size // 4, np.int32)
            return self.array.ctypes.data

    builder, network = parse_onnx(
        write_onnx(tmp_path / "net.onnx", [onnx.helper.make_node("NonZero", ["x"], ["y"])], [4])
    )
    context, allocator, x = (
        builder.build_engine(network).create_execution_context(),
        Allocator(),
        np.float32([0, 1, 0, 1]),
    )
    context.set_output_allocator("y", allocator)
    context.execute_v2([x.ctypes.data, None])
    assert (allocator.array.tolist(), context.get_tensor_shape("y")) == ([1, 3], (1, 2))


def with_properties(layer, **properties):
    for name, value in properties.items():
        setattr(layer, name, value)
    return layer


def classifier(net, x, _):
    conv = with_properties(
        net.add_convolution(input=x, num_output_maps=4, kernel_shape=(3, 3), kernel=KERNEL, bias=BIAS), padding=(1, 1)
    )
    pool = with_properties(net.add_pooling_nd(conv.get_output(0), trt.PoolingType.MAX, (2, 2)), stride_nd=(2, 2))
    return net.add_softmax(
        net.add_fully_connected(pool.get_output(0), 5, trt.Weights(DENSE), trt.Weights()).get_output(0)
    )


# Each takes the network, its input, and a list that is [1] if the batch is explicit and empty if not.
X = IMAGES
LAYERS = {
    "classifier": (classifier, probabilities(X)[..., None, None]),
    "deconvolution": (
        lambda net, x, _: with_properties(net.add_deconvolution(x, 2, (2, 2), np.ones(8)), stride=(2, 2), num_groups=2),
        X.repeat(2, 2).repeat(2, 3),
    ),
    "average": (
        lambda net, x, _: with_properties(
            net.add_pooling(x, trt.PoolingType.AVERAGE, (4, 4)),
            stride=(4, 4),
            padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP,
        ),
        np.stack([X[..., y : y + 4, z : z + 4].mean((2, 3)) for y in (0, 4) for z in (0, 4)], 2).reshape(3, 2, 2, 2),
    ),
    "scale": (
        lambda net, x, _: net.add_scale(x, trt.ScaleMode.CHANNEL, shift=[1.0, 2.0], scale=[3.0, 4.0], power=[1.0, 2.0]),
        np.stack([3 * X[:, 0] + 1, (4 * X[:, 1] + 2) ** 2], 1),
    ),
    "clip": (
        lambda net, x, _: with_properties(net.add_activation(x, trt.ActivationType.CLIP), alpha=0, beta=0.5),
        X.clip(0, 0.5),
    ),
    "softplus": (lambda net, x, _: net.add_activation(x, trt.ActivationType.SOFTPLUS), np.log1p(np.exp(X))),
    "selu": (
        lambda net, x, _: with_properties(net.add_activation(x, trt.ActivationType.SELU), alpha=2, beta=3),
        3 * np.where(X > 0, X, 2 * np.expm1(X)),
    ),
    "subtract": (
        lambda net, x, b: net.add_elementwise(
            x, net.add_constant([*b, 2, 1, 1], BIAS[:2]).get_output(0), trt.ElementWiseOperation.SUB
        ),
        X - BIAS[:2, None, None],
    ),
    "prelu": (
        lambda net, x, b: net.add_parametric_relu(x, net.add_constant([*b, 1, 1, 1], [0.5]).get_output(0)),
        np.maximum(X, X / 2),
    ),
    "unary": (lambda net, x, _: net.add_unary(x, trt.UnaryOperation.ATAN), np.arctan(X)),
    "product": (
        lambda net, x, _: net.add_matrix_multiply(x, trt.MatrixOperation.TRANSPOSE, x, trt.MatrixOperation.NONE),
        X.swapaxes(2, 3) @ X,
    ),
    "concatenation": (
        lambda net, x, _: net.add_concatenation([x, net.add_identity(x).get_output(0)]),
        np.concatenate([X, X], 1),
    ),
    "shuffle": (
        lambda net, x, b: with_properties(
            net.add_shuffle(x), reshape_dims=[0] * len(b) + [-1, 9], second_transpose=(0, 2, 1) if b else (1, 0)
        ),
        X.reshape(3, 8, 9).swapaxes(1, 2),
    ),
    "lrn": (lambda net, x, _: net.add_lrn(x, 3, 3.0, 0.5, 2.0), X / np.sqrt(2 + (X * X).sum(1, keepdims=True))),
    "reduce": (lambda net, x, b: net.add_reduce(x, trt.ReduceOperation.AVG, 0b110 << len(b), False), X.mean((2, 3))),
    "topk": (lambda net, x, b: net.add_topk(x, trt.TopKOperation.MIN, 2, 0b100 << len(b)), np.sort(X)[..., :2]),
    "slice": (
        lambda net, x, b: net.add_slice(x, [0] * len(b) + [1, 5, 0], [3] * len(b) + [1, 6, 3], [*b, 1, -1, 2]),
        X[:, 1:, ::-1, ::2],
    ),
    "padding": (lambda net, x, _: net.add_padding(x, (1, 0), (0, 2)), np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
    "resize": (lambda net, x, b: with_properties(net.add_resize(x), scales=[*b, 1, 2, 3]), X.repeat(2, 2).repeat(3, 3)),
    "stock_plugin": (
        lambda net, x, _: net.add_plugin_v2(
            [x, x], trt.get_plugin_registry().get_plugin_creator("FlattenConcat_TRT", "1").create_plugin("flat", [])
        ),
        np.tile(X.reshape(3, -1), 2)[..., None, None],
    ),
}


@pytest.mark.parametrize("flags", [0, EXPLICIT])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, flags):
    add, expected = LAYERS[name]
    builder = trt.Builder(None)
    builder.max_batch_size = 3
    network = builder.create_network(flags)
    y = add(network, network.add_input("x", trt.float32, X.shape[1 - flags :]), [1] * flags).get_output(0)
    assert y.shape == expected.shape[1 - flags :]
    network.mark_output(y)
    assert_allclose(infer(builder.build_cuda_engine(network), X, batch=3)[0], expected.ravel(), rtol=1e-4, atol=1e-6)


def test_a_parsed_network_takes_further_layers_and_other_binding_types(tmp_path):
    builder, network = parse_onnx(write_doubler(tmp_path))
    last = network.get_layer(network.num_layers - 1).get_output(0)
    picked = network.add_gather(last, network.add_constant((2,), np.int32([2, 0])).get_output(0), 1).get_output(0)
    network.unmark_output(last)
    network.mark_output(picked)
    picked.dtype = network.get_input(0).dtype = trt.float16
    network.get_input(0).name = "renamed"
    engine = builder.build_engine(network, builder.create_builder_config())
    assert engine[0] == "renamed"
    assert infer(engine, np.array([1, 2, 3]))[0].tolist() == [6, 2]


def test_faults_in_layers_are_named():
    builder = trt.Builder(None)
    network = builder.create_network()
    conv = network.add_convolution(network.add_input("x", trt.float32, (2, 6, 6)), 4, (3, 3), KERNEL.ravel()[:-1])
    conv.name = "stem"
    with pytest.raises(AttributeError, match="'strides'; it has name, stride"):
        conv.strides = (2, 2)
    network.mark_output(conv.get_output(0))
    with pytest.raises(ferrule.InputError, match=r'(?s)71 values for the shape \[4, \?, 3, 3\].*"stem"'):
        builder.build_cuda_engine(network)


def test_device_buffers_on_the_callers_stream(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    monkeypatch.setenv("FERRULE_DEVICE", "cuda")
    builder, network = parse_onnx(write_doubler(tmp_path))
    context = builder.build_engine(network).create_execution_context()
    with torch.cuda.stream(torch.cuda.Stream()):
        x, y = torch.ones(3, device="cuda"), torch.zeros(3, device="cuda")
        context.execute_async_v2([x.data_ptr(), y.data_ptr()], torch.cuda.current_stream().cuda_stream)
        assert y.tolist() == [2, 2, 2]
    with pytest.raises(ferrule.InputError, match="CUDA does not know its address"):
        context.execute_v2([X.ctypes.data, y.data_ptr()])


def test_import_tensorrt_is_opt_in(tmp_path, environment):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, tensorrt\nfrom tensorrt.parsers import uffparser\nprint(tensorrt.__version__, sys.argv[1:])"
    )
    command = [sys.executable, "-m", "ferrule.tensorrt", script, "word"]
    assert (
        subprocess.check_output(command, env=environment | {"FERRULE_TENSORRT_VERSION": "7"}, text=True)
        == "7.0.1 ['word']\n"
    )
    (tmp_path / "tensorrt.py").write_text("")
    command = [sys.executable, "-c", "import ferrule.tensorrt as trt; trt.install()"]
    assert (
        "replace=True" in subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("first", [True, False])
def test_other_frameworks_share_the_process(tmp_path, environment, first):
    others = [name for name in ("torch", "tensorflow", "cv2", "onnxruntime") if importlib.util.find_spec(name)]
    modules = ["ferrule.tensorrt as trt", *others][:: 1 if first else -1]
    script = f"""import {", ".join(modules)}
builder = trt.Builder(None)
network = builder.create_network(1)
trt.OnnxParser(network, None).parse_from_file("net.onnx")
print(builder.build_engine(network).get_binding_shape("y"))
"""
    write_doubler(tmp_path)
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=tmp_path, text=True) == "(1, 3)\n"
    )
