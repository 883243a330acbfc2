"""Notices when PyTorch changes a tensor that an engine holds a packed copy of.

A tensor's version does not count writes through `.data`. So its storage is marked as copy-on-write, with no other
owner: any write then clears the mark, and copies nothing. Assigning to `.data` writes nothing, so a tensor's storage
and its place there are checked too. Memory that another library or a CUDA graph can write to is compared on every call.
"""

import gc
import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards
from torch.utils.weak import WeakIdKeyDictionary

_log = logging.getLogger("ferrule")
_is_marked = torch._C._is_cow_tensor
_storage = torch._C.TensorBase.untyped_storage
#: For each marked storage that is not exposed, the digests of its tensors by their layouts.
_digests = WeakIdKeyDictionary()


def _layout(tensor: Any) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


def _digest(tensor: Any) -> bytes:
    values = tensor.detach().to("cpu", copy=True).contiguous()
    digest = hashlib.sha1(values.reshape(-1).view(torch.uint8).numpy(), usedforsecurity=False).digest()
    return digest + repr((tensor.dtype, tensor.shape, tensor.device)).encode()


def _fills_storage(tensor: Any) -> bool:
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride()))
    return bool((last + 1) * tensor.element_size() == tensor.untyped_storage().nbytes())


def _has_views(tensor: Any) -> bool:
    """The storage's other owners are the tensor, its base and the Python object."""
    storage = tensor.untyped_storage()
    return bool(torch._C._storage_Use_Count(storage._cdata) > 2 + (tensor._base is not None))


def _mark(tensor: Any) -> bool:
    """It fails for memory that PyTorch did not allocate."""
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return bool(_is_marked(tensor))


def _lent_storages(tensors: Sequence[Any]) -> set[int]:
    """Those with a tensor that something besides Python and its views holds, as a DLPack capsule does."""
    suspects = [one for one in tensors if _has_views(one) or (not one.requires_grad and one._use_count() > 1)]
    storages = {one.untyped_storage()._cdata for one in suspects}
    if not storages:
        return set()
    plain = (one for one in gc.get_objects() if type(one) in (torch.Tensor, torch.nn.Parameter))
    sharers = [one for one in plain if torch._C._has_storage(one) and one.untyped_storage()._cdata in storages]
    views = Counter(id(one._base) for one in sharers)
    held = [one for one in sharers if not one.requires_grad and one._use_count() > 1 + views[id(one)]]
    return {one.untyped_storage()._cdata for one in held}


def _is_captured(graph: Any) -> bool:
    try:
        graph.pool()
    except RuntimeError:
        return False
    return True


def _replayed_storages(tensors: Sequence[Any]) -> set[int]:
    """A CUDA graph keeps the addresses that it writes to, as in a training step, and does not say which they are."""
    on_gpu = {one.untyped_storage()._cdata for one in tensors if one.is_cuda}
    graphs = (one for one in gc.get_objects() if issubclass(type(one), torch.cuda.CUDAGraph)) if on_gpu else ()
    return on_gpu if any(map(_is_captured, graphs)) else set()


def _is_exposed(tensor: Any, lent: set[int]) -> bool:
    """Whether a write could leave no trace. Giving memory to NumPy fixes its size."""
    storage = tensor.untyped_storage()
    return not _is_marked(tensor) or storage._cdata in lent or (not storage.resizable() and _has_views(tensor))


def _leave_mapped_files(tensors: Sequence[Any]) -> None:
    """Moves what lies in a private mapping, as safetensors makes, to memory that can be marked."""
    lines = map(str.split, Path("/proc/self/maps").read_text(errors="replace").splitlines())
    spans = [[int(end, 16) for end in line[0].split("-")] for line in lines if line[1][3] == "p" and line[4] != "0"]
    for tensor in tensors:
        storage = tensor.untyped_storage()
        if _is_marked(tensor) or _has_views(tensor) or not hasattr(storage, "_swap_data_ptr_"):
            continue
        if any(first <= storage.data_ptr() < last for first, last in spans):
            storage._swap_data_ptr_(storage.clone())


class Watch:
    """The values that some tensors had when it was made."""

    #: How often any Watch has renewed marks, which hides a write from the others.
    _renewals = 0

    def __init__(self, tensors: Sequence[Any]) -> None:
        _leave_mapped_files(tensors)
        self._values = self._renew(tensors)
        self._has_warned = False

    def _renew(self, tensors: Sequence[Any]) -> list[bytes]:
        stale = [tensor for tensor in tensors if not _is_marked(tensor)]
        Watch._renewals += any([_mark(tensor) for tensor in stale])
        self._seen = Watch._renewals
        lent = _lent_storages(tensors) | _replayed_storages(tensors)
        exposed = [tensor for tensor in tensors if _is_exposed(tensor, lent)]
        self._exposed = len(exposed)
        for tensor in stale + exposed:
            _digests.pop(tensor.untyped_storage(), None)
        values = []
        for tensor in tensors:
            known, layout = _digests.setdefault(tensor.untyped_storage(), {}), _layout(tensor)
            values.append(known.get(layout) or known.setdefault(layout, _digest(tensor)))
        for tensor in exposed:
            _digests.pop(tensor.untyped_storage(), None)
        #: Only a tensor that leaves some of its storage free can move within it.
        self._movable = [at for at, one in enumerate(tensors) if not _fills_storage(one)]
        self._places = self._places_of(tensors)
        self._layouts = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        return values

    def _places_of(self, tensors: Sequence[Any]) -> list[int]:
        return [*map(id, map(_storage, tensors)), *[tensors[at].storage_offset() for at in self._movable]]

    def is_untouched(self, tensors: Sequence[Any]) -> bool:
        """Whether these lie where the watched ones did, and nothing can have written there."""
        return (
            self._seen == Watch._renewals
            and not self._exposed
            and all(map(_is_marked, tensors))
            and self._places_of(tensors) == self._places
            and self._layouts.check(*tensors)
        )

    def holds(self, tensors: Sequence[Any]) -> bool:
        """Whether those same tensors still have them. Some reads clear a mark too, so the values have the last word."""
        if self.is_untouched(tensors):
            return True
        is_same = self._renew(tensors) == self._values
        if self._exposed and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%d weights are shared outside PyTorch or may be written by a CUDA graph, so each call compares them; "
                "clone them, or use ferrule.build",
                self._exposed,
            )
        return is_same
