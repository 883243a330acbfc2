"""`ferrule serve` on loopback, through Triton's own client and through bare HTTP."""

import contextlib
import http.client
import json
import random
import re
import select
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cli_models import echo, save
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

triton = pytest.importorskip("tritonclient.http")
node = helper.make_node
TABLE = np.arange(40, dtype="f").reshape(10, 4)
DTYPES = "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()


class Server:
    def __init__(self, process):
        self.process = process
        self.report = ""
        while "listening" not in self.report:
            line = process.stdout.readline()
            assert line, self.report
            self.report += line
        self.port = int(re.search(r"http://127\.0\.0\.1:(\d+)", self.report)[1])

    def infer(self, model, inputs, binary=True, outputs=None, **options):
        tensors = []
        for name, array in inputs.items():
            tensors.append(triton.InferInput(name, list(array.shape), triton.np_to_triton_dtype(array.dtype)))
            tensors[-1].set_data_from_numpy(array, binary_data=binary)
        wanted = outputs and [triton.InferRequestedOutput(name, binary_data=binary) for name in outputs]
        with self.client() as client:
            return client.infer(model, tensors, outputs=wanted, **options)

    def client(self):
        return triton.InferenceServerClient(f"127.0.0.1:{self.port}")

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=120)

    def call(self, method, path, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")

    def metric(self, name, model):
        text = self.call("GET", "/metrics")[1]
        return sum(map(float, re.findall(rf'^ferrule_{name}{{model="{model}".*}} (\S+)$', text, re.MULTILINE)))

    def wait_for(self, name, model, value):
        for _ in range(6000):
            if self.metric(name, model) >= value:
                return
            time.sleep(0.01)
        pytest.fail(f"{name} never reached {value}")


@contextlib.contextmanager
def serving(ferrule, *words):
    command = [ferrule.path, "serve", *map(str, words), "--port=0", "--device=cpu", "--effort=0", "--threads=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield Server(process)
            if process.poll() is None:
                process.terminate()
            assert process.wait(120) == 0
        finally:
            process.kill()


def lookup(path):
    nodes = [node("Gather", ["table", "ids"], ["rows"]), node("ArgMax", ["rows"], ["best"], axis=2, keepdims=0)]
    outputs = {"rows": ("float32", ["n", "length", 4]), "best": ("int64", ["n", "length"])}
    return save(path, nodes, {"ids": ("int64", ["n", "length"])}, outputs, {"table": TABLE})


def post(path, body, extra=""):
    return f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n{extra}\r\n".encode() + body


def ids_body(**changes):
    return json.dumps({"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [1, 2]} | changes]})


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read().decode()


@pytest.fixture(scope="module")
def server(ferrule, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    echoes = [echo(folder / f"{dtype}.onnx", ["n"], dtype) for dtype in DTYPES]
    named = echo(folder / 'a "é" b.onnx', ["n"])
    with serving(ferrule, lookup(folder / "lookup.onnx"), named, *echoes, "--max-body=1") as running:
        yield running


def test_probes_and_metadata(server):
    with server.client() as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready('a "é" b', "1")
        assert not client.is_model_ready("absent") and not client.is_model_ready("lookup", "2")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        metadata = client.get_model_metadata("lookup")
        assert metadata["inputs"] == [{"name": "ids", "datatype": "INT64", "shape": [-1, -1]}]
        assert [output["name"] for output in metadata["outputs"]] == ["rows", "best"]
        assert client.get_model_config("lookup")["output"][0]["data_type"] == "TYPE_FP32"
        assert {"name": "lookup", "version": "1", "state": "READY"} in client.get_model_repository_index()
        with pytest.raises(triton.InferenceServerException, match="cannot load"):
            client.load_model("lookup")
    assert server.call("HEAD", "/v2/health/ready") == (200, "")
    assert server.call("GET", "/v2/models/lookup/infer")[0] == 405
    assert server.call("GET", "/v2/models/..%2F..%2Flookup.onnx")[0] == 404
    assert 'model="a \\"é\\" b"' in server.call("GET", "/metrics")[1]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_comes_back_exactly(server, dtype, binary):
    limits = None if dtype == "bool" else np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    values = [True, False] if limits is None else [limits.min, limits.max, 1, 0.1 if "float" in dtype else 0]
    for array in (np.array(values, dtype), np.array([], dtype)):
        assert_array_equal(server.infer(dtype, {"x": array}, binary, ["y"]).as_numpy("y"), array, strict=True)


def test_outputs_can_be_chosen_and_the_id_returns(server):
    ids = np.array([[3, 1]])
    result = server.infer("lookup", {"ids": ids}, outputs=["rows"], request_id='r"1', model_version="1")
    assert_array_equal(result.as_numpy("rows"), TABLE[ids])
    assert result.as_numpy("best") is None and result.get_response()["id"] == 'r"1'


def test_plain_json_may_nest_and_spells_what_is_not_finite(server):
    status, text = server.call("POST", "/v2/models/lookup/infer", ids_body(data=[[1, 2.0]]))
    assert status == 200 and json.loads(text)["outputs"][0]["data"] == TABLE[1:3].ravel().tolist()
    odd = np.float32([np.nan, np.inf, -np.inf])
    head = json.dumps(
        {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "parameters": {"binary_data_size": 12}}]}
    )
    headers = {"Inference-Header-Content-Length": len(head)}
    text = server.call("POST", "/v2/models/float32/infer", head.encode() + odd.tobytes(), headers)[1]
    assert_array_equal(json.loads(text)["outputs"][0]["data"], odd)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("", "not valid JSON"),
        ("[1]", "must be a JSON object"),
        ("{}", '"ids"'),
        ('{"inputs": ' + "[" * 9999, "nests deeper"),
        (ids_body(name="idz"), '"idz"'),
        (ids_body(datatype="BYTES"), '"BYTES"'),
        (ids_body(datatype="FP32"), "int64"),
        (ids_body(shape=[1, -2]), "inputs[0].shape[1]"),
        (ids_body(shape=[1, 3]), "has 2 values"),
        (ids_body(shape=[2**39, 2**39]), "error["),
        (ids_body(shape=[2]), "[2]"),
        (ids_body(data=[1, 1.5]), "data[1] is not a value that INT64"),
        (ids_body(data=[1, 2**63]), "data[1] is not a value that INT64"),
        (ids_body(data=[1, "2"]), "data[1] is not a value that INT64"),
        (ids_body(data=[1, 256], datatype="UINT8"), "data[1] is not a value that UINT8"),
        (ids_body(data=[1, -1], datatype="UINT64"), "data[1] is not a value that UINT64"),
        (ids_body(data=[1, 1e5], datatype="FP16"), "data[1] is not a value that FP16"),
        (ids_body(data=[[1], [2]]), "data[1][0] lies outside"),
        (ids_body(data=[1, 10]), "index 10"),
        (ids_body(data=[], parameters={"binary_data_size": 16}), "only 0 bytes"),
        (ids_body(parameters={"shared_memory_region": "/x"}), "shared_memory_region"),
        (ids_body()[:-1] + ', "outputs": [{"name": "row"}]}', 'no output "row"'),
    ],
    ids=lambda value: value[-40:],
)
def test_a_bad_request_gets_400_and_its_cause(server, body, words):
    status, text = server.call("POST", "/v2/models/lookup/infer", body)
    assert status == 400 and words in json.loads(text)["error"]


def test_damaged_requests_never_fail_the_server(server):
    head = ids_body(data=[], parameters={"binary_data_size": 16})
    seeds = [
        (ids_body(data=[[1, 2]]).encode(), {}),
        (head.encode() + bytes(16), {"Inference-Header-Content-Length": len(head)}),
    ]
    pieces = [
        b"[",
        b"]",
        b"{",
        b"}",
        b'"',
        b",",
        b"-",
        b"9" * 19,
        b"null",
        b"0",
        b"\xff",
        b'"data":[3],',
        b"1e999",
        b"",
    ]
    generator, statuses = random.Random(0), set()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
        for _ in range(2000):
            body, headers = generator.choice(seeds)
            for _ in range(generator.randint(1, 2)):
                at = generator.randrange(len(body))
                body = body[:at] + generator.choice(pieces) + body[at + generator.randint(0, 3) :]
            connection.request("POST", "/v2/models/lookup/infer", body, headers)
            response = connection.getresponse()
            json.loads(response.read())
            statuses.add(response.status)
    assert statuses == {200, 400}


def test_what_http_allows_and_what_it_does_not(server):
    path, body = "/v2/models/lookup/infer", ids_body().encode()
    assert server.call("POST", path, iter([body[:9], body[9:]]))[0] == 200
    assert server.call("POST", path, bytes(3 << 20))[0] == 413
    assert server.call("POST", path, iter([bytes(1 << 20)] * 3))[0] == 413
    assert server.call("POST", path, body, {"Content-Encoding": "gzip"})[0] == 415
    assert server.call("POST", path, body, {"Inference-Header-Content-Length": "9999"})[0] == 400
    assert server.call("GET", "/v2", None, {"Long": "a" * 99999})[0] == 400
    with server.connect() as connection:
        connection.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert answer_on(connection)[0] == 400
    with server.connect() as connection:
        connection.sendall(post(path, body, "Expect: 100-continue\r\n").removesuffix(body))
        assert connection.recv(99).startswith(b"HTTP/1.1 100")
        connection.sendall(body)
        assert answer_on(connection)[0] == 200


def test_large_bodies_together_are_bounded(server):
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(12)]
        for connection in connections:
            connection.sendall(post("/v2/models/lookup/infer", bytes(1 << 20))[:-1])
        assert answer_on(select.select(connections, [], [], 120)[0][0])[0] == 503


