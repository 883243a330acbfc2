"""The exceptions. Each stands for a group of the codes that docs/errors.md lists."""

from collections.abc import Sequence
from typing import Any


class Error(Exception):
    """What went wrong (`code`, `message`), where (`places`, innermost first), and what would work (`hint`)."""

    def __init__(self, code: str, message: str, places: Sequence[str] = (), hint: str = "") -> None:
        lines = [f"error[{code}]: {message}", *places, *([f"hint: {hint}"] if hint else [])]
        super().__init__("\n  ".join(lines))
        self.code = code
        self.message = message
        self.places = tuple(places)
        self.hint = hint

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.message, self.places, self.hint)


class InputError(Error, ValueError):
    """A wrong argument, name, shape, type or index."""


class FileError(Error):
    """A file that is missing, unreadable, damaged or of another kind."""


class ModelError(Error):
    """A model that is invalid, lacks its weights, or needs what Ferrule does not support."""


class ResourceError(Error):
    """Too little memory, or a limit that is exceeded."""


class DeviceError(Error):
    """A GPU that is missing or has failed."""


_CLASSES: dict[str, type[Error]] = {
    **dict.fromkeys(["invalid_argument", "invalid_shape", "invalid_type", "unknown_name", "bad_index"], InputError),
    **dict.fromkeys(["file_not_found", "file_access", "wrong_format", "corrupt_file"], FileError),
    **dict.fromkeys(["unsupported", "invalid_model", "missing_weights"], ModelError),
    **dict.fromkeys(["limit_exceeded", "out_of_memory"], ResourceError),
    **dict.fromkeys(["no_device", "device_failure"], DeviceError),
}


def make_error(code: str, message: str, places: Sequence[str] = (), hint: str = "") -> Error:
    return _CLASSES.get(code, Error)(code, message, places, hint)
