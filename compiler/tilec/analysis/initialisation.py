"""Finds the elements of a tensor that may be read, or returned, before they are written.

It is a definite-assignment analysis over boxes. A write adds a box to what is certainly written; a loop adds the box
that its iterations fill between them; a branch adds what both of its sides do.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tilec.ir import tile
from tilec.ir.index import ZERO, Index, Symbol, at_most, index, maximum, minimum, spliced
from tilec.ir.memory import Buffer, Window

_BOXES_KEPT = 8  # Forgetting one only zeroes more.
_LONGEST_BOUND = 40


@dataclass(frozen=True)
class Interval:
    """The positions from `start` up to `stop` that are among the first `width` of every `step`."""

    start: Index
    stop: Index
    step: int = 1
    width: int = 1

    @property
    def symbols(self) -> frozenset[Symbol]:
        return self.start.symbols | self.stop.symbols

    def at(self, variable: Symbol, value: Index) -> Interval:
        values = {variable: value}
        return replace(self, start=self.start.substitute(values), stop=self.stop.substitute(values))


Box = tuple[Interval, ...]
_Written = dict[Buffer, list[Box]]


def whole(buffer: Buffer) -> Box:
    return tuple(Interval(ZERO, size) for size in buffer.shape)


def unwritten(function: tile.Function) -> dict[Buffer, list[Box]]:
    """For each tensor that starts at zero, boxes known at launch that cover what may be read before it is written."""
    analysis = _Analysis()
    written = analysis.block(function.body, {}, checks=True)
    for buffer in function.signature.result_buffers:
        analysis.read(buffer, whole(buffer), written)
    return analysis.exposed


class _Analysis:
    def __init__(self) -> None:
        self.exposed: dict[Buffer, list[Box]] = {}
        self._each_iteration: dict[tile.Loop, _Written] = {}

    def read(self, buffer: Buffer, box: Box, written: _Written) -> None:
        if not buffer.starts_at_zero or self.exposed.get(buffer) == [whole(buffer)]:
            return
        if box in (known := written.get(buffer, [])):
            return
        # An empty access may start past the end.
        stops = (minimum(axis.stop - axis.step + 1, size) for axis, size in zip(box, buffer.shape, strict=True))
        if missing := _without(tuple(map(Interval, (axis.start for axis in box), stops)), known):
            boxes = list(dict.fromkeys([*self.exposed.get(buffer, []), *missing]))
            is_known = all(symbol.at_launch for each in missing for axis in each for symbol in axis.symbols)
            self.exposed[buffer] = boxes if is_known and len(boxes) <= _BOXES_KEPT // 2 else [whole(buffer)]

    def block(self, block: tile.Block, before: _Written, *, checks: bool) -> _Written:
        """The boxes that are written however the block is left. It looks at reads only if it `checks`."""
        written, at_jump = dict(before), None
        for statement in block:
            buffer, box, overwrites = _access(statement)
            if buffer and buffer.starts_at_zero and overwrites:
                written[buffer] = _with(written.get(buffer, []), box)
            elif buffer and checks:
                self.read(buffer, box, written)
            if isinstance(statement, tile.Alloc):
                written.pop(statement.buffer, None)
            elif isinstance(statement, tile.Loop):
                written = self._loop(statement, written, checks)
            elif isinstance(statement, tile.Forever):
                written = _outside(statement, self.block(statement.body, written, checks=checks), written)
            elif isinstance(statement, tile.If):
                then, otherwise = (self.block(side, written, checks=checks) for side in tile.blocks_of(statement))
                written = _outside(statement, _common(then, otherwise), written)
            if at_jump is None and tile.jumps_out_of((statement,)):
                at_jump = dict(written)
        return written if at_jump is None else at_jump

    def _loop(self, loop: tile.Loop, before: _Written, checks: bool) -> _Written:
        if loop not in self._each_iteration:
            self._each_iteration[loop] = _outside(loop, self.block(loop.body, {}, checks=False), {})

        def until(stop: Index) -> _Written:
            written = dict(before)
            for buffer, boxes in self._each_iteration[loop].items():
                filled = filter(None, (_swept(box, buffer, loop, stop) for box in boxes))
                written[buffer] = reduce(_with, filled, written.get(buffer, []))
            return written

        if checks:
            self.block(loop.body, until(index(loop.variable)), checks=True)
        return before if "break" in tile.jumps_out_of(loop.body) else until(loop.stop)


def _access(statement: tile.Statement) -> tuple[Buffer | None, Box, bool]:
    """The memory that a statement itself touches, and whether it only overwrites that."""
    if isinstance(statement, tile.Scatter) and statement.combine:
        return statement.buffer, whole(statement.buffer), False
    if isinstance(statement, tile.Write):
        return statement.window.buffer, _box(statement.window, statement.extents), not statement.combine
    if isinstance(statement, tile.Value) and (window := tile.window_read(statement)):
        return window.buffer, _box(window, statement.valid), False
    return None, (), False


def _box(window: Window, extents: Sequence[Index]) -> Box:
    box = [Interval(offset, offset + 1) for offset in window.offsets]
    for axis, step, extent in zip(window.axes, window.steps, extents, strict=True):
        start = window.offsets[axis]
        box[axis] = Interval(start, start + extent * step, step) if step > 0 else whole(window.buffer)[axis]
    return tuple(box)


def _outside(statement: tile.Statement, inside: _Written, before: _Written) -> _Written:
    """What still holds once the symbols and tensors that are made in a statement's blocks are out of scope."""
    made = {tile.defined_by(each) for block in tile.blocks_of(statement) for each in tile.walk(block)}
    written = dict(before)
    for buffer, boxes in inside.items():
        if buffer not in made and boxes is not before.get(buffer):
            kept = (box for box in boxes if all(made.isdisjoint(axis.symbols) for axis in box))
            written[buffer] = reduce(_with, kept, before.get(buffer, []))
    return written