def test_a_slow_client_is_dropped(ferrule, tmp_path):
    with serving(ferrule, lookup(tmp_path / "lookup.onnx"), "--timeout=1") as running:
        with running.connect() as silent, running.connect() as halting:
            halting.sendall(post("/v2/models/lookup/infer", ids_body().encode())[:-5])
            assert silent.recv(9) == halting.recv(9) == b""


@pytest.fixture
def stalled(ferrule, root, tmp_path):
    """Starts a server whose engine is held, until the test lets it go, by a request with the id 9."""
    (tmp_path / "gate.c").write_text(GATE % (tmp_path / "held", tmp_path / "go"))
    include = f"-I{root}/include"
    subprocess.run(["cc", "-shared", "-fPIC", include, tmp_path / "gate.c", "-o", tmp_path / "gate.so"], check=True)
    (folder := tmp_path / "models/lookup/1").mkdir(parents=True)
    (folder.parent / "config.pbtxt").write_text("max_batch_size: 8\ndynamic_batching {}\n")
    nodes = [node("Gate", ["ids"], ["passed"]), node("Gather", ["table", "passed"], ["rows"])]
    ports = {"ids": ("int64", ["n", "length"])}, {"rows": ("float32", ["n", "length", 4])}
    save(folder / "model.onnx", nodes, *ports, {"table": TABLE})

    with contextlib.ExitStack() as stack:

        def start(*flags):
            running = stack.enter_context(
                serving(ferrule, tmp_path / "models", "--plugin", tmp_path / "gate.so", *flags)
            )

            def send(ids):
                connection = stack.enter_context(running.connect())
                connection.sendall(post("/v2/models/lookup/infer", ids_body(shape=np.shape(ids), data=ids).encode()))
                return connection

            first = send([[9]])
            while not (tmp_path / "held").exists():
                assert not select.select([first], [], [], 0.01)[0], answer_on(first)
            return running, send, (tmp_path / "go").touch

        yield start


