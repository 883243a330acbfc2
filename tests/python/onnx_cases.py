"""Runs ONNX models through Ferrule's public API, many in one process, and judges the results as ONNX's own runner does.

`python tests/python/onnx_cases.py` prints the counts over ONNX's node tests, beside ONNX Runtime's.
FERRULE_TEST_DEVICE chooses the device, and FERRULE_PROGRAM the build.
"""

import collections
import dataclasses
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
# In the order of ferrule::DType.
TYPE_NAMES = "FLOAT FLOAT16 BFLOAT16 DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL".split()
TYPES = [TensorProto.DataType.Value(name) for name in TYPE_NAMES]
DTYPES = [np.dtype(helper.tensor_dtype_to_np_dtype(code)) for code in TYPES]
NOT_NUMBERS = re.compile("Sequence(?<!ReverseSequence)|Optional|String|Regex|TfIdf|ImageDecoder")
RANDOM = re.compile("Random|Bernoulli|Multinomial")


def inverse_fourier(x, *_):
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=1)
    return np.stack([y.real, y.imag], axis=-1)


# The stated results of these cases hold more rounding error than their tolerance allows, so that the exact result
# misses them. Each maps to a function that gives the exact result from float64 inputs.
INEXACT = {"test_dft_inverse": inverse_fourier, "test_dft_inverse_opset19": inverse_fourier}


@dataclasses.dataclass
class Case:
    name: str
    model: onnx.ModelProto
    # Pairs of inputs and expected outputs, each by name.
    sets: list
    rtol: float = 1e-3
    atol: float = 1e-7


@dataclasses.dataclass
class Verdict:
    # passed, refused, wrong or failed. A refusal says that something is not supported; a failure is any other error.
    kind: str
    detail: str = ""


def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        found = collect_testcases()

    def named(ports, values):
        arrays = (numpy_helper.to_array(value) if isinstance(value, TensorProto) else value for value in values)
        return {port.name: np.asarray(x) if isinstance(x, np.generic) else x for port, x in zip(ports, arrays)}

    def sets(case):
        return [(named(case.model.graph.input, x), named(case.model.graph.output, y)) for x, y in case.data_sets]

    return [Case(case.name, case.model, sets(case), case.rtol, case.atol) for case in found]


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def why_out_of_scope(case):
    graph = case.model.graph
    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    nodes = list(all_nodes(graph))
    if any(node.domain not in ("", "ai.onnx") for node in nodes):
        return "other domains"
    if types & {TensorProto.UNDEFINED, TensorProto.STRING} or any(NOT_NUMBERS.search(node.op_type) for node in nodes):
        return "strings, sequences and optionals"
    if "training_dropout" in case.name or any(RANDOM.search(node.op_type) for node in nodes):
        return "random numbers"
    return None if types <= set(TYPES) else "narrow inputs or outputs"


