"""Notices when PyTorch changes a tensor that an engine holds a packed copy of.

A tensor's version does not count writes through `.data`. So its storage is marked as copy-on-write, with no other
owner: any write then clears the mark, and copies nothing. Memory that another library can write to as well is
compared on every call.
"""

import gc
import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

_log = logging.getLogger("ferrule")
_is_marked = torch._C._is_cow_tensor
#: The digest of each tensor that is not exposed, when it was marked.
_digests = WeakIdKeyDictionary()


def _digest(tensor: Any) -> bytes:
    values = tensor.detach().to("cpu", copy=True).contiguous()
    return hashlib.sha1(values.reshape(-1).view(torch.uint8).numpy(), usedforsecurity=False).digest()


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
        stale = [tensor for tensor in tensors if tensor not in _digests or not _is_marked(tensor)]
        Watch._renewals += any([_mark(tensor) for tensor in stale])
        self._seen = Watch._renewals
        lent = _lent_storages(tensors)
        self._exposed = sum(_is_exposed(tensor, lent) for tensor in tensors)
        for tensor in stale + [one for one in tensors if _is_exposed(one, lent)]:
            _digests.pop(tensor, None)
        values = [_digests.get(tensor) or _digest(tensor) for tensor in tensors]
        _digests.update([(tensor, value) for tensor, value in zip(tensors, values) if not _is_exposed(tensor, lent)])
        return values

    def holds(self, tensors: Sequence[Any]) -> bool:
        """Whether those same tensors still have them. Some reads clear a mark too, so the values have the last word."""
        if not self._exposed and self._seen == Watch._renewals and all(map(_is_marked, tensors)):
            return True
        is_same = self._renew(tensors) == self._values
        if self._exposed and not self._has_warned:
            self._has_warned = True
            _log.warning("%d weights are shared outside PyTorch, so each call compares them; clone them", self._exposed)
        return is_same