GATE = """
#include <fcntl.h>
#include <ferrule/plugin.h>
#include <string.h>
#include <unistd.h>
static const char* infer(const FerruleCall* call) { call->outputs[0] = call->inputs[0]; return 0; }
static const char* run(const FerruleCall* call) {
  const FerruleTensor* x = call->inputs;
  memcpy(call->outputs[0].data, x->data, 8 * x->shape[0] * x->shape[1]);
  if (*(const int64_t*)x->data != 9) return 0;
  close(creat("%s", 0600));
  while (access("%s", F_OK) != 0) usleep(1000);
  return 0;
}
const FerrulePlugin* ferrule_plugin(void) {
  static const FerruleOperator gate = {.name = "Gate", .output_count = 1, .infer = infer, .run = run};
  static const FerrulePlugin plugin = {.version = FERRULE_PLUGIN_VERSION, .operator_count = 1, .operators = &gate};
  return &plugin;
}
"""


def assert_rows(connection, ids):
    status, text = answer_on(connection)
    assert status == 200, text
    [output] = json.loads(text)["outputs"]
    assert_array_equal(np.reshape(output["data"], output["shape"]), TABLE[np.array(ids)])


def test_waiting_requests_of_one_length_share_a_run(stalled):
    running, send, release = stalled()
    requests = [[[1, 2]], [[3]], [[4, 5], [6, 7]], [[8]], [[0, 0]]]
    connections = [send(ids) for ids in requests]
    running.wait_for("waiting_requests", "lookup", 5)
    release()
    for connection, ids in zip(connections, requests):
        assert_rows(connection, ids)
    assert running.metric("runs_total", "lookup") == 3
    assert running.metric("requests_total", "lookup") == running.metric("request_seconds_count", "lookup") == 6


