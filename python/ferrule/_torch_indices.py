"""Gives an exported graph one more output, which is 0 if an index is one that PyTorch would refuse.

A GPU engine reports such an index only when it is waited for, and ONNX lets every index be negative. With this output
PyTorch's own stream can fail the call, as it does for an eager one, and nobody waits.
"""

from collections.abc import Iterator
from typing import Any

_ALONG_AN_AXIS = ("Gather", "GatherElements", "ScatterElements")
_BY_TUPLES = ("GatherND", "ScatterND")
_NEVER_NEGATIVE = ("aten.embedding.", "aten.gather.", "aten.index_select.", "aten.scatter")


def _doubtful(graph: Any) -> Iterator[Any]:
    """The nodes whose indices or extents may differ from the example's. TorchDynamo guards a plain number."""
    varying = set(graph.inputs)
    for node in graph.all_nodes():
        if node.graph is not graph or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        if node.op_type not in _ALONG_AN_AXIS + _BY_TUPLES:
            continue
        if node.graph is not graph:
            raise NotImplementedError("it indexes a tensor inside a branch or a loop")
        data, indices = node.inputs[:2]
        if indices in varying or (indices.shape != () and (data.shape is None or data.shape.is_dynamic())):
            yield node


def _indexed_axes(node: Any) -> dict[str, int]:
    """As the attributes of a Shape."""
    name = "axis" if node.op_type in _ALONG_AN_AXIS else "batch_dims"
    first = node.attributes[name].value if name in node.attributes else 0
    last = first + (1 if node.op_type in _ALONG_AN_AXIS else node.inputs[1].shape[-1])
    return {"start": first} | ({"end": last} if last != 0 else {})


def add_index_check(graph: Any) -> bool:
    """Whether it needed one."""
    # The exporter has named the package by now, if it is missing.
    from onnxscript import ir

    def add(operator: str, *inputs: Any, **attributes: Any) -> Any:
        graph.append(node := ir.Node("", operator, inputs, ir.convenience.convert_attributes(attributes)))
        return node.outputs[0]

    verdicts = []
    for node in list(_doubtful(graph)):
        extents = add("Shape", node.inputs[0], **_indexed_axes(node))
        indices = add("Cast", node.inputs[1], to=ir.DataType.INT64)
        source = node.metadata_props.get("namespace", "").rpartition(" ")[2]
        least = add("Constant", value_int=0) if source.startswith(_NEVER_NEGATIVE) else add("Neg", extents)
        are_inside = add("And", add("GreaterOrEqual", indices, least), add("Less", indices, extents))
        verdicts.append(add("ReduceMin", add("Cast", are_inside, to=ir.DataType.INT32), keepdims=0))
    if verdicts:
        graph.outputs.append(add("Min", *verdicts))
    return bool(verdicts)
