"""The limits of docs/errors.md: past one the refusal is quick, small and names it; below them time is linear."""

import os
import resource
import subprocess

import large_models as large
import numpy as np
import onnx
import pytest
from caffe_files import declare, field, layer

TOO_MANY = 1_000_001
# A virtual machine may take a second to supply 130 MB, so a refusal is quick everywhere only if it is small.
SMALL = 64 * 2**20


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2_000_000_000, 2_000_000_000))


def children_bytes():
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt * resource.getpagesize()


@pytest.fixture(scope="module")
def capped(ferrule):
    """Runs the program in 2 GB of address space. Gives the process, with the bytes it touched, and its CPU seconds."""
    if subprocess.run([ferrule.path, "--version"], preexec_fn=cap_memory, capture_output=True, check=False).returncode:
        pytest.skip("a sanitizer's build cannot start under a cap on address space")

    def run(*words, status):
        before, touched = large.children_seconds(), children_bytes()
        done = ferrule(*words, "--device", "cpu", "--threads", 1, "--effort", 0, status=status, preexec_fn=cap_memory)
        done.touched = children_bytes() - touched
        return done, large.children_seconds() - before

    return run


def parse(body, ports="(float[2] x) => (y)"):
    text = f'<ir_version: 10, opset_import: ["" : 18, "local" : 1]> g {ports} {body}'
    return onnx.parser.parse_model(text).SerializeToString()


def multiplying_functions():
    head = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    calls = (f"{head} F{i} (v) => (r) {{ t = local.F{i + 1}(v) r = local.F{i + 1}(t) }}" for i in range(40))
    return parse(f"{{ y = local.F0(x) }} {' '.join(calls)} {head} F40 (v) => (r) {{ r = Neg(v) }}")


def nested_branches(depth):
    graph = large.onnx_output("x")
    for _ in range(depth):
        branches = field(5, field(1, "then_branch") + field(6, graph))
        branches += field(5, field(1, "else_branch") + field(6, large.onnx_output("x")))
        graph = large.onnx_node("If", ["c"], "y", branches) + large.onnx_output("y")
    condition = large.onnx_node("IsNaN", ["x"], "c")
    return large.onnx_model(large.onnx_input("x", [1]), condition, graph)


def nested_loops(depth, trips):
    body = f"v{depth}_out = Neg(v{depth})"
    for i in range(depth, 0, -1):
        graph = f"b (int64 i{i}, bool c{i}, float[2] v{i}) => (c{i}, v{i}_out) {{ {body} }}"
        body = f'v{i - 1}_out = Loop(n, "", v{i - 1}) <body = {graph}>'
    return parse(f"<int64 n = {{{trips}}}> {{ v0 = Identity(x) {body} y = Identity(v0_out) }}")


def endless_loop():
    body = "b (int64 i, bool c, float[2] v) => (d, w) { w = Neg(v) m = ReduceMax<keepdims=0>(w) d = Equal(m, m) }"
    return parse(f'<bool t = {{1}}> {{ y = Loop("", t, x) <body = {body}> }}')


def text_node(name, op, *inputs, word="node", rest=""):
    return f'{word} {{ name: "{name}" op: "{op}" input: {list(inputs)} {rest} }}\n'


def nested_switches(depth):
    switches = (text_node(f"s{i + 1}", "Switch", f"s{i}:1" if i else "s0", f"p{i}") for i in range(depth))
    predicates = (text_node(f"p{i}", "Placeholder") for i in range(depth))
    return "".join([text_node("s0", "Placeholder"), *predicates, *switches, text_node("y", "Neg", f"s{depth}:1")])


def calling_functions(callees):
    """The graph calls f0, and each function calls the operators or functions that `callees` lists for it."""
    functions = []
    for index, ops in enumerate(callees):
        signature = f'signature {{ name: "f{index}" input_arg {{ name: "x" }} output_arg {{ name: "r" }} }}'
        nodes = "".join(text_node(f"y{i}", op, "x", word="node_def") for i, op in enumerate(ops))
        functions.append(f'function {{ {signature} {nodes} ret {{ key: "r" value: "y0:output:0" }} }}')
    return text_node("x", "Placeholder") + text_node("y", "f0", "x") + f"library {{ {''.join(functions)} }}"


def many_splits():
    axis = text_node("axis", "Const", rest='attr { key: "value" value { tensor { dtype: DT_INT32 } } }')
    x = text_node("x", "Placeholder", rest='attr { key: "shape" value { shape { dim { size: 4096 } } } }')
    parts = 'attr { key: "num_split" value { i: 4096 } }'
    return "".join([axis, x, *(text_node(f"s{i}", "Split", "axis", "x", rest=parts) for i in range(400))])