def test_a_bad_or_abandoned_request_harms_no_other_in_its_batch(stalled):
    running, send, release = stalled()
    good, bad, gone, other = (send([[index]]) for index in (1, 77, 2, 3))
    running.wait_for("waiting_requests", "lookup", 4)
    gone.close()
    release()
    assert_rows(good, [[1]])
    assert_rows(other, [[3]])
    status, text = answer_on(bad)
    assert status == 400 and "index 77" in text


def test_overload_gets_503_at_once_and_sigterm_finishes_the_rest(stalled):
    running, send, release = stalled("--queue=2")
    waiting = [send([[index]]) for index in range(2)]
    running.wait_for("waiting_requests", "lookup", 2)
    assert answer_on(send([[2]]))[0] == 503
    assert running.call("GET", "/v2/health/live")[0] == 200
    with running.connect() as idle:
        running.process.send_signal(signal.SIGTERM)
        assert idle.recv(9) == b""
    running.process.send_signal(signal.SIGTERM)
    release()
    for index, connection in enumerate(waiting):
        assert_rows(connection, [[index]])
    assert running.process.wait(120) == 0


def test_many_callers_get_their_own_digits(ferrule, root):
    model = root / "examples/digits/digits.onnx"
    images = np.random.default_rng(0).uniform(0, 255, (64, 1, 1, 28, 28)).astype("f")
    expected = ferrule.run(model, {"image": images[:, 0]}, "--device", "cpu")["digit"]
    with serving(ferrule, model) as running, ThreadPoolExecutor(16) as pool:
        assert "in batches of up to 64" in running.report
        results = pool.map(lambda image: running.infer("digits", {"image": image}).as_numpy("digit"), images)
        assert_allclose(np.concatenate(list(results)), expected, atol=1e-4)


def branch(operator):
    return helper.make_graph([node(operator, ["x"], ["z"])], "b", [], [helper.make_empty_tensor_value_info("z")])


