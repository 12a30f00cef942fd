"""The positions that a mask picks."""

from __future__ import annotations

from contextlib import ExitStack
from typing import NamedTuple

from tilec.frontend.numpy.numbers import is_same_value
from tilec.frontend.numpy.sizes import bounds
from tilec.frontend.numpy.staging import Place, staging
from tilec.ir.dtypes import INT64
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, index, product
from tilec.ir.memory import Window
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.emitting import at, counting, let, memory
from tilec.ops.primitives import converted, from_index, read, read_whole
from tilec.ops.reductions import reduce
from tilec.ops.tiles import write

_MASKS_KEPT = 16


class Picks(NamedTuple):
    """Each part is dead code unless something needs it."""

    mask: Value
    length: Index
    positions: list[Value]
    """A vector for each axis of the mask."""
    place: Place


def picks_of(mask: Value, shape: Shape) -> Picks:
    """Equal masks get one `Picks`, so that what they select is known to be equally long."""
    for earlier in staging().masks:
        if earlier.place.dominates and is_same_value(earlier.mask, mask):
            found: Picks = earlier
            return found
    most = product(bounds(shape))
    count = let(Symbol("count", 0, most), reduce(converted(mask, INT64), "add", tuple(range(mask.rank))))
    picks = Picks(mask, count, _compacted(mask, shape, count, most), staging().place)
    staging().state.set(staging(), "masks", (picks, *staging().masks[:_MASKS_KEPT]))
    return picks


def _compacted(mask: Value, shape: Shape, count: Index, most: Index) -> list[Value]:
    """Every position is written, and only those that count are kept, so that no branch is mispredicted."""
    found, total = memory("found", INT64, (index(len(shape)), most + ONE)), memory("total", INT64, ())
    found.may_stay_unwritten = True
    write(Window.at(total), from_index(ZERO))
    with ExitStack() as loops:
        element = [loops.enter_context(counting("element", length)) for length in shape]
        so_far = let(Symbol("so_far", 0, most), before := read_whole(total))
        for axis, position in enumerate(element):
            write(Window(found, (index(axis), so_far), (), ()), from_index(position))
        write(Window.at(total), ew.ADD.of([before, converted(at(mask, dict(enumerate(element))), INT64)], INT64))
    return [read(Window(found, (index(axis), ZERO), (1,), (1,)), (most,), (count,)) for axis in range(len(shape))]
