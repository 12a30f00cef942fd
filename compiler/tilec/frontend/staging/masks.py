"""Masks as subscripts. Reading takes the positions of the true elements, and writing is a select over all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.library import LIBRARY_FUNCTIONS
from tilec.ir.dtypes import BOOL
from tilec.ops.movement import slicing
from tilec.ops.operands import as_writable, describe, is_tensor
from tilec.ops.writes import check_precision


def _is_mask(item: Any) -> bool:
    return is_tensor(item) and item.rank > 0 and item.dtype is BOOL


def has_mask(key: Any) -> bool:
    return any(map(_is_mask, key if isinstance(key, tuple) else [key]))


def _with_axes(tensor: Any, key: Any) -> Iterator[tuple[Any, int]]:
    """Each item of the key, with the first axis that it applies to. `...` becomes slices."""
    items = key if isinstance(key, tuple) else (key,)
    counts = [item.rank if _is_mask(item) else int(item is not None and item is not ...) for item in items]
    if sum(counts) > tensor.rank or sum(item is ... for item in items) > 1:
        raise CompileError(f"too many subscripts for {describe(tensor)}")
    axis = 0
    for item, count in zip(items, counts, strict=True):
        for each in [slice(None)] * (tensor.rank - sum(counts)) if item is ... else [item]:
            yield each, axis
            axis += 1 if item is ... else count


def as_positions(tensor: Any, key: Any) -> tuple[Any, ...]:
    """The key, with a vector of positions for each axis of each mask."""
    positions = LIBRARY_FUNCTIONS["_mask_positions"]
    parts = (positions(tensor, item, axis) if _is_mask(item) else [item] for item, axis in _with_axes(tensor, key))
    return tuple(item for part in parts for item in part)


def set_item(target: Any, key: Any, source: Any, operation: Callable[[Any, Any], Any] | None) -> None:
    check_precision(as_writable(target, "the tensor"), source)
    items = [item for item, _ in _with_axes(target, key)]
    if sum(is_tensor(item) and item.rank > 0 for item in items) > 1:
        raise CompileError("a mask must be the only tensor among the subscripts of a write", "combine masks with &")
    place = next(k for k, item in enumerate(items) if _is_mask(item))
    mask, axis = items[place], sum(isinstance(item, slice) for item in items[:place])
    whole = (*items[:place], *[slice(None)] * mask.rank, *items[place + 1 :])
    new = LIBRARY_FUNCTIONS["_masked"](slicing.get_item(target, whole), mask, axis, source, operation)
    slicing.set_item(target, whole, new)