def many_pyramids():
    pyramids = (layer("SPP", "spp_param { pyramid_height: 8 }", "x", f"y{i}", f"l{i}") for i in range(20_000))
    return declare({"x": [1, 1, 256, 256]}) + "".join(pyramids)


def multiplying_attention():
    head = '<domain: "local", opset_import: ["" : 23, "local" : 1]>'
    calls = (f"{head} F{i} (v) => (r) {{ t = local.F{i + 1}(v) r = local.F{i + 1}(t) }}" for i in range(17))
    last = f"{head} F17 (v) => (r) {{ r = Attention<is_causal=1>(v, v, v) }}"
    return parse(f"{{ y = local.F0(x) }} {' '.join(calls)} {last}", "(float[1, 1, 2, 2] x) => (y)")


def many_patches():
    def listed(name, side):
        return f'attr {{ key: "{name}" value {{ list {{ i: [1, {side}, {side}, 1] }} }} }}'

    x = text_node("x", "Placeholder", rest='attr { key: "shape" value { shape { ' + "dim { size: 64 }" * 4 + " } } }")
    settings = listed("ksizes", 64) + listed("strides", 1) + listed("rates", 1)
    return x + "".join(text_node(f"p{i}", "ExtractImagePatches", "x", rest=settings) for i in range(4000))


