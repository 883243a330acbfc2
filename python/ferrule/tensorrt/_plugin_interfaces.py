"""The classes from which plugins derive. They have the methods that a plugin may leave out."""

import copy
from collections.abc import Sequence
from typing import Any

from ._types import Era, IVersionedInterface


class IPluginV2:
    plugin_type = ""
    plugin_version = "1"
    plugin_namespace = ""
    num_outputs = 1

    @property
    def tensorrt_version(self) -> int:
        return Era.number()

    @property
    def serialization_size(self) -> int:
        return len(self.serialize())

    def initialize(self) -> int:
        return 0

    def terminate(self) -> None:
        pass

    def destroy(self) -> None:
        pass

    def clone(self) -> Any:
        return copy.copy(self)

    def serialize(self) -> bytes:
        return b""


class IPluginV2Ext(IPluginV2):
    pass


class IPluginV2DynamicExt(IPluginV2Ext):
    FORMAT_COMBINATION_LIMIT = 100

    def get_serialization_size(self) -> int:
        return len(self.serialize())

    def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        pass

    def get_workspace_size(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
        return 0


class IPluginCapability(IVersionedInterface):
    pass


class IPluginV3(IVersionedInterface):
    def get_capability_interface(self, kind: int) -> Any:
        return self

    def clone(self) -> Any:
        return copy.copy(self)

    def destroy(self) -> None:
        pass


class IPluginV3OneCore(IPluginCapability):
    plugin_name = ""
    plugin_version = "1"
    plugin_namespace = ""


class IPluginV3OneBuild(IPluginCapability):
    DEFAULT_FORMAT_COMBINATION_LIMIT = format_combination_limit = 100
    metadata_string = timing_cache_id = ""
    num_outputs = 1

    def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        pass

    def get_workspace_size(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
        return 0

    def get_valid_tactics(self) -> Sequence[int]:
        return []

    def get_aliased_input(self, output_index: int) -> int:
        return -1


class IPluginV3OneBuildV2(IPluginV3OneBuild):
    pass


class IPluginResource(IVersionedInterface):
    def release(self) -> None:
        pass

    def clone(self) -> Any:
        return copy.copy(self)


class IPluginResourceContext:
    error_recorder = gpu_allocator = None


class IPluginV3OneRuntime(IPluginCapability):
    def attach_to_context(self, resource_context: IPluginResourceContext) -> Any:
        """The plugin that will run. None means this one."""
        return None

    def set_tactic(self, tactic: int) -> None:
        pass

    def on_shape_change(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        pass

    def get_fields_to_serialize(self) -> Any:
        return None
