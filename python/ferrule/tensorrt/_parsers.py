"""The three parsers. A failure is logged, gives None or False, and is raised by the network's build."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import Error, make_error
from ._layers import ITensor
from ._network import INetworkDefinition
from ._refitter import Refitter
from ._types import DataType, Dims, Flagged, ILogger, Scoped, enums, native, refused

Path = str | os.PathLike[str]


def _as_bytes(data: Any) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(data or b"")


@dataclass
class IBlobNameToTensor:
    _network: INetworkDefinition

    def find(self, name: str) -> ITensor | None:
        with self._network._reporter.catching():
            return self._network._tensor(self._network._native.find(name))
        return None


class _WithoutFactories(Scoped):
    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("plugin_factory") and value is not None:
            message = f"{name} is not supported, so its layers would not be used"
            raise make_error("unsupported", message, hint="register a creator under the layer's type instead")
        super().__setattr__(name, value)


class CaffeParser(_WithoutFactories):
    def parse(
        self, deploy: Path, model: Path | None, network: INetworkDefinition, dtype: int = DataType.FLOAT
    ) -> IBlobNameToTensor | None:
        """Without `model` the weights are random. The builder's flags decide the precision, and not `dtype`."""
        return self._read(network, os.fspath(deploy), b"", os.fspath(model or ""), b"")

    def parse_buffer(
        self, deploy_buffer: Any, model_buffer: Any, network: INetworkDefinition, dtype: int = DataType.FLOAT
    ) -> IBlobNameToTensor | None:
        return self._read(network, "", _as_bytes(deploy_buffer), "", _as_bytes(model_buffer))

    def parse_binary_proto(self, filename: Path) -> Any:
        return native.read_caffe_mean(os.fspath(filename)).ravel()

    @staticmethod
    def _read(network: INetworkDefinition, *sources: str | bytes) -> IBlobNameToTensor | None:
        with network._reporter.catching() as errors:
            network._native.parse_caffe(*sources)
        return None if errors else IBlobNameToTensor(network)


class UffParser(_WithoutFactories):
    def __init__(self) -> None:
        self._inputs: list[tuple[str, Dims, bool]] = []
        self._outputs: list[str] = []

    def register_input(self, name: str, shape: Sequence[int], order: int = enums.UffInputOrder.NCHW) -> bool:
        self._inputs.append((name, Dims(shape), order == enums.UffInputOrder.NHWC))
        return True

    def register_output(self, name: str) -> bool:
        self._outputs.append(name)
        return True

    def parse(self, file: Path, network: INetworkDefinition, weights_type: int = DataType.FLOAT) -> bool:
        return self._read(network, os.fspath(file), b"")

    def parse_buffer(self, buffer: Any, network: INetworkDefinition, weights_type: int = DataType.FLOAT) -> bool:
        return self._read(network, "", bytes(buffer))

    def _read(self, network: INetworkDefinition, path: str, content: bytes) -> bool:
        with network._reporter.catching() as errors:
            network._native.parse_uff(path, content, self._inputs, self._outputs)
        return not errors


_PARSER_CODES = {
    "internal": "INTERNAL_ERROR",
    "out_of_memory": "MEM_ALLOC_FAILED",
    "corrupt_file": "MODEL_DESERIALIZE_FAILED",
    "wrong_format": "MODEL_DESERIALIZE_FAILED",
    "file_not_found": "MODEL_DESERIALIZE_FAILED",
    "file_access": "MODEL_DESERIALIZE_FAILED",
    "unsupported": "UNSUPPORTED_NODE",
}


@dataclass
class ParserError:
    _error: Error

    def code(self) -> Any:
        return enums.ErrorCode[_PARSER_CODES.get(self._error.code, "INVALID_GRAPH")]

    def desc(self) -> str:
        return str(self._error)

    def node(self) -> int:
        return -1

    def line(self) -> int:
        return 0

    def file(self) -> str:
        return ""

    def local_function_stack(self) -> list[str]:
        return []

    local_function_stack_size = line
    func = node_name = node_operator = file
    __str__ = desc


class _OnnxReader(Scoped):
    def __init__(self) -> None:
        self._errors: list[Error] = []
        self._loaded: tuple[bytes, Path | None] = b"", None

    def load_model_proto(self, model: Any, path: Path | None = None) -> bool:
        self._loaded = bytes(model), path
        return True

    load_initializer = refused("load_initializer", "put the weights in the model")

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return ParserError(self._errors[index])

    def clear_errors(self) -> None:
        self._errors.clear()


class OnnxParser(_OnnxReader, Flagged):
    """Its flags choose between TensorRT's implementations of an operator, and change nothing here."""

    num_subgraphs = 0

    def __init__(self, network: INetworkDefinition, logger: ILogger | None = None) -> None:
        super().__init__()
        self._network = network

    def parse(self, model: Any, path: Path | None = None) -> bool:
        """`path` says where the model's external weights are."""
        with self._network._reporter.catching() as errors:
            self._network._native.parse_onnx(os.fspath(path or ""), bytes(model))
        self._errors += errors
        return not errors

    parse_with_weight_descriptors = supports_model_v2 = parse

    def parse_from_file(self, model: Path) -> bool:
        return self.parse(b"", model)

    def parse_model_proto(self) -> bool:
        return self.parse(*self._loaded)

    def supports_model(self, model: Any, path: Path | None = None) -> tuple[bool, list[Any]]:
        """It parses the model, which is supported whole or not at all, and lists no subgraphs."""
        return self.parse(model, path), []

    def supports_operator(self, op_name: str) -> bool:
        return native.is_known_operator(op_name)

    def get_layer_output_tensor(self, name: str, i: int) -> ITensor | None:
        return next((layer.get_output(i) for layer in self._network if layer.name == name), None)

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []

    def set_builder_config(self, config: Any) -> bool:
        return True


class OnnxParserRefitter(_OnnxReader):
    """Gives a refitter all the weights of a model. The script then calls `refit_cuda_engine`."""

    def __init__(self, refitter: Refitter, logger: ILogger | None = None) -> None:
        super().__init__()
        self._refitter = refitter

    def refit_from_bytes(self, model: Any, path: Path | None = None) -> bool:
        with self._refitter._reporter.catching() as errors:
            self._refitter._native.set_from(os.fspath(path or ""), bytes(model))
        self._errors += errors
        return not errors

    def refit_model_proto(self) -> bool:
        return self.refit_from_bytes(*self._loaded)

    def refit_from_file(self, model: Path) -> bool:
        return self.refit_from_bytes(b"", model)
