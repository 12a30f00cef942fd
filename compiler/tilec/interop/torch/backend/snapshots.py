"""Keeps what is made from a frozen weight, until the tensor or its version changes, or its memory is freed.

Snapshots are found by way of the weight's storage, since `swap_tensors` refuses a tensor that has a weak reference.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary

import torch

from tilec.interop.torch.private import version_of


class Snapshot:
    """Of one weight at one version, or of several such together. What it has `made` must not refer to them."""

    def __init__(self, version: int | None = None) -> None:
        self.version = version
        self.made: dict[Hashable, Any] = {}
        self.together_with: WeakKeyDictionary[Snapshot, Snapshot] = WeakKeyDictionary()


# For each storage, by the offset and the `id` of a tensor in it.
_snapshots: WeakKeyDictionary[Any, dict[tuple[int, int], Snapshot]] = WeakKeyDictionary()


def stamp_of(inputs: Sequence[Any], are_frozen: Sequence[bool]) -> object:
    """While the joint snapshot of the frozen inputs is alive, an equal stamp means that it is still theirs.

    It also means that no other input has become a parameter. This is the quicker test.
    """
    weights = list(compress(inputs, are_frozen))
    try:
        return [*map(type, inputs), *map(id, weights), *map(version_of, weights), *map(torch.Tensor.data_ptr, weights)]
    except RuntimeError:  # A tensor made in inference mode has no version.
        return object()


def of(weights: Sequence[Any]) -> list[Snapshot]:
    found = []
    for weight in weights:
        storage, key = weight.untyped_storage(), (weight.storage_offset(), id(weight))
        snapshot = _snapshots.get(storage, {}).get(key)
        if snapshot is None or snapshot.version != version_of(weight):
            snapshot = _taken(weight, others={id(each) for each in weights})
        found.append(snapshot)
    return found


def _taken(weight: Any, others: set[int]) -> Snapshot:
    """Another tensor in the same place has been replaced by this one, unless it is in use beside it."""
    in_storage, offset = _snapshots.setdefault(weight.untyped_storage(), {}), weight.storage_offset()
    for key in [key for key in in_storage if key[0] == offset and key[1] not in others]:
        del in_storage[key]
    snapshot = in_storage[offset, id(weight)] = Snapshot(version_of(weight))
    return snapshot


def joint(parts: Sequence[Snapshot]) -> Snapshot:
    """It lasts as long as all of them do."""
    whole = parts[0]
    for part in parts[1:]:
        whole = whole.together_with.get(part) or whole.together_with.setdefault(part, Snapshot())
    return whole
