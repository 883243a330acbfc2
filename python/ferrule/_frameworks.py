"""What differs between the libraries whose arrays an engine takes. None is imported here: the caller has done so."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np


class Framework(NamedTuple):
    """The library of a call's arrays, on their device."""

    empty: Callable[[tuple[int, ...], str], Any]
    from_dlpack: Callable[[Any], Any]
    #: Copies an array of this library on its current stream if it is strided. Anything else is left as it is.
    dense: Callable[[Any], Any]
    #: The library's current CUDA stream, or None on the host.
    stream: int | None


def _framework(array: Any) -> Framework | None:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        return Framework(
            lambda shape, dtype: torch.empty(shape, dtype=getattr(torch, dtype), device=array.device),
            torch.from_dlpack,
            lambda x: x.contiguous() if isinstance(x, torch.Tensor) else x,
            torch.cuda.current_stream(array.device).cuda_stream if array.is_cuda else None,
        )
    if cupy and isinstance(array, cupy.ndarray):
        return Framework(
            cupy.empty,
            cupy.from_dlpack,
            lambda x: cupy.asarray(x, order="C") if isinstance(x, cupy.ndarray) else x,
            cupy.cuda.get_current_stream().ptr,
        )
    return None


def framework_of(arrays: Iterable[Any]) -> Framework | None:
    """That of the first array on a GPU, else of the first that is not NumPy's. None means NumPy."""
    first = None
    for array in arrays:
        found = None if type(array) is np.ndarray else _framework(array)
        if found and found.stream is not None:
            return found
        first = first or found
    return first


def coerce(value: Any) -> Any:
    """A second try for what DLPack and the buffer protocol refuse, such as a list or a tensor with gradients."""
    if hasattr(value, "detach"):
        return value.detach()
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return value
    dtype = np.dtype(np.float32) if array.dtype.name == "bfloat16" else array.dtype.newbyteorder("=")
    return array.astype(dtype, order="C")
