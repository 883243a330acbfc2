"""The registry of plugins' creators. It has those of every C++ library that the process has loaded, too."""

import os
from collections.abc import Iterable
from typing import Any

from ._plugin_interfaces import IPluginResource
from ._plugins import (
    NativePlugin,
    PluginField,
    PluginFieldCollection,
    RawField,
    StockPlugin,
    adapter_of,
    fields_from,
    raw_fields,
)
from ._types import IVersionedInterface, enums, native


class IPluginCreatorInterface(IVersionedInterface):
    name = ""
    plugin_version = "1"
    plugin_namespace = ""
    field_names: Iterable[PluginField] = ()


class IPluginCreator(IPluginCreatorInterface):
    def create_plugin(self, name: str, field_collection: Iterable[PluginField]) -> Any:
        raise NotImplementedError("a creator must define create_plugin(name, field_collection)")

    def deserialize_plugin(self, name: str, serialized_plugin: Any) -> Any:
        raise NotImplementedError("a creator must define deserialize_plugin(name, serialized_plugin)")


class IPluginCreatorV3One(IPluginCreatorInterface):
    def create_plugin(self, name: str, field_collection: Iterable[PluginField], phase: Any) -> Any:
        raise NotImplementedError("a creator must define create_plugin(name, field_collection, phase)")


class _StockCreator(IPluginCreator):
    def __init__(self, name: str) -> None:
        self.name = name
        self.field_names = PluginFieldCollection()

    def create_plugin(self, name: str, field_collection: Iterable[PluginField]) -> StockPlugin:
        return StockPlugin(self.name, field_collection)


class _NativeCreator(IPluginCreatorInterface):
    def __init__(self, creator: Any) -> None:
        self._native = creator
        self.name, self.plugin_version, self.plugin_namespace, _ = creator.traits()
        self.field_names = fields_from(creator.field_names())

    def create_plugin(self, name: str, field_collection: Iterable[PluginField], phase: Any = None) -> Any:
        plugin = self._native.create(name, raw_fields(field_collection))
        return plugin and NativePlugin(plugin)

    def deserialize_plugin(self, name: str, serialized_plugin: Any) -> Any:
        plugin = self._native.deserialise(name, bytes(serialized_plugin))
        return plugin and NativePlugin(plugin)


class _NativeCreatorV2(_NativeCreator, IPluginCreator):
    pass


class _NativeCreatorV3(_NativeCreator, IPluginCreatorV3One):
    pass


class _Adapter:
    """How the library calls a creator that is written in Python."""

    def __init__(self, creator: Any) -> None:
        self.creator = creator
        self.makes_v3 = isinstance(creator, IPluginCreatorV3One)

    def field_names(self) -> list[RawField]:
        return [(field.name, field.type, 0, None) for field in self.creator.field_names or ()]

    def create(self, layer: str, fields: list[RawField], phase: Any = enums.TensorRTPhase.BUILD) -> Any:
        return adapter_of(self.creator.create_plugin(layer, fields_from(fields), *([phase] if self.makes_v3 else [])))

    def deserialise(self, layer: str, content: bytes) -> Any:
        if self.makes_v3:
            return self.create(layer, native.decode_fields(content), enums.TensorRTPhase.RUNTIME)
        return adapter_of(self.creator.deserialize_plugin(layer, content))


def _shown(creator: Any) -> Any:
    if (adapter := creator.adapter()) is not None:
        return adapter.creator
    return (_NativeCreatorV3 if creator.traits()[3] else _NativeCreatorV2)(creator)


class IPluginRegistry:
    error_recorder = None
    parent_search_enabled = True

    def __init__(self) -> None:
        #: By key, each resource once for every time that it was acquired.
        self._resources: dict[str, list[IPluginResource]] = {}

    @property
    def all_creators(self) -> list[Any]:
        return [*map(_StockCreator, native.stock_plugin_names()), *map(_shown, native.creators())]

    all_creators_recursive = all_creators

    @property
    def plugin_creator_list(self) -> list[Any]:
        return [creator for creator in self.all_creators if not isinstance(creator, IPluginCreatorV3One)]

    def get_creator(self, name: str, version: str = "1", namespace: str = "") -> Any:
        if name in native.stock_plugin_names():
            return _StockCreator(name) if version in ("", "1") else None
        found = native.find_creator(name, version, namespace)
        return found and _shown(found)

    def get_plugin_creator(self, type: str, version: str = "1", plugin_namespace: str = "") -> Any:
        return self.get_creator(type, version, plugin_namespace)

    def register_creator(self, creator: IPluginCreatorInterface, plugin_namespace: str = "") -> bool:
        """Registering the name of a built-in plugin succeeds, and models go on using the built-in one."""
        if creator.name in native.stock_plugin_names():
            return True
        space = plugin_namespace or creator.plugin_namespace
        return native.add_creator(_Adapter(creator), creator.name, creator.plugin_version, space)

    def deregister_creator(self, creator: IPluginCreatorInterface) -> bool:
        return any(each.remove() for each in native.creators() if _shown(each) is creator)

    def acquire_plugin_resource(self, key: str, resource: IPluginResource) -> IPluginResource:
        """A clone of the first resource that was given under this key."""
        held = self._resources.setdefault(key, [])
        held.append(held[0] if held else resource.clone())
        return held[0]

    def release_plugin_resource(self, key: str) -> int:
        held = self._resources.get(key)
        if not held:
            return -1
        resource = held.pop()
        if not held:
            resource.release()
        return 0

    def load_library(self, plugin_path: str | os.PathLike[str]) -> int:
        return native.load_library(os.fspath(plugin_path))

    def deregister_library(self, handle: int) -> None:
        """A library stays loaded, since engines may hold its plugins."""


_REGISTRY = IPluginRegistry()


def get_plugin_registry() -> IPluginRegistry:
    return _REGISTRY


def get_builder_plugin_registry(capability: int) -> IPluginRegistry:
    return _REGISTRY


def init_libnvinfer_plugins(logger: Any, namespace: str) -> bool:
    """The stock plugins are built in."""
    return True
