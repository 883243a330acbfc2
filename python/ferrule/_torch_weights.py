"""Notices when PyTorch changes a tensor that an engine holds a packed copy of.

A tensor's version does not count writes through `.data`. So its storage is marked as copy-on-write, with no other
owner: any write then clears the mark, and copies nothing.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

_is_marked = torch._C._is_cow_tensor
#: The digest of each tensor when it was marked.
_digests = WeakIdKeyDictionary()


def _digest(tensor: Any) -> bytes:
    values = tensor.detach().to("cpu", copy=True).contiguous()
    return hashlib.sha1(values.reshape(-1).view(torch.uint8).numpy(), usedforsecurity=False).digest()


def _mark(tensor: Any) -> bool:
    """It fails for memory that PyTorch did not allocate, such as a mapped file."""
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return bool(_is_marked(tensor))


def _stamp(tensor: Any) -> tuple[int, int]:
    return 0 if tensor.is_inference() else tensor._version, tensor.data_ptr()


class Watch:
    """The values that some tensors had when it was made."""

    #: How often any Watch has renewed marks, which hides a write from the others.
    _renewals = 0

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._values = self._renew(tensors)

    def _renew(self, tensors: Sequence[Any]) -> list[bytes]:
        stale = [tensor for tensor in tensors if tensor not in _digests or not _is_marked(tensor)]
        for tensor in stale:
            _digests[tensor] = _digest(tensor)
        Watch._renewals += any([_mark(tensor) for tensor in stale])
        self._seen = Watch._renewals
        self._stamps = {index: _stamp(tensor) for index, tensor in enumerate(tensors) if not _is_marked(tensor)}
        return [_digests[tensor] for tensor in tensors]

    def holds(self, tensors: Sequence[Any]) -> bool:
        """Whether those same tensors still have them. Some reads clear a mark too, so the values have the last word."""
        is_untouched = (
            self._seen == Watch._renewals
            and sum(map(_is_marked, tensors)) + len(self._stamps) == len(tensors)
            and all(_stamp(tensors[index]) == stamp for index, stamp in self._stamps.items())
        )
        return is_untouched or self._renew(tensors) == self._values
