"""Reshapes of dense memory cost nothing: the divisions in their positions cancel in the address."""

from __future__ import annotations

from collections.abc import Collection

from tilec.ir import tile
from tilec.ir.attributes import ArrangeAttrs
from tilec.ir.memory import Window
from tilec.ir.tile import Value
from tilec.ops.movement.layout import MERGE, SPLIT
from tilec.ops.primitives import REARRANGE, repeats_elements


def is_reshape(value: Value) -> bool:
    if value.op is not REARRANGE:
        return value.op in (MERGE, SPLIT)
    kept = [axis for axis in value.attrs(ArrangeAttrs).axes if axis is not None]
    return kept == sorted(kept) and value.operands[0].rank > 0 and not repeats_elements(value)


def reads_dense(value: Value) -> bool:
    """Whether it reads whole rows of dense memory, one after the other."""
    window = tile.window_read(value)
    if window is None or window.buffer.given_strides is not None or not value.rank:
        return False
    axes = tuple(range(window.buffer.rank - value.rank, window.buffer.rank))
    whole = value.shape[1:] == window.buffer.shape[axes[0] + 1 :]
    return whole and window.axes == axes and set(window.steps) == {1}


def reshaped_source(write: tile.Write, stored: Collection[Value] = ()) -> Value | None:
    """What a write fills a whole result with, if it has to merge that value's axes to do so."""
    buffer, value, merges = write.window.buffer, write.value, False
    fills = write.window == Window.at(buffer) and write.extents == value.shape == buffer.shape
    if buffer.role != "result" or not fills:
        return None
    while is_reshape(value) and value not in stored:
        value, merges = value.operands[0], merges or value.op is MERGE
    return value if merges and value.valid == value.shape else None
