"""Models of any number of nodes, in the shapes that tempt a compiler to take quadratic time.

`python tests/python/large_models.py` prints the CPU seconds that `ferrule build` takes at 10,000 and 100,000 nodes.
"""

import os
import resource
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from caffe_files import declare, field, layer

ROOT = Path(__file__).resolve().parents[2]


def onnx_node(op, inputs, output, attributes=b""):
    return field(1, b"".join(field(1, name) for name in inputs) + field(2, output) + field(4, op) + attributes)


def onnx_integer(name, value):
    return field(5, field(1, name) + field(3, value) + field(20, 2))


def onnx_input(name, shape=(1, 8)):
    extents = b"".join(field(1, field(1, extent)) for extent in shape)
    return field(11, field(1, name) + field(2, field(1, field(1, 1) + field(2, extents))))


def onnx_output(name):
    return field(12, field(1, name))


def onnx_weight(name, value, shape=()):
    data = struct.pack("<f", value) * (shape[0] * shape[1] if shape else 1)
    return field(5, b"".join(field(1, extent) for extent in shape) + field(2, 1) + field(8, name) + field(9, data))


def onnx_model(*parts):
    return field(1, 8) + field(7, b"".join(parts)) + field(8, field(2, 18))


def chain(count):
    """Each node reads the one before."""
    nodes = (onnx_node(("Sin", "Softmax")[i % 2], [f"t{i}"], f"t{i + 1}") for i in range(count))
    return onnx_model(onnx_input("t0"), *nodes, onnx_output(f"t{count}"))


def layers(count):
    """Dense layers that share one bias, with residual connections."""
    parts = [onnx_input("t0"), onnx_weight("bias", 1, (1, 8))]
    for i in range(count // 4):
        parts += [onnx_weight(f"w{i}", 1 / (i + 9), (8, 8)), onnx_node("MatMul", [f"t{i}", f"w{i}"], f"a{i}")]
        parts += [onnx_node("Add", [f"a{i}", "bias"], f"b{i}"), onnx_node("Relu", [f"b{i}"], f"c{i}")]
        parts += [onnx_node("Add", [f"c{i}", f"t{i}"], f"t{i + 1}")]
    return onnx_model(*parts, onnx_output(f"t{count // 4}"))


def branches(count):
    return [onnx_weight(f"w{i}", i + 2) + onnx_node("Mul", ["x", f"w{i}"], f"t{i}") for i in range(count)]


def fan(count):
    """Every node reads one input, and one node reads them all."""
    joined = onnx_node("Concat", [f"t{i}" for i in range(count)], "y", onnx_integer("axis", 1))
    return onnx_model(onnx_input("x"), *branches(count), joined, onnx_output("y"))


def outputs(count):
    return onnx_model(onnx_input("x"), *branches(count), *(onnx_output(f"t{i}") for i in range(count)))


def inputs(count):
    nodes = (onnx_input(f"x{i}") + onnx_node("Add", [f"t{i}", f"x{i}"], f"t{i + 1}") for i in range(count))
    return onnx_model(onnx_input("t0"), *nodes, onnx_output(f"t{count}"))


def dead(count):
    """Nothing reads most of the nodes."""
    return onnx_model(onnx_input("x"), *branches(count), onnx_output("t0"))


def repeats(count):
    """The nodes are all the same, and are summed."""
    nodes = (onnx_node("Sin", ["x"], f"t{i}") for i in range(count))
    return onnx_model(onnx_input("x"), *nodes, onnx_node("Sum", [f"t{i}" for i in range(count)], "y"), onnx_output("y"))


def constants(count):
    """All but the last node fold away."""
    nodes = (onnx_node("Add", [f"t{i}", "one"], f"t{i + 1}") for i in range(count))
    weights = onnx_weight("t0", 0) + onnx_weight("one", 1)
    return onnx_model(onnx_input("x"), weights, *nodes, onnx_node("Add", ["x", f"t{count}"], "y"), onnx_output("y"))


def views(count):
    """Nodes that move nothing."""
    nodes = (onnx_node(("Transpose", "Flatten", "Identity")[i % 3], [f"t{i}"], f"t{i + 1}") for i in range(count))
    return onnx_model(onnx_input("t0"), *nodes, onnx_output(f"t{count}"))


def caffe(count):
    kinds = [("InnerProduct", "inner_product_param { num_output: 8 }"), ("ReLU", "")]
    body = (layer(*kinds[i % 2], f"t{(i + 1) // 2}", f"t{i // 2 + 1}", f"layer{i}") for i in range(count))
    return (declare({"t0": (1, 8)}) + "".join(body)).encode()


def tensorflow(count):
    extents = field(2, field(1, 1)) + field(2, field(1, 8))
    settings = field(5, field(1, "dtype") + field(2, field(6, 1))) + field(
        5, field(1, "shape") + field(2, field(7, extents))
    )
    nodes = (field(1, f"t{i + 1}") + field(2, ("Tanh", "Softmax")[i % 2]) + field(3, f"t{i}") for i in range(count))
    return b"".join(field(1, node) for node in [field(1, "t0") + field(2, "Placeholder") + settings, *nodes])


def uff(count):
    def node(name, op, reads, key, value):
        return field(
            2,
            field(1, name)
            + reads
            + field(3, op)
            + b"".join(field(4, field(1, k) + field(2, v)) for k, v in zip(key, value, strict=True)),
        )

    first = node("t0", "Input", b"", ["dtype", "shape"], [field(101, 0x20020), field(8, field(1, 1) + field(1, 8))])
    nodes = [node(f"t{i + 1}", "Activation", field(2, f"t{i}"), ["func"], [field(1, "tanh")]) for i in range(count)]
    return field(1, 1) + field(2, 1) + field(4, field(1, "main") + b"".join([*reversed(nodes), first]))


MODELS = [chain, layers, fan, outputs, inputs, dead, repeats, constants, views, caffe, tensorflow, uff]


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def build_seconds(program, content, folder):
    """The CPU seconds to import, plan and save it."""
    (folder / "model").write_bytes(content)
    words = ["build", folder / "model", "-o", folder / "engine", "--random-weights", "--device", "cpu", "--effort", "0"]
    before = children_seconds()
    done = subprocess.run([program, *words, "--threads", "1"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return children_seconds() - before


if __name__ == "__main__":
    program = os.environ.get("FERRULE_PROGRAM", ROOT / "build/release/bin/ferrule")
    with tempfile.TemporaryDirectory() as scratch:
        for model in [model for model in MODELS if model.__name__ in sys.argv[1:] or not sys.argv[1:]]:
            times = [build_seconds(program, model(count), Path(scratch)) for count in (10_000, 100_000)]
            print(f"{model.__name__}: {times[0]:.2f} s, {times[1]:.2f} s", flush=True)
