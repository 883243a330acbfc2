"""ONNX's back-end interface, for `onnx.backend.test` and other tools that speak it. It needs the onnx package."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx.backend.base

from ._engine import Engine, build
from ._errors import DeviceError


class Prepared(onnx.backend.base.BackendRep):
    def __init__(self, engine: Engine, graph: onnx.GraphProto) -> None:
        self.engine = engine
        weights = {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
        self._inputs = [value.name for value in graph.input if value.name not in weights]
        self._outputs = [value.name for value in graph.output]

    def run(self, inputs: Any, **_options: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(self._inputs, inputs if isinstance(inputs, list | tuple) else [inputs], strict=True))
        results = self.engine.run(inputs)
        for name, dtype, _ in self.engine.outputs:
            if dtype == "bfloat16":
                results[name] = results[name].astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
        return onnx.backend.base.namedtupledict("Outputs", self._outputs)(*(results[name] for name in self._outputs))


def _model_of(node: onnx.NodeProto, arrays: Mapping[str, np.ndarray], opset: int) -> onnx.ModelProto:
    helper = onnx.helper
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opsets = [helper.make_opsetid(domain, version) for domain, version in {node.domain: 1, "": opset}.items()]
    return helper.make_model(helper.make_graph([node], "node", inputs, outputs), opset_imports=opsets)


@functools.cache
def _has_device(device: str) -> bool:
    node = onnx.helper.make_node("Relu", ["x"], ["y"])
    try:
        build(_model_of(node, {"x": np.zeros(1, np.float32)}, 14), device=device, effort=0)
    except DeviceError:
        return False
    return True


class Backend(onnx.backend.base.Backend):
    """Devices are `CPU`, `CUDA` and `CUDA:N`. Other keywords of `prepare` go to `ferrule.build`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
        # ONNX's test runner passes its tolerances too.
        options = {"effort": 0} | {key: value for key, value in options.items() if key not in ("rtol", "atol")}
        return Prepared(build(model, device=device.lower(), **options), model.graph)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        arrays = dict(zip((name for name in node.input if name), map(np.asarray, inputs), strict=True))
        opset = options.pop("opset_version", onnx.defs.onnx_opset_version())
        return cls.prepare(_model_of(node, arrays, opset), device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] in ("CPU", "CUDA") and _has_device(device.lower())


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