MIXERS = {
    "mean": [node("ReduceMean", ["x"], ["m"], axes=[0]), node("Sub", ["x", "m"], ["y"])],
    "softmax": [node("Softmax", ["x"], ["y"], axis=0)],
    "rarely": [
        node("ReduceMax", ["x"], ["m"]),
        node("Equal", ["m", "odd"], ["e"]),
        node("Where", ["e", "m", "x"], ["y"]),
    ],
    "branch": [
        node("ReduceMax", ["x"], ["m"], keepdims=0),
        node("Equal", ["m", "odd"], ["e"]),
        node("If", ["e"], ["y"], then_branch=branch("Neg"), else_branch=branch("Relu")),
    ],
    "size": [
        node("Size", ["x"], ["s"]),
        node("Cast", ["s"], ["c"], to=TensorProto.FLOAT),
        node("Div", ["x", "c"], ["y"]),
    ],
    "quantised": [
        node("DynamicQuantizeLinear", ["x"], ["q", "s", "z"]),
        node("DequantizeLinear", ["q", "s", "z"], ["y"]),
    ],
    "steps": [
        node("Constant", [], ["rows"], value_ints=[-1, 1, 3]),
        node("Constant", [], ["square"], value_ints=[1, 3, 3]),
        node("Reshape", ["x", "rows"], ["steps"]),
        node("Expand", ["odd", "square"], ["w"]),
        node("RNN", ["steps", "w", "w"], ["y"], hidden_size=3),
    ],
    "transposed": [node("Transpose", ["x"], ["y"])],
}


def test_only_independent_rows_are_batched(ferrule, tmp_path):
    port = ("float32", ["n", 3])
    models = [
        save(tmp_path / f"{name}.onnx", nodes, {"x": port}, {"y": ("float32", None)}, {"odd": np.float32(42)})
        for name, nodes in MIXERS.items()
    ]
    with serving(ferrule, *models, lookup(tmp_path / "lookup.onnx"), echo(tmp_path / "fixed.onnx", [1, 3])) as running:
        assert set(re.findall(r'requests to "(\w+)" run one at a time', running.report)) == set(MIXERS)
        assert set(re.findall(r"(\w+), version 1.*in batches", running.report)) == {"lookup", "fixed"}


def test_a_repository_serves_the_versions_that_its_policy_chooses(ferrule, tmp_path):
    port = ("float32", [1])
    for name, policy in {"latest": None, "both": "version_policy { all {} }"}.items():
        for version in (2, 10):
            (folder := tmp_path / name / str(version)).mkdir(parents=True)
            save(
                folder / "model.onnx",
                [node("Mul", ["x", "k"], ["y"])],
                {"x": port},
                {"y": port},
                {"k": np.float32(version)},
            )
        if policy:
            (tmp_path / name / "config.pbtxt").write_text(f'platform: "onnxruntime_onnx"\n{policy}')
    one = {"x": np.float32([1])}
    with serving(ferrule, tmp_path) as running:
        assert running.infer("latest", one).as_numpy("y") == running.infer("both", one).as_numpy("y") == 10
        assert running.infer("both", one, model_version="2").as_numpy("y") == 2
        assert running.call("GET", "/v2/models/latest/versions/2")[0] == 404
    (tmp_path / "both/config.pbtxt").write_text("sequence_batching {}")
    assert "sequence_batching" in ferrule.fails("serve", tmp_path, "--port=0")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (b"version_polcy { specific { versions: 1 } }", "write version_policy"),
        (b"default_model_file_name: 'other.onnx'", "write default_model_filename"),
        (b"version_policy { specfic { versions: 1 } }", "version_policy is not"),
        (b"version_policy { latest { versions: 2 } }", "version_policy is not"),
        (b"version_policy { all {} latest {} }", "version_policy is not"),
        ("max_batch_size: 8".encode("utf-16-le"), "no byte-order mark"),
    ],
)
def test_a_slip_in_a_config_does_not_serve_another_model(ferrule, tmp_path, config, cause):
    (folder := tmp_path / "net/2").mkdir(parents=True)
    echo(folder / "model.onnx", [1])
    (folder.parent / "config.pbtxt").write_bytes(config)
    assert cause in ferrule.fails("serve", tmp_path, "--port=0", timeout=60)


def test_what_cannot_be_served_is_refused_at_the_start(ferrule, server, tmp_path):
    model = lookup(tmp_path / "m.onnx")
    assert "in use" in ferrule.fails("serve", model, "--port", server.port)
    assert "would both be served" in ferrule.fails("serve", model, tmp_path / "m.engine", "--port=0")
    assert "not a model repository" in ferrule.fails("serve", tmp_path, "--port=0")
    assert "absent.onnx" in ferrule.fails("serve", tmp_path / "absent.onnx", "--port=0")
