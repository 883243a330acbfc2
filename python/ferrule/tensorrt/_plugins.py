"""Plugins that are written in Python, and the adapters through which the library calls them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import make_error
from ._plugin_interfaces import IPluginResourceContext, IPluginV2, IPluginV3
from ._types import DataType, Dims, enums, native

FieldType = enums.PluginFieldType
RawField = tuple[str, int, int, bytes | None]
#: For the inputs and for the outputs: each one's type, shape and greatest shape.
Ports = tuple[list[Any], list[Any]]

_FIELD_DTYPES: dict[int, Any] = {
    FieldType.FLOAT16: np.float16,
    FieldType.FLOAT32: np.float32,
    FieldType.FLOAT64: np.float64,
    FieldType.INT8: np.int8,
    FieldType.INT16: np.int16,
    FieldType.INT32: np.int32,
    FieldType.INT64: np.int64,
}


class PluginField:
    def __init__(self, name: str = "", data: Any = None, type: Any = None) -> None:
        self.name = name
        self.data = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data
        if type is None:
            dtype = getattr(data, "dtype", None)
            type = next((each for each, own in _FIELD_DTYPES.items() if dtype == own), FieldType.UNKNOWN)
        self.type = FieldType(type)

    @property
    def size(self) -> int:
        return 0 if self.data is None else np.size(self.data)

    def _raw(self) -> RawField:
        """Numbers are converted to the stated type."""
        if self.data is None:
            return self.name, self.type, 0, None
        if self.type in _FIELD_DTYPES:
            values = np.asarray(self.data).astype(_FIELD_DTYPES[self.type])
            return self.name, self.type, values.size, values.tobytes()
        content = self.data.encode() if isinstance(self.data, str) else np.asarray(self.data).tobytes()
        return self.name, self.type, len(content), content


class PluginFieldCollection(list[PluginField]):
    pass


def raw_fields(fields: Iterable[PluginField] | None) -> list[RawField]:
    return [field._raw() for field in fields or ()]


def fields_from(raw: Iterable[RawField]) -> PluginFieldCollection:
    return PluginFieldCollection(
        PluginField(name, None if data is None else np.frombuffer(data, _FIELD_DTYPES.get(kind, np.uint8)).copy(), kind)
        for name, kind, _, data in raw
    )


@dataclass
class PluginTensorDesc:
    dims: Dims
    type: Any
    format: Any = enums.TensorFormat.LINEAR
    scale: float = 1.0


@dataclass
class DynamicPluginTensorDesc:
    desc: PluginTensorDesc
    min: Dims
    max: Dims
    opt: Dims


@dataclass
class IDimensionExpr:
    """A plugin's rule is asked again for each size, so an expression is only its value, or None if that is unknown."""

    _builder: "IExprBuilder"
    _value: int | None
    _size_output: int = -1

    def is_constant(self) -> bool:
        return self._value is not None and not self.is_size_tensor()

    def is_size_tensor(self) -> bool:
        return self._size_output >= 0

    def get_constant_value(self) -> int:
        self._builder._has_guessed |= self._value is None
        return 1 if self._value is None else self._value


class IExprBuilder:
    _has_guessed = False

    def constant(self, value: int) -> IDimensionExpr:
        return IDimensionExpr(self, int(value))

    def operation(self, op: int, first: IDimensionExpr, second: IDimensionExpr) -> IDimensionExpr:
        if first.is_size_tensor() or second.is_size_tensor():
            raise make_error(
                "unsupported", "a plugin computes with a size tensor", hint="use it as an extent by itself"
            )
        is_known = first._value is not None and second._value is not None
        return IDimensionExpr(self, native.combine_extents(int(op), first._value, second._value) if is_known else None)

    def declare_size_tensor(self, output_index: int, opt: IDimensionExpr, upper: IDimensionExpr) -> IDimensionExpr:
        return IDimensionExpr(self, upper._value, output_index)


class DimsExprs(list[Any]):
    def __init__(self, shape: int | Iterable[IDimensionExpr] = ()) -> None:
        super().__init__([None] * shape if isinstance(shape, int) else shape)


class NativePlugin(IPluginV2, IPluginV3):
    """One that a C++ creator has made."""

    def __init__(self, plugin: Any) -> None:
        self._native = plugin
        self.plugin_type, self.plugin_version, self.plugin_namespace, self.num_outputs = plugin.traits()

    def serialize(self) -> bytes:
        return self._native.serialise()


class StockPlugin(IPluginV2):
    def __init__(self, name: str, fields: Iterable[PluginField]) -> None:
        self.plugin_type = name
        self._layer, self.num_outputs = native.stock_layer(name, raw_fields(fields))


def _plain(side: list[Any]) -> list[PluginTensorDesc]:
    return [PluginTensorDesc(Dims(shape), DataType(dtype)) for dtype, shape, _ in side]


def _ranged(side: list[Any]) -> list[DynamicPluginTensorDesc]:
    return [
        DynamicPluginTensorDesc(desc, desc.dims, Dims(most), desc.dims) for desc, (*_, most) in zip(_plain(side), side)
    ]


