"""A network's tensors, layers and stock plugins."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import make_error
from . import _types
from ._types import DataType, Dims, LayerType, PluginFieldType, Weights, dtype_name, dtype_named

if TYPE_CHECKING:
    from ._network import INetworkDefinition


class ITensor:
    __slots__ = ("_index", "_native", "dynamic_range")

    def __init__(self, native: Any, index: int) -> None:
        self._native = native
        self._index = index
        self.dynamic_range: Any = None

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
    def dtype(self) -> DataType:
        return dtype_named(self._native.type(self._index)[0])

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        self._native.set_type(self._index, dtype_name(dtype))

    @property
    def allowed_formats(self) -> int:
        return 1

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        self._native.allow_formats(self._index, formats)

    @property
    def is_network_input(self) -> bool:
        return self._index in self._native.inputs()

    @property
    def is_network_output(self) -> bool:
        return self._index in self._native.outputs()

    def set_dynamic_range(self, min: float, max: float) -> bool:
        self.dynamic_range = (min, max)
        return True


#: The types of the properties that are one number, by name, or by the kind of layer and the name. Others are Dims.
_SCALARS: dict[str, Any] = {
    **dict.fromkeys("alpha beta lrn.k".split(), float),
    **dict.fromkeys("axes axis channel_axis k num_groups num_output_channels num_output_maps".split(), int),
    **dict.fromkeys(["average_count_excludes_padding", "keep_dims"], bool),
    **dict.fromkeys(["op0", "op1"], _types.MatrixOperation),
    "activation.type": _types.ActivationType,
    "coordinate_transformation": _types.ResizeCoordinateTransformation,
    "elementwise.op": _types.ElementWiseOperation,
    "lrn.window_size": int,
    "mode": _types.ScaleMode,
    "nearest_rounding": _types.ResizeRoundMode,
    "padding_mode": _types.PaddingMode,
    "pooling.type": _types.PoolingType,
    "reduce.op": _types.ReduceOperation,
    "resize_mode": _types.ResizeMode,
    "topk.op": _types.TopKOperation,
    "unary.op": _types.UnaryOperation,
}
_WEIGHTS = {"kernel", "bias", "weights", "shift", "scale", "power"}


def _flat_weights(value: Any) -> Any:
    array = np.ravel(value.numpy() if isinstance(value, Weights) else Weights(value).numpy())
    return array.astype(np.float32) if array.dtype == np.float64 else array


class ILayer:
    """A layer of any kind, with that kind's properties. A parsed model is one layer."""

    _network: "INetworkDefinition"
    _index: int
    _kind: str
    _values: dict[str, Any]

    def __init__(self, network: "INetworkDefinition", index: int) -> None:
        kind, number, *_ = network._native.layer(index)
        values = {"type": LayerType(number), "precision": DataType.FLOAT}
        vars(self).update(_network=network, _index=index, _kind=kind, _values=values)

    def __getattr__(self, name: str) -> Any:
        native, key = self._network._native, name.removesuffix("_nd")
        if key in _types.native.properties_of(self._kind) and key not in _WEIGHTS:
            numbers = native.numbers(self._index, key)
            scalar = _SCALARS.get(f"{self._kind}.{key}", _SCALARS.get(key))
            return scalar((numbers or [0])[0]) if scalar else numbers if key == "scales" else Dims(numbers)
        if key == "align_corners":
            return self.coordinate_transformation == _types.ResizeCoordinateTransformation.ALIGN_CORNERS
        _, _, own_name, inputs, outputs = native.layer(self._index)
        values = {"name": own_name, "num_inputs": len(inputs), "num_outputs": len(outputs), **self._values}
        if key not in values:
            raise AttributeError(f"a {self._kind} layer has no property {name!r}")
        return values[key]

    def __setattr__(self, name: str, value: Any) -> None:
        native, key = self._network._native, name.removesuffix("_nd")
        known = _types.native.properties_of(self._kind)
        if key == "align_corners" and self._kind == "resize":
            key, value = "coordinate_transformation", 0 if value else 1
        if key == "name":
            return native.name_layer(self._index, value)
        if key == "precision":
            native.keep_fp32(self._index, value == DataType.FLOAT)
        elif key not in known:
            raise AttributeError(f"a {self._kind} layer has no property {name!r}; it has {', '.join(['name', *known])}")
        elif key in _WEIGHTS:
            native.set_weights(self._index, key, _flat_weights(value))
        else:
            native.set_numbers(self._index, key, np.ravel(value).astype(float).tolist())
        self._values[key] = value

    def get_input(self, index: int) -> ITensor:
        return self._network._tensor(self._network._native.layer(self._index)[3][index])

    def get_output(self, index: int) -> ITensor:
        return self._network._tensor(self._network._native.layer(self._index)[4][index])

    def set_input(self, index: int, tensor: ITensor) -> None:
        self._network._native.set_input(self._index, index, self._network._index_of(tensor))

    def set_output_type(self, index: int, dtype: DataType) -> None:
        """On an identity layer it is a cast. On another, FLOAT keeps it in FP32, and a change of kind is refused."""
        self._network._native.set_output_type(self._index, index, dtype_name(dtype))

    def reset_precision(self) -> None:
        self._network._native.keep_fp32(self._index, False)


@dataclass
class PluginField:
    name: str = ""
    data: Any = None
    type: Any = PluginFieldType.UNKNOWN


@dataclass
class IPluginV2:
    plugin_type: str
    num_outputs: int
    fields: dict[str, list[float]]


@dataclass
class IPluginCreator:
    name: str
    outputs: int
    plugin_version: str = "1"
    plugin_namespace: str = ""

    def create_plugin(self, name: str, field_collection: Iterable[PluginField]) -> IPluginV2:
        fields = {}
        for given in field_collection:
            values = np.ravel(given.data)
            if values.dtype.kind not in "biuf":
                message = f'the field "{given.name}" of {self.name} is text, and the plugin takes only numbers'
                raise make_error("unsupported", message, hint="give it as a NumPy array of numbers, or leave it out")
            fields[given.name] = values.astype(float).tolist()
        return IPluginV2(self.name, int(fields.get("numLayers", [self.outputs])[0]), fields)


_STOCK_OUTPUTS = {
    "BatchedNMSDynamic_TRT": 4,
    "BatchedNMS_TRT": 4,
    "EfficientNMS_TRT": 4,
    "FlattenConcat_TRT": 1,
    "GridAnchorRect_TRT": 6,
    "GridAnchor_TRT": 6,
    "NMS_TRT": 2,
}


@dataclass
class IPluginRegistry:
    plugin_creator_list: list[IPluginCreator] = field(
        default_factory=lambda: [IPluginCreator(*entry) for entry in _STOCK_OUTPUTS.items()]
    )

    def get_plugin_creator(self, type: str, version: str = "1", plugin_namespace: str = "") -> IPluginCreator | None:
        creators = self.plugin_creator_list
        return next((one for one in creators if (one.name, one.plugin_version) == (type, version or "1")), None)


def get_plugin_registry() -> IPluginRegistry:
    return IPluginRegistry()


def init_libnvinfer_plugins(logger: Any, namespace: str) -> bool:
    """The stock detection plugins are built in."""
    return True
