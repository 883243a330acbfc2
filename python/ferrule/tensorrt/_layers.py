"""A network's tensors and layers. The classes of the layers are made from the library's table."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import make_error
from ._types import DataType, Dims, Weights, enums, native, refused

if TYPE_CHECKING:
    from ._network import INetworkDefinition


class ITensor:
    __slots__ = ("_index", "_location", "_names", "_native", "_range")

    def __init__(self, network: Any, index: int) -> None:
        self._native = network
        self._index = index
        self._range: tuple[float, float] | None = None
        self._location = enums.TensorLocation.DEVICE
        self._names: dict[int, str] = {}

    @property
    def name(self) -> str:
        return self._native.tensor_name(self._index)

    @name.setter
    def name(self, name: str) -> None:
        self._native.name_tensor(self._index, name)

    @property
    def shape(self) -> Dims:
        return Dims(self._native.type(self._index)[1])

    @shape.setter
    def shape(self, shape: Iterable[int]) -> None:
        self._native.set_shape(self._index, Dims(shape))

    @property
    def dtype(self) -> Any:
        return DataType(self._native.type(self._index)[0])

    @dtype.setter
    def dtype(self, dtype: int) -> None:
        self._native.set_type(self._index, int(dtype))

    @property
    def allowed_formats(self) -> int:
        return 1

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        self._native.allow_formats(self._index, formats)

    @property
    def location(self) -> Any:
        return enums.TensorLocation.HOST if self.is_network_input and self.is_shape_tensor else self._location

    @location.setter
    def location(self, location: int) -> None:
        self._location = enums.TensorLocation(location)
        self._native.set_on_host(self._index, location == enums.TensorLocation.HOST)

    @property
    def broadcast_across_batch(self) -> bool:
        return False

    @broadcast_across_batch.setter
    def broadcast_across_batch(self, broadcasts: bool) -> None:
        if broadcasts:
            message = "Ferrule cannot honour broadcast_across_batch"
            raise make_error("unsupported", message, hint="repeat the input for each item of the batch")

    @property
    def dynamic_range(self) -> tuple[float, float] | None:
        return self._range

    @dynamic_range.setter
    def dynamic_range(self, ends: Sequence[float]) -> None:
        if not self.set_dynamic_range(*ends):
            raise make_error("invalid_argument", f"{tuple(ends)} is no dynamic range", hint="give the lower end first")

    def set_dynamic_range(self, min: float, max: float) -> bool:
        is_taken = self._native.set_range(self._index, [float(min), float(max)])
        self._range = (min, max) if is_taken else self._range
        return is_taken

    def reset_dynamic_range(self) -> None:
        self._native.set_range(self._index, [])
        self._range = None

    @property
    def is_network_input(self) -> bool:
        return self._index in self._native.inputs()

    @property
    def is_network_output(self) -> bool:
        return self._index in self._native.outputs()

    @property
    def is_shape_tensor(self) -> bool:
        return self._native.is_shape_tensor(self._index)

    @property
    def is_execution_tensor(self) -> bool:
        return not self.is_shape_tensor

    def set_dimension_name(self, index: int, name: str) -> None:
        self._names[index] = name

    def get_dimension_name(self, index: int) -> str | None:
        return self._names.get(index)


class ILayer:
    """A layer of any kind. A parsed model's layers have their names, types and tensors, and no properties."""

    __slots__ = ("_index", "_network")
    _index: int
    _network: "INetworkDefinition"

    def __init__(self, network: "INetworkDefinition", index: int) -> None:
        object.__setattr__(self, "_network", network)
        object.__setattr__(self, "_index", index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ILayer) and (self._network, self._index) == (other._network, other._index)

    def __hash__(self) -> int:
        return self._index

    def _property(self, name: str) -> Any:
        """Scripts use the properties of a layer's own class also on what `get_layer` gives."""
        kind = self._network._native.layer(self._index)[0]
        known = vars(CLASSES.get(kind, ILayer))
        if isinstance(known.get(name), property):
            return known[name]
        names = dict.fromkeys(["name", *(key for key, value in known.items() if isinstance(value, property))])
        raise AttributeError(f"a {kind} layer has no property {name!r}; it has {', '.join(names)}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._property(name).fget(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            self._property(name).fset(self, value)

    @property
    def _notes(self) -> dict[Any, Any]:
        """What only Python keeps of the layer."""
        return self._network._notes.setdefault(self._index, {})

    @property
    def name(self) -> str:
        return self._network._native.layer(self._index)[1]

    @name.setter
    def name(self, name: str) -> None:
        self._network._native.name_layer(self._index, name)

    @property
    def type(self) -> Any:
        return enums.LayerType(self._network._native.layer_type(self._index))

    @property
    def metadata(self) -> str:
        return self._notes.get("metadata", "")

    @metadata.setter
    def metadata(self, text: str) -> None:
        self._notes["metadata"] = text

    @property
    def num_ranks(self) -> int:
        return 1

    @num_ranks.setter
    def num_ranks(self, count: int) -> None:
        if count != 1:
            refused("num_ranks", "run each rank's engine alone")()

    @property
    def num_inputs(self) -> int:
        return len(self._network._native.layer(self._index)[2])

    @property
    def num_outputs(self) -> int:
        return len(self._network._native.layer(self._index)[3])

    def get_input(self, index: int) -> ITensor | None:
        inputs = self._network._native.layer(self._index)[2]
        return self._network._tensor(inputs[index]) if index < len(inputs) and inputs[index] >= 0 else None

    def get_output(self, index: int) -> ITensor:
        return self._network._tensor(self._network._native.layer(self._index)[3][index])

    def set_input(self, index: int, tensor: ITensor) -> None:
        self._network._native.set_input(self._index, index, self._network._index_of(tensor))

    @property
    def precision(self) -> Any:
        return self._notes.get("precision", DataType.FLOAT)

    @precision.setter
    def precision(self, dtype: int) -> None:
        self._network._native.set_precision(self._index, int(dtype))
        self._notes["precision"] = DataType(dtype)

    @property
    def precision_is_set(self) -> bool:
        return "precision" in self._notes

    def reset_precision(self) -> None:
        self._network._native.set_precision(self._index, None)
        self._notes.pop("precision", None)

    def set_output_type(self, index: int, dtype: int) -> None:
        """On an identity layer it is a cast. On another, FLOAT keeps it in FP32, and a change of kind is refused."""
        self._network._native.set_output_type(self._index, index, int(dtype))
        self._notes[index] = DataType(dtype)

    def get_output_type(self, index: int) -> Any:
        return self._notes[index] if index in self._notes else self.get_output(index).dtype

    def output_type_is_set(self, index: int) -> bool:
        return index in self._notes

    def reset_output_type(self, index: int) -> None:
        self._network._native.set_output_type(self._index, index, None)
        self._notes.pop(index, None)


_NUMBERS = {"bool": bool, "double": float, "float": float, "Extent": int, "int32_t": int, "uint32_t": int}


def _write_weights(layer: ILayer, key: str, given: Any) -> None:
    # Weights are named by their address, which another array must therefore not get.
    weights = layer._notes["weights", key] = Weights._of(given)
    layer._network._native.set_weights(layer._index, key, weights._address, weights.dtype, weights.size)


def _make_property(key: str, type_name: str, initial: str) -> property:
    def read(layer: ILayer) -> Any:
        network = layer._network._native
        if key == "type" and network.layer(layer._index)[0] == "parsed":
            # Tools give a layer the class of its type, and then ask for the type again.
            return enums.LayerType(network.layer_type(layer._index))
        if type_name == "ITensor":
            return layer.get_input(int(initial))
        if type_name in ("Text", "Weights"):
            return (network.text if type_name == "Text" else network.weights)(layer._index, key)
        numbers = network.numbers(layer._index, key)
        if type_name in _NUMBERS or hasattr(enums, type_name):
            return (_NUMBERS.get(type_name) or getattr(enums, type_name))((numbers or [0])[0])
        return numbers if type_name == "Scales" else Dims(numbers)

    def write(layer: ILayer, value: Any) -> None:
        network = layer._network._native
        if type_name == "ITensor":
            network.clear_input(layer._index, int(initial)) if value is None else layer.set_input(int(initial), value)
        elif type_name == "Text":
            network.set_text(layer._index, key, value)
        elif type_name == "Weights":
            _write_weights(layer, key, value)
        else:
            network.set_numbers(layer._index, key, np.ravel(value).astype(float).tolist())

    return property(read, write)


def _gate_methods(noun: str, is_bias: bool) -> dict[str, Any]:
    def write(self: ILayer, layer_index: int, gate: int, is_w: bool, weights: Any) -> None:
        _write_weights(self, native.gate_key(is_bias, layer_index, int(gate), is_w), weights)

    def read(self: ILayer, layer_index: int, gate: int, is_w: bool) -> Any:
        return self._network._native.weights(self._index, native.gate_key(is_bias, layer_index, int(gate), is_w))

    return {f"set_{noun}_for_gate": write, f"get_{noun}_for_gate": read}


def _set_gated_weights(self: ILayer, gate: ITensor, up: ITensor, down: ITensor, activation_type: int) -> None:
    for position, tensor in enumerate((gate, up, down), 3):
        self.set_input(position, tensor)
    self.activation_type = activation_type


def _set_gated_biases(self: ILayer, gate: ITensor, up: ITensor, down: ITensor) -> None:
    for position, tensor in enumerate((gate, up, down), 6):
        self.set_input(position, tensor)


def _set_swiglu_params(self: ILayer, limit: float, alpha: float, beta: float) -> None:
    self.swiglu_param_limit, self.swiglu_param_alpha, self.swiglu_param_beta = limit, alpha, beta


def _noted(key: str) -> property:
    return property(lambda layer: layer._notes.get(key))


class ILoopBoundaryLayer(ILayer):
    __slots__ = ()


class IIfConditionalBoundaryLayer(ILayer):
    __slots__ = ()


_BASES = dict.fromkeys(("iterator", "loop_output", "recurrence", "trip_limit"), ILoopBoundaryLayer) | dict.fromkeys(
    ("condition", "conditional_input", "conditional_output"), IIfConditionalBoundaryLayer
)

#: What is no plain property, by the kind of layer.
_MEMBERS: dict[str, dict[str, Any]] = {
    "fill": {"is_alpha_beta_int64": lambda layer: False},
    "moe": {
        "set_gated_weights": _set_gated_weights,
        "set_gated_biases": _set_gated_biases,
        "set_swiglu_params": _set_swiglu_params,
        **{
            name: refused(name, "give the experts floats")
            for name in ("set_quantization_static", "set_quantization_dynamic_dbl_q")
        },
    },
    "rnn_v2": _gate_methods("weights", False) | _gate_methods("bias", True),
    **{kind: {"plugin": _noted("plugin")} for kind in ("plugin_v2", "plugin_v3")},
    **{
        kind: {"loop" if base is ILoopBoundaryLayer else "conditional": _noted("owner")}
        for kind, base in _BASES.items()
    },
}

#: By the kind of layer.
CLASSES: dict[str, Any] = {
    kind: type(
        name,
        (_BASES.get(kind, ILayer),),
        {"__slots__": (), **{row[0]: _make_property(*row) for row in properties}, **_MEMBERS.get(kind, {})},
    )
    for name, kind, properties in native.layer_classes()
}