class _Adapter:
    """What both interfaces answer in the same way. `build` answers the builder's questions, and `runner` runs."""

    def __init__(self, plugin: Any, build: Any) -> None:
        self.plugin = self.runner = plugin
        self.build = build

    def clone(self) -> "_Adapter | None":
        return adapter_of(self.plugin.clone())

    def rule(self, inputs: list[DimsExprs], shape_inputs: list[DimsExprs], builder: IExprBuilder) -> Iterable[Any]:
        raise NotImplementedError

    def output_shapes(self, shapes: list[tuple[int, ...]], shape_inputs: int) -> list[tuple[list[int], list[int]]]:
        builder = IExprBuilder()
        given = [DimsExprs(IDimensionExpr(builder, each if each >= 0 else None) for each in shape) for shape in shapes]
        inputs = len(given) - shape_inputs
        outputs = list(self.rule(given[:inputs], given[inputs:], builder))

        def extent(each: IDimensionExpr) -> int:
            return -1 if each._value is None or builder._has_guessed else each._value

        return [(list(map(extent, output)), [each._size_output for each in output]) for output in outputs]

    def _supports(self, descriptions: list[Any], inputs: int) -> bool:
        return all(self.build.supports_format_combination(at, descriptions, inputs) for at in range(len(descriptions)))

    def configure(self, ports: Ports) -> None:
        self.build.configure_plugin(*map(_ranged, ports))

    def enqueue(self, ports: Ports, addresses: list[int], workspace: int, stream: int) -> int:
        inputs = len(ports[0])
        return int(
            self.runner.enqueue(*map(_plain, ports), addresses[:inputs], addresses[inputs:], workspace, stream) or 0
        )


class _V2Adapter(_Adapter):
    def traits(self) -> tuple[str, str, str, int]:
        plugin = self.plugin
        return plugin.plugin_type, plugin.plugin_version, plugin.plugin_namespace, plugin.num_outputs

    def output_dtypes(self, inputs: list[int]) -> list[int]:
        types = list(map(DataType, inputs))
        return [int(self.plugin.get_output_datatype(index, types)) for index in range(self.plugin.num_outputs)]

    def rule(self, inputs: list[DimsExprs], shape_inputs: list[DimsExprs], builder: IExprBuilder) -> Iterable[Any]:
        return [self.plugin.get_output_dimensions(index, inputs, builder) for index in range(self.plugin.num_outputs)]

    def supports(self, ports: Ports) -> bool:
        return self._supports(_plain(ports[0] + ports[1]), len(ports[0]))

    def initialise(self) -> None:
        if self.plugin.initialize():
            raise make_error("unsupported", "the plugin's initialize() gave a status other than 0")

    def terminate(self) -> None:
        self.plugin.terminate()
        self.plugin.destroy()

    def workspace(self, ports: Ports) -> int:
        return int(self.plugin.get_workspace_size(*map(_plain, ports)) or 0)

    def serialise(self) -> bytes:
        content = self.plugin.serialize() or b""
        return content.encode() if isinstance(content, str) else bytes(content)


class _V3Adapter(_Adapter):
    announced: Any = None

    def traits(self) -> tuple[str, str, str, int]:
        core = self.plugin.get_capability_interface(enums.PluginCapabilityType.CORE)
        if any(self.build.get_aliased_input(at) not in (None, -1) for at in range(self.build.num_outputs)):
            raise make_error("unsupported", "Ferrule cannot honour get_aliased_input", hint="write to the output")
        return core.plugin_name, core.plugin_version, core.plugin_namespace, self.build.num_outputs

    def output_dtypes(self, inputs: list[int]) -> list[int]:
        return list(map(int, self.build.get_output_data_types(list(map(DataType, inputs)))))

    def rule(self, inputs: list[DimsExprs], shape_inputs: list[DimsExprs], builder: IExprBuilder) -> Iterable[Any]:
        return self.build.get_output_shapes(inputs, shape_inputs, builder)

    def supports(self, ports: Ports) -> bool:
        return self._supports(_ranged(ports[0] + ports[1]), len(ports[0]))

    def initialise(self) -> None:
        runtime = enums.PluginCapabilityType.RUNTIME
        attached = (
            self.plugin.get_capability_interface(runtime).attach_to_context(IPluginResourceContext()) or self.plugin
        )
        self.runner = attached.get_capability_interface(runtime)
        self.runner.set_tactic(next(iter(self.build.get_valid_tactics() or ()), 0))

    def terminate(self) -> None:
        self.plugin.destroy()

    def workspace(self, ports: Ports) -> int:
        return int(self.build.get_workspace_size(*map(_ranged, ports)) or 0)

    def enqueue(self, ports: Ports, addresses: list[int], workspace: int, stream: int) -> int:
        if ports != self.announced:
            self.runner.on_shape_change(*map(_plain, ports))
            self.announced = ports
        return super().enqueue(ports, addresses, workspace, stream)

    def serialise(self) -> bytes:
        runtime = self.plugin.get_capability_interface(enums.PluginCapabilityType.RUNTIME)
        return native.encode_fields(raw_fields(runtime.get_fields_to_serialize()))


def adapter_of(plugin: Any) -> _Adapter | None:
    if isinstance(plugin, IPluginV3):
        return _V3Adapter(plugin, plugin.get_capability_interface(enums.PluginCapabilityType.BUILD))
    return None if plugin is None else _V2Adapter(plugin, plugin)
