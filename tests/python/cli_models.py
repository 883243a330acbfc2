"""Tiny ONNX models that show what the command line gives to an engine and makes of its outputs."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save(path, nodes, inputs, outputs, constants=None, metadata=None):
    """`inputs` and `outputs` map names to (dtype, shape)."""

    def ports(types):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in types.items()
        ]

    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", ports(inputs), ports(outputs), weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def echo(path, shape, dtype="float32", output="y"):
    node = helper.make_node("Identity", ["x"], [output])
    return save(path, [node], {"x": (dtype, shape)}, {output: (dtype, shape)})


def fixed_outputs(path, shape, outputs, metadata=None, dtype="float32"):
    """Takes an image, and gives these arrays whatever it shows."""
    nodes = [
        helper.make_node("Cast", ["image"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMax", ["real"], ["most"], keepdims=0),
        helper.make_node("Min", ["most", "zero"], ["least"]),
        helper.make_node("Relu", ["least"], ["nought"]),
    ]
    for name, array in outputs.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        nodes.append(helper.make_node("Cast", ["nought"], [f"{name}.nought"], to=kind))
        nodes.append(helper.make_node("Add", [f"{name}.values", f"{name}.nought"], [name]))
    constants = {f"{name}.values": array for name, array in outputs.items()} | {"zero": np.float32(0)}
    types = {name: (array.dtype, array.shape) for name, array in outputs.items()}
    return save(path, nodes, {"image": (dtype, shape)}, types, constants, metadata)


def photo(height, width, seed=0):
    """Smooth colours with some grain."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width][..., None]
    waves = np.sin(x * random.uniform(0.02, 0.2, 3) + y * random.uniform(0.02, 0.2, 3))
    return np.clip(128 + 100 * waves + random.normal(0, 12, waves.shape), 0, 255).astype(np.uint8)