def with_narrow_values_inside(case):
    """The same case with its narrow inputs as weights, and its narrow outputs cast to float32."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, outputs = map(dict, case.sets[0])
    for port in [port for port in model.graph.input if port.type.tensor_type.elem_type not in TYPES]:
        model.graph.initializer.append(numpy_helper.from_array(inputs.pop(port.name), port.name))
        model.graph.input.remove(port)
    for port in [port for port in model.graph.output if port.type.tensor_type.elem_type not in TYPES]:
        model.graph.node.append(helper.make_node("Cast", [port.name], [f"{port.name}_wide"], to=TensorProto.FLOAT))
        outputs[f"{port.name}_wide"] = outputs.pop(port.name).astype(np.float32)
        port.name += "_wide"
        port.type.tensor_type.elem_type = TensorProto.FLOAT
    if re.search(r"cast(like)?_FLOAT(16)?_to_U?INT", case.name):
        # ONNX leaves undefined what becomes of a float that is out of the integer's range.
        (source, x), (target, y) = next(iter(inputs.items())), next(iter(outputs.items()))
        inputs[source], outputs[target] = np.where(x == y, x, 0), np.where(x == y, y, 0)
    return dataclasses.replace(case, model=model, sets=[(inputs, outputs)])


def write_tensors(path, tensors):
    with path.open("wb") as file:
        for name, x in tensors.items():
            if isinstance(x, np.ndarray) and x.dtype in DTYPES:
                file.write(" ".join(map(str, [DTYPES.index(x.dtype), x.ndim, *x.shape, name])).encode() + b"\n")
                file.write(x.tobytes())


def read_tensors(path):
    tensors = {}
    with path.open("rb") as file:
        while line := file.readline().decode():
            code, rank, rest = line[:-1].split(" ", 2)
            *extents, name = rest.split(" ", int(rank))
            x = np.empty([int(extent) for extent in extents], DTYPES[int(code)])
            tensors[name] = np.frombuffer(file.read(x.nbytes), x.dtype).reshape(x.shape)
    return tensors


def assert_same(actual, expected, case):
    if not isinstance(expected, np.ndarray):
        for pair in zip(actual or [], expected or [], strict=True):
            assert_same(*pair, case)
        return
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if expected.dtype.kind in "OU":
        np.testing.assert_array_equal(actual, expected)
        return
    assert actual.dtype == expected.dtype, f"the type is {actual.dtype}, not {expected.dtype}"
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    elif expected.dtype.name == "bfloat16":
        np.testing.assert_allclose(actual.astype("f4"), expected.astype("f4"), max(case.rtol, 2**-6), case.atol)
    else:
        np.testing.assert_allclose(actual, expected, case.rtol, case.atol)


def judge(case, results):
    """No two generators draw the same numbers, so of those only the type and the shape count."""
    is_random = why_out_of_scope(case) == "random numbers" and "zero_ratio" not in case.name
    comparable = np.zeros_like if is_random else lambda x: x
    try:
        for actual, (_, expected) in zip(results, case.sets, strict=True):
            for name, value in expected.items():
                assert_same(comparable(actual[name]), comparable(value), case)
    except AssertionError as error:
        return Verdict("wrong", f"{name}: {error}")
    return Verdict("passed")


def run_ferrule(cases, folder):
    """Gives each case's verdict, by name."""
    for case in cases:
        (folder / case.name).mkdir()
        (folder / case.name / "model.onnx").write_bytes(case.model.SerializeToString())
        for index, (inputs, _) in enumerate(case.sets):
            write_tensors(folder / case.name / f"inputs.{index}", inputs)
    program = Path(os.environ.get("FERRULE_PROGRAM", ROOT / "build/release/bin/ferrule")).with_name("run_onnx_cases")
    status = subprocess.run([program, folder], check=False).returncode
    unfinished = (path.name for path in sorted(folder.iterdir()) if not [*path.glob("error"), *path.glob("outputs.*")])
    assert status == 0, f"{program} ended with status {status}, in or near {next(unfinished, None)}"
    verdicts = {}
    for case in cases:
        own = folder / case.name
        if (own / "error").exists():
            error = (own / "error").read_text()
            verdicts[case.name] = Verdict("refused" if error.startswith("error[unsupported]") else "failed", error)
        else:
            verdicts[case.name] = judge(case, [read_tensors(own / f"outputs.{i}") for i in range(len(case.sets))])
    return verdicts


def open_onnxruntime(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda inputs: dict(zip([port.name for port in session.get_outputs()], session.run(None, inputs)))


def run_onnxruntime(case):
    try:
        run = open_onnxruntime(case.model)
        results = [run(inputs) for inputs, _ in case.sets]
    except Exception as error:
        return Verdict("refused", str(error))
    return judge(case, results)


def main():
    cases = node_cases()
    with tempfile.TemporaryDirectory() as folder:
        verdicts = run_ferrule(cases, Path(folder))
    counts = collections.defaultdict(collections.Counter)
    for case in cases:
        verdict = verdicts[case.name]
        scope = why_out_of_scope(case) or "in scope"
        if verdict.kind in ("wrong", "failed") or (scope == "in scope" and verdict.kind == "refused"):
            print(case.name, verdict.kind, " ".join(verdict.detail.split())[:400], file=sys.stderr)
        counts["Ferrule", scope][verdict.kind] += 1
        if "--alone" not in sys.argv:
            counts["ONNX Runtime", scope][run_onnxruntime(case).kind] += 1
    print(f"{len(cases)} node tests of onnx {onnx.__version__}")
    for (runtime, scope), count in sorted(counts.items()):
        print(f"{runtime}, {scope}: {dict(count)}")


if __name__ == "__main__":
    main()
