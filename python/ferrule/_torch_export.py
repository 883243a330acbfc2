"""PyTorch's modules and programs as ONNX, by PyTorch's own exporter."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from ._errors import make_error

#: Protocol Buffers end at 2 GiB.
_MOST_INLINE_BYTES = 1 << 30


def is_pytorch(model: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(
        model, torch.nn.Module | torch.export.ExportedProgram | torch.onnx.ONNXProgram
    )


def _arguments(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    if example_inputs is None:
        return (), {}
    return tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,), {}


def export(model: Any, example_inputs: Any, dynamic_shapes: Any) -> Any:
    torch = sys.modules["torch"]
    if isinstance(model, torch.onnx.ONNXProgram):
        return model
    if example_inputs is None and isinstance(model, torch.nn.Module):
        hint = "pass example_inputs=(x,), with tensors such as the module takes"
        raise make_error("invalid_argument", "a PyTorch module is exported by running it on an example", hint=hint)
    arguments, keywords = _arguments(example_inputs)
    try:
        return torch.onnx.export(
            model, arguments, kwargs=keywords, dynamic_shapes=dynamic_shapes, dynamo=True, verbose=False
        )
    except ImportError as error:
        message = f"PyTorch's ONNX exporter needs {error.name}"
        raise make_error("unsupported", message, hint="pip install onnx onnxscript") from error
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        hint = 'torch.compile(model, backend="ferrule") leaves in PyTorch what cannot be exported'
        raise make_error("unsupported", f"PyTorch cannot export the model to ONNX: {cause}", hint=hint) from error


def _example_shapes(program: Any) -> dict[str, tuple[int, ...]]:
    """Those of the inputs that have open axes."""
    if program.exported_program is None or program.exported_program.example_inputs is None:
        return {}
    torch = sys.modules["torch"]
    leaves = torch.utils._pytree.tree_leaves(program.exported_program.example_inputs)
    tensors, inputs = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)], program.model.graph.inputs
    if len(tensors) != len(inputs):
        return {}
    return {value.name: tuple(tensor.shape) for value, tensor in zip(inputs, tensors) if value.shape.is_dynamic()}


@contextlib.contextmanager
def exported(model: Any, example_inputs: Any, dynamic_shapes: Any) -> Iterator[tuple[Any, dict[str, tuple[int, ...]]]]:
    """Gives what `build` takes for the model, and the shapes of the example."""
    program = export(model, example_inputs, dynamic_shapes)
    if sum(weight.const_value.nbytes for weight in program.model.graph.initializers.values()) < _MOST_INLINE_BYTES:
        yield program.model_proto, _example_shapes(program)
    else:
        with tempfile.TemporaryDirectory() as folder:
            program.save(f"{folder}/model.onnx", external_data=True)
            yield f"{folder}/model.onnx", _example_shapes(program)
    if program is not model:
        drop_weights(program)


def drop_weights(program: Any) -> None:
    """The exporter keeps its last graph alive, and with it NumPy's views of the weights."""
    for weight in program.model.graph.initializers.values():
        weight.const_value = None
