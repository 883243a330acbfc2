"""Describing a network. The arguments have TensorRT's names, since scripts pass them by keyword."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ._layers import CLASSES, ILayer, ITensor
from ._plugins import NativePlugin, StockPlugin, adapter_of
from ._types import Dims, Era, Reporting, Weights, enums, flag_names, native, refused


class INetworkDefinition(Reporting):
    """Most of its `add_` methods are made from the library's table."""

    def __init__(self, builder: Reporting, flags: int) -> None:
        super().__init__(builder._reporter)
        self.builder = builder
        names = flag_names(enums.NetworkDefinitionCreationFlag, flags)
        self._native = native.network(Era.major(), names, self._reporter.messages)
        self._tensors: dict[int, ITensor] = {}
        self._notes: dict[int, dict[Any, Any]] = {}
        self._refittable: set[str] = set()
        self.flags = flags
        self.name = "Unnamed Network 0"

    def _tensor(self, index: int) -> ITensor:
        return self._tensors.setdefault(index, ITensor(self._native, index))

    def _index_of(self, tensor: ITensor | None) -> int:
        """For None the library names the failure that gave it."""
        if not isinstance(tensor, ITensor | None):
            raise TypeError(f"expected a tensor, such as layer.get_output(0), not {type(tensor).__name__}")
        return tensor._index if tensor is not None and tensor._native is self._native else -1

    def _indices_of(self, tensors: Iterable[ITensor]) -> list[int]:
        return list(map(self._index_of, tensors))

    def _add(self, kind: str, inputs: Iterable[ITensor], properties: dict[str, Any], group: int = -1) -> ILayer:
        layer = CLASSES[kind](self, self._native.add_layer(kind, self._indices_of(inputs), group))
        for name, value in properties.items():
            setattr(layer, name, value)
        return layer

    @property
    def num_inputs(self) -> int:
        return len(self._native.inputs())

    @property
    def num_outputs(self) -> int:
        return len(self._native.outputs())

    @property
    def num_layers(self) -> int:
        return self._native.layer_count()

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return self._native.is_implicit()

    @property
    def has_explicit_precision(self) -> bool:
        return self.get_flag(enums.NetworkDefinitionCreationFlag.EXPLICIT_PRECISION)

    def get_flag(self, flag: int) -> bool:
        return bool(self.flags >> flag & 1)

    def __len__(self) -> int:
        return self.num_layers

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[ILayer]:
        return map(self.get_layer, range(self.num_layers))

    def __getitem__(self, index: int) -> ILayer:
        return self.get_layer(index + self.num_layers if index < 0 else index)

    def get_input(self, index: int) -> ITensor:
        return self._tensor(self._native.input(index))

    def get_output(self, index: int) -> ITensor:
        return self._tensor(self._native.output(index))

    def get_layer(self, index: int) -> ILayer:
        """It is of the base class, so that its `type` is a LayerType also where its own class has another."""
        self._native.layer(index)
        return ILayer(self, index)

    def mark_output(self, tensor: ITensor | None) -> None:
        self._native.mark_output(self._index_of(tensor), False)

    def mark_output_for_shapes(self, tensor: ITensor) -> bool:
        self._native.mark_output(self._index_of(tensor), True)
        return True

    def unmark_output(self, tensor: ITensor) -> None:
        self._native.unmark_output(self._index_of(tensor))

    unmark_output_for_shapes = unmark_output

    def remove_tensor(self, tensor: ITensor) -> None:
        self._native.remove_tensor(self._index_of(tensor))

    def mark_debug(self, tensor: ITensor) -> bool:
        return self._reporter.ignore("mark_debug", "mark the tensor as an output to see it")

    def mark_unfused_tensors_as_debug_tensors(self) -> bool:
        return self._reporter.ignore("mark_unfused_tensors_as_debug_tensors", "mark tensors as outputs to see them")

    def unmark_debug(self, tensor: ITensor) -> bool:
        return True

    def unmark_unfused_tensors_as_debug_tensors(self) -> bool:
        return True

    def is_debug_tensor(self, tensor: ITensor) -> bool:
        return False

    def set_weights_name(self, weights: Any, name: str) -> bool:
        return self._native.name_weights(Weights._of(weights)._address, name)

    def mark_weights_refittable(self, name: str) -> bool:
        """A refittable engine can replace all its weights."""
        self._refittable.add(name)
        return True

    def unmark_weights_refittable(self, name: str) -> bool:
        self._refittable.discard(name)
        return True

    def are_weights_marked_refittable(self, name: str) -> bool:
        return name in self._refittable

    def add_input(self, name: str, dtype: int, shape: Sequence[int]) -> ITensor:
        return self._tensor(self._native.add_input(name, int(dtype), Dims(shape)))

    def add_concatenation(self, inputs: Iterable[ITensor]) -> ILayer:
        return self._add("concatenation", inputs, {})

    def add_einsum(self, inputs: Iterable[ITensor], equation: str) -> ILayer:
        return self._add("einsum", inputs, {"equation": equation})

    add_dist_collective = refused("add_dist_collective", "run each rank's engine alone")
    add_plugin = refused("add_plugin", "use add_plugin_v3")

    def add_loop(self) -> "ILoop":
        return ILoop(self)

    def add_if_conditional(self) -> "IIfConditional":
        return IIfConditional(self)

    def add_plugin_v2(self, inputs: Iterable[ITensor], plugin: Any) -> ILayer:
        return self._add_plugin("plugin_v2", inputs, (), plugin)

    def add_plugin_v3(self, inputs: Iterable[ITensor], shape_inputs: Iterable[ITensor], plugin: Any) -> ILayer:
        return self._add_plugin("plugin_v3", inputs, shape_inputs, plugin)

    def _add_plugin(self, kind: str, inputs: Iterable[ITensor], shape_inputs: Iterable[ITensor], plugin: Any) -> ILayer:
        if plugin is None:
            raise TypeError("the plugin is None; check that its creator is registered, and takes those fields")
        if isinstance(plugin, StockPlugin):
            index = self._native.add_stock_plugin(plugin._layer, self._indices_of(inputs))
        else:
            inner = plugin._native if isinstance(plugin, NativePlugin) else adapter_of(plugin)
            index = self._native.add_plugin(kind, self._indices_of(inputs), self._indices_of(shape_inputs), inner)
        self._notes[index] = {"plugin": plugin}
        return CLASSES[kind](self, index)