PAST_A_LIMIT = {
    "onnx tensors": (multiplying_attention, "2000000 tensors"),
    "caffe tensors": (many_pyramids, "2000000 tensors"),
    "tensorflow tensors": (many_patches, "2000000 tensors"),
    "onnx nodes": (lambda: large.onnx_model(field(1, b"") * TOO_MANY), "1000000 nodes"),
    "onnx functions": (multiplying_functions, "1000000 nodes"),
    "caffe layers": (lambda: "layer{}" * TOO_MANY, "1000000 nodes"),
    "caffe listed layers": (lambda: "layers: [" + "{}," * TOO_MANY + "]", "1000000 nodes"),
    "tensorflow nodes": (lambda: large.tensorflow(0) + field(1, b"") * TOO_MANY, "1000000 nodes"),
    "tensorflow text nodes": (lambda: "node{}" * TOO_MANY, "1000000 nodes"),
    "tensorflow recursion": (lambda: calling_functions([["f0"]]), "256.0 MiB"),
    "tensorflow mutual recursion": (lambda: calling_functions([["f1"], ["f2"], ["Neg", "f1"]]), '"f1" calls itself'),
    "tensorflow functions": (
        lambda: calling_functions([[f"f{i + 1}"] * 2 for i in range(40)] + [["Neg"]]),
        "256.0 MiB",
    ),
    "tensorflow call depth": (
        lambda: calling_functions([[f"f{i + 1}"] for i in range(10_000)] + [["Neg"]]),
        "256.0 MiB",
    ),
    "tensorflow splits": (many_splits, "64 visits"),
    "uff nodes": (lambda: field(1, 1) + field(2, 1) + field(4, field(2, b"") * TOO_MANY), "1000000 nodes"),
    "uff text nodes": (
        lambda: "version: 1 descriptor_core_version: 1 graphs {" + "nodes{}" * TOO_MANY + "}",
        "1000000 nodes",
    ),
    "text fields": (lambda: "input_dim: [" + "1," * 4_000_000 + "1]", "4000000 fields"),
    "text blocks": (lambda: "node {" * 100_000, "limit of 64"),
    "onnx subgraphs": (lambda: nested_branches(49), "limit of 48"),
    "tensorflow conditions": (lambda: nested_switches(33), "limit of 32"),
    "loops in loops": (lambda: nested_loops(6, 1), "limit of 5"),
    "trips": (lambda: nested_loops(1, TOO_MANY), "100000 trips"),
    "trips until a condition": (endless_loop, "100000 trips"),
    "declared axes": (lambda: declare({"x": [1] * 9}) + layer("ReLU"), "8 axes"),
    "computed axes": (lambda: parse("<int64[8] a = {0,1,2,3,4,5,6,7}> { y = Unsqueeze(x, a) }"), "8 axes"),
    "declared bytes": (lambda: declare({"x": [1, 2**19, 2**20]}) + layer("ReLU"), "1 TiB"),
    "computed bytes": (lambda: parse(f"<int64[2] s = {{{2**40}, 2}}> {{ y = Expand(x, s) }}"), "1 TiB"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit_the_refusal_names_it_within_a_second(capped, tmp_path, case):
    make, limit = PAST_A_LIMIT[case]
    content = make()
    (tmp_path / "model").write_bytes(content.encode() if isinstance(content, str) else content)
    np.save(tmp_path / "x.npy", np.zeros(2, np.float32))
    done, seconds = capped("run", tmp_path / "model", "--input", tmp_path / "x.npy", status=1)
    assert "error[limit_exceeded]" in done.stderr and limit in done.stderr
    assert seconds < 1 and done.touched < SMALL


def test_long_recurrences_give_the_right_answer(ferrule, tmp_path):
    def blobs(*values):
        return "".join(f"blobs {{ data: {value} }}" for value in values)

    steps = 5000
    settings = "recurrent_param { num_output: 1 }" + blobs(0.5, 0.1, 0.9, 1.5, -0.2)
    rnns = (layer("RNN", settings, f"x{i} go", f"x{i + 1}", f"r{i}") for i in range(3))
    (tmp_path / "model").write_text(declare({"x0": [steps, 1, 1], "go": [steps, 1]}) + "".join(rnns))
    x = np.random.default_rng(0).normal(size=(steps, 1, 1)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "go.npy", np.ones((steps, 1), np.float32))
    inputs = ["--input", f"x0={tmp_path}/x.npy", "--input", f"go={tmp_path}/go.npy"]
    ferrule("run", tmp_path / "model", *inputs, "--device", "cpu", "--effort", 0, "--save", tmp_path)
    for _ in range(3):
        hidden = 0
        for step in range(steps):
            hidden = np.tanh(0.5 * x[step] + 0.1 + 0.9 * hidden)
            x[step] = np.tanh(1.5 * hidden - 0.2)
    np.testing.assert_allclose(np.load(tmp_path / "x3.npy"), x, atol=1e-4)


@pytest.mark.parametrize("oversized", ["model", "weights"])
def test_a_file_past_the_limit_is_refused_unread(capped, tmp_path, oversized):
    (tmp_path / "model").write_text(declare({"x": [1]}) + layer("ReLU"))
    (tmp_path / "weights").write_bytes(field(1, "net"))
    os.truncate(tmp_path / oversized, 2**31 + 1)
    words = [tmp_path / "model", "--weights", tmp_path / "weights", "-o", tmp_path / "engine"]
    done, seconds = capped("build", *words, status=1)
    assert "limit is 2 GiB" in done.stderr and seconds < 1


@pytest.mark.parametrize("content", [nested_branches(48), nested_loops(5, 1)], ids=["branches", "loops"])
def test_the_deepest_nesting_runs_on_a_small_stack(ferrule, tmp_path, content):
    (tmp_path / "model").write_bytes(content)
    small_stack = lambda: resource.setrlimit(resource.RLIMIT_STACK, (2**20, 2**20))  # noqa: E731
    ferrule("bench", tmp_path / "model", "--seconds", 0.01, "--device", "cpu", "--effort", 0, preexec_fn=small_stack)


def test_a_constant_too_large_to_fold_is_left_to_the_run(capped, tmp_path):
    body = "<int64[2] s = {100000, 100000}> { c = ConstantOfShape(s) d = Cos(c) m = ReduceMax(d) y = Add(x, m) }"
    (tmp_path / "model").write_bytes(parse(body))
    _, seconds = capped("build", tmp_path / "model", "-o", tmp_path / "engine", status=0)
    assert (tmp_path / "engine").stat().st_size < 10_000 and seconds < 1


def test_folds_that_are_each_small_stop_at_their_total(capped, tmp_path):
    # Each product has 1 MiB, and all are read by one node whose other input is open, so no plan is made.
    count = 2100
    rows = (
        large.onnx_weight(f"w{i}", i, (1, 512)) + large.onnx_node("Mul", ["c", f"w{i}"], f"t{i}") for i in range(count)
    )
    total = large.onnx_node("Concat", ["x", *(f"t{i}" for i in range(count))], "y", large.onnx_integer("axis", 0))
    x = field(11, field(1, "x") + field(2, field(1, field(1, 1))))
    (tmp_path / "model").write_bytes(
        large.onnx_model(x, large.onnx_weight("c", 2, (512, 1)), *rows, total, large.onnx_output("y"))
    )
    capped("build", tmp_path / "model", "-o", tmp_path / "engine", status=0)
    assert 250 * 2**20 < (tmp_path / "engine").stat().st_size < 270 * 2**20
    (tmp_path / "engine").unlink()


@pytest.mark.parametrize("model", [large.outputs, large.repeats], ids=lambda model: model.__name__)
def test_build_time_is_linear(ferrule, tmp_path, model):
    few, many = (large.build_seconds(ferrule.path, model(count), tmp_path) for count in (2_000, 20_000))
    # Ten times the nodes would take a hundred times as long if it were quadratic.
    assert many < 30 * few
