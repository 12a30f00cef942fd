"""Notices when a weight changes, so that nothing made from it goes stale.

A tensor's version misses a write through `.data`. But PyTorch can mark a storage as copy-on-write, and takes the mark
off for whoever asks for its memory in order to write. With no other owner, that copies nothing.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from tilec_runtime.platform import system

_is_marked = torch._C._is_cow_tensor
_watches: weakref.WeakKeyDictionary[Any, weakref.WeakSet[Watch]] = weakref.WeakKeyDictionary()
_former_memory: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def can_be_watched(tensors: Sequence[Any]) -> list[bool]:
    """Not memory that NumPy or another process shares. That of a model's file is first moved into PyTorch's own."""
    storages = [tensor.untyped_storage() for tensor in tensors]
    foreign = [each for each in dict.fromkeys(storages) if not each.resizable() and each not in _former_memory]
    mappings = system.private_file_mappings() if foreign else []
    for storage in foreign:
        if any(storage.data_ptr() in mapping for mapping in mappings):
            _former_memory[storage] = former = storage.clone()
            storage._swap_data_ptr_(former)
    return [each.resizable() and not each.is_shared() and _mark(x) for each, x in zip(storages, tensors, strict=True)]


def _mark(tensor: Any) -> bool:
    """A mark that is put back would hide a write from the watches that have not looked yet."""
    if not _is_marked(tensor):
        for watch in _watches.pop(tensor.untyped_storage(), ()):
            watch.is_spoilt = True
        with contextlib.suppress(RuntimeError):
            torch._lazy_clone(tensor.detach())
    return bool(_is_marked(tensor))


class Watch:
    def __init__(self, tensors: Sequence[Any]) -> None:
        self.is_spoilt = not all([_mark(tensor) for tensor in tensors])  # noqa: C419
        self._addresses = list(map(torch.Tensor.const_data_ptr, tensors))
        self._storages = [tensor.untyped_storage() for tensor in tensors]  # so that no other gets their addresses
        for storage in self._storages:
            _watches.setdefault(storage, weakref.WeakSet()).add(self)

    def holds(self, tensors: Sequence[Any]) -> bool:
        is_same = list(map(torch.Tensor.const_data_ptr, tensors)) == self._addresses
        return is_same and not self.is_spoilt and all(map(_is_marked, tensors))