class _Group:
    def __init__(self, network: INetworkDefinition) -> None:
        self._network = network
        self._group = network._native.add_group()
        self.name = f"(Unnamed {type(self).__name__[1:]}* {self._group})"

    def _add(self, kind: str, inputs: Iterable[ITensor], properties: dict[str, Any]) -> ILayer:
        layer = self._network._add(kind, inputs, properties, self._group)
        layer._notes["owner"] = self
        return layer


class ILoop(_Group):
    pass


class IIfConditional(_Group):
    pass


def _make_call(name: str, kind: str, parameters: list[tuple[str, str, str]]) -> Callable[..., ILayer]:
    """Each parameter has its name, its property unless it is an input, and its default as C++ spells it."""
    signature = inspect.Signature(
        [
            inspect.Parameter(
                keyword, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None if initial else inspect.Parameter.empty
            )
            for keyword, _, initial in [("self", "", ""), *parameters]
        ]
    )
    # Every other default is the property's own.
    defaults = {key: int(initial == "true") for _, key, initial in parameters if initial in ("true", "0")}

    def add(*arguments: Any, **named: Any) -> ILayer:
        given = signature.bind(*arguments, **named).arguments
        inputs = [given[keyword] for keyword, key, _ in parameters if not key]
        properties = {key: given[keyword] for keyword, key, _ in parameters if key and given.get(keyword) is not None}
        return given["self"]._add(kind, inputs, defaults | properties)

    vars(add).update(__signature__=signature)
    add.__name__ = add.__qualname__ = name
    return add


for _owner, _name, *_row in native.add_calls():
    _class = {"network": INetworkDefinition, "loop": ILoop, "conditional": IIfConditional}[_owner]
    setattr(_class, _name, _make_call(_name, *_row))
