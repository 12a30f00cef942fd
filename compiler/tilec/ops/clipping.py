"""A write is clipped to its destination. That is meant for the last tile of a grid; elsewhere it earns a warning."""

from __future__ import annotations

from collections.abc import Iterator

from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.index import ZERO, Index, at_most, minimum
from tilec.ir.memory import Window
from tilec.ir.tile import Loss, Value
from tilec.ops.wrapping import exact


def past_the_end(window: Window, value: Value) -> Iterator[Loss]:
    for axis, size, extent in zip(window.axes, value.shape, value.valid, strict=True):
        start, room = exact(window.offsets[axis]), window.buffer.shape[axis]
        problem = f"this write starts at {{}} on axis {axis}, which has {{}} elements, so"
        yield from _loss(start - room + 1, value, f"{problem} it is dropped", start, room)
        if not _is_on_a_grid(start, size):
            overhang = minimum(start + extent - room, room - start)
            yield from _loss(overhang, value, f"{problem} only part of its {{}} fit", start, room, extent)


def beside_the_slice(value: Value, axis: int, length: Index, room: Index) -> Iterator[Loss]:
    """For a slice with a stop: `length` as it is written, and `room` within the tensor."""
    size, extent = value.shape[axis], value.valid[axis]
    problem = f"axis {axis} of the value has {{}} elements, but the slice has {{}}"
    # `y[i : min(i + 16, n)] = tile` cuts the last tile on purpose.
    if length.at_launch or not _follows_a_loop(length):
        yield from _loss(extent - length, value, f"{problem}; the rest are dropped", extent, length)
    advice = "the rest of the slice is not written. Only an axis whose size is the constant 1 is repeated"
    yield from _loss(room - size, value, f"{problem}; {advice}", size, room)


def _follows_a_loop(position: Index) -> bool:
    return any(variable.symbols & position.symbols for variable, *_ in current().loop_ends.values())


def _is_on_a_grid(start: Index, size: Index) -> bool:
    return _follows_a_loop(start) or start == 0 or (start.constant is not None and start % size == 0)


def _loss(excess: Index, value: Value, template: str, *values: Index) -> Iterator[Loss]:
    if not at_most(excess, ZERO):
        yield Loss((excess, *value.valid), template, values, current().span)


def foreseeable(block: tile.Block) -> Iterator[Loss]:
    """Those that the sizes of a call decide. Only the interpreter sees the others."""
    for statement in block:
        if isinstance(statement, tile.Write):
            for loss in statement.losses:
                tests = tuple(test for test in loss.tests if not at_most(1, test))
                if all(index.at_launch for index in tests + loss.values):
                    yield Loss(tests, loss.template, loss.values, loss.span)
        elif isinstance(statement, tile.Loop | tile.Forever):
            runs = (statement.stop - statement.start,) if isinstance(statement, tile.Loop) else ()
            for loss in foreseeable(statement.body) if all(test.at_launch for test in runs) else ():
                yield Loss(loss.tests + runs, loss.template, loss.values, loss.span)
        if isinstance(statement, tile.If) and any(isinstance(inner, tile.Jump) for inner in tile.walk((statement,))):
            return