def _common(a: _Written, b: _Written) -> _Written:
    def in_both(ours: list[Box], theirs: list[Box]) -> list[Box]:
        pairs = ((ours, theirs), (theirs, ours))
        return ours if ours is theirs else [box for one, other in pairs for box in one if not _without(box, other)]

    return {buffer: in_both(boxes, b[buffer]) for buffer, boxes in a.items() if buffer in b}


def _swept(box: Box, buffer: Buffer, loop: tile.Loop, stop: Index) -> Box | None:
    """What the iterations before `stop` write between them, if each writes `box` and they leave no gaps."""
    variable = loop.variable
    moving = [k for k, axis in enumerate(box) if variable in axis.symbols]
    if not moving:
        return box if at_most(loop.start + 1, stop) else None
    (k, *others), here = moving, box[moving[0]]
    if others or here.step != 1:
        return None
    places = loop.start, index(variable) + loop.step, loop.stop, stop
    first, following, end, reached = (here.at(variable, place) for place in places)
    if (slope := here.start.slope(variable)) is not None and at_most(0, slope):
        limit = minimum(buffer.shape[k], end.start)
        if at_most(minimum(limit, following.start), here.stop):
            return spliced(box, k, Interval(first.start, minimum(limit, reached.start)))
    if (slope := here.stop.slope(variable)) is not None and at_most(slope, 0):
        limit = maximum(0, end.stop)
        if at_most(here.start, maximum(limit, following.stop)):
            return spliced(box, k, Interval(maximum(limit, reached.stop), first.stop))
    return None


def _with(boxes: list[Box], new: Box) -> list[Box]:
    """The union of the boxes and a new one, in as few boxes as can be proven."""
    for place, old in enumerate(boxes):
        differing = [k for k in range(len(new)) if old[k] != new[k]]
        if not differing:
            return boxes
        if len(differing) == 1 and (joined := _joined(old[k := differing[0]], new[k]) or _joined(new[k], old[k])):
            return _with(boxes[:place] + boxes[place + 1 :], spliced(new, k, joined))
    return [*boxes, new] if len(boxes) < _BOXES_KEPT else [*boxes[:-1], new]


def _joined(a: Interval, b: Interval) -> Interval | None:
    """The union of two intervals if `b` goes on where `a` ends, or fills the next positions of its steps."""
    if a.step == b.step == 1 and at_most(a.start, b.start) and at_most(b.start, a.stop):
        stop = maximum(a.stop, b.stop)
        return Interval(a.start, stop) if stop.size <= _LONGEST_BOUND else None
    if a.step == b.step > 1 and b.start == a.start + a.width and a.width + b.width <= a.step:
        stop = minimum(a.stop, b.stop)
        width = a.width + b.width
        return Interval(a.start, stop) if width == a.step else Interval(a.start, stop, a.step, width)
    return None


def _without(box: Box, written: list[Box]) -> list[Box]:
    """Dense boxes that hold what lies in `box` and in none of `written`."""
    if box in written:
        return []
    pieces = [tuple(Interval(axis.start, axis.stop - axis.step + 1) for axis in box)]
    pieces = [piece for piece in pieces if not any(at_most(axis.stop, axis.start) for axis in piece)]
    for other in written:
        if all(axis.step == 1 for axis in other):
            smaller = [part for piece in pieces for part in _difference(piece, other)]
            is_short = all(max(axis.start.size, axis.stop.size) <= _LONGEST_BOUND for part in smaller for axis in part)
            pieces = smaller if is_short and len(smaller) <= _BOXES_KEPT else pieces
    return pieces


def _difference(box: Box, other: Box) -> Iterator[Box]:
    """Cuts off, axis by axis, what lies before `other` and what lies behind it."""
    for k, theirs in enumerate(other):
        ours = box[k]
        if not (at_most(theirs.start, ours.start) or at_most(ours.stop, ours.start)):
            yield spliced(box, k, Interval(ours.start, minimum(ours.stop, theirs.start)))
        if not (at_most(ours.stop, theirs.stop) or at_most(ours.stop, ours.start)):
            yield spliced(box, k, Interval(maximum(ours.start, theirs.stop), ours.stop))
        inside = Interval(maximum(ours.start, theirs.start), minimum(ours.stop, theirs.stop))
        if at_most(inside.stop, inside.start):
            return
        box = spliced(box, k, inside)
