"""Where each lane has a row of its own, neighbouring elements of the rows are moved together, by shuffles.

    for i with lanes:                           for i with lanes:
        y[i] = x[i, 0] * x[i, 1]        ->          columns[0:2] = x[i, 0:2]
                                                    y[i] = columns[0] * columns[1]

Each of the columns is then a vector. A long walk along the rows is first cut into stretches.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilec.analysis.bounds import is_in_bounds
from tilec.analysis.dependence import jumps_out_of
from tilec.analysis.variation import Variation
from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.index import ONE, Index, Shape, Symbol, at_most, ceiling, index, maximum
from tilec.ir.loop_walks import Relocation, Rewriter, blocks_of, expressions_of, map_blocks, nodes, symbols_defined, walk
from tilec.ir.loops import Block, For, Load, Statement, Store, Turn
from tilec.ir.memory import Buffer
from tilec.lower.axes import strip_mine

STRETCH = 16  # a cache line of fp32
_MOST_COLUMNS = 64
_WIDEST_GAP = 4
_WIDEST_SHUFFLE = 4  # up to this stride, whole vectors are loaded and picked apart


@dataclass(frozen=True)
class _Touch:
    """An access, the inner loops that move it along the row, and the position at which it is lowest."""

    buffer: Buffer
    position: Shape
    along: tuple[For, ...]
    lowest: Shape
    length: Index
    reads: bool
    writes: bool

    @property
    def first(self) -> Index:
        return self.buffer.address(self.lowest)

    @property
    def offset(self) -> int:
        return self.first.terms.get((), 0)

    def covers(self, most_trips: int) -> set[int]:
        address = self.buffer.address(self.position)
        steps = [abs((address.slope(loop.variable) or ONE).constant or 0) for loop in self.along]
        ranges = [range(loop.trips.constant or min(most_trips, ceiling(loop.trips) or 0)) for loop in self.along]
        return {self.offset + sum(map(int.__mul__, steps, point)) for point in itertools.product(*ranges)}


def turned(loop: For) -> For:
    return replace(loop, body=_Turning(loop).block(loop.body, loop.span))


class _Turning:
    def __init__(self, loop: For) -> None:
        self._variation = Variation(loop.variable, loop.body)
        self._written = {statement.buffer for statement in walk(loop.body) if isinstance(statement, Store)}

    def block(self, block: Block, span: Span) -> Block:
        touches: dict[Buffer, list[_Touch | None]] = defaultdict(list)
        inner, is_whole = set(symbols_defined(block)), not jumps_out_of(block)
        for buffer, touch in self._touches(block, (), inner, [False]) if is_whole else ():
            touches[buffer].append(touch)
        before: list[Statement] = []
        after: list[Statement] = []
        moves = {}
        for buffer, found in touches.items():
            places: dict[Shape, tuple[Buffer, Shape]] = {}
            for group in self._groups(found):
                first, count = group[0], _count(group)
                columns = Buffer(f"{buffer.name}_columns", buffer.dtype.lane, (index(ceiling(count) or 0),))
                self._variation.private.add(columns)
                turn = Turn(columns, buffer, first.lowest, count, False, span)
                before += [loops.Alloc(columns, span), *[turn] * any(touch.reads for touch in group)]
                after += [replace(turn, stores=True)] * any(touch.writes for touch in group)
                places |= {t.position: (columns, (buffer.address(t.position) - first.first,)) for t in group}
            if places:
                moves[buffer] = _relocation(buffer, places)
        block = Rewriter(moves=moves).block(block) if moves else block
        return (*before, *map(self._deeper, block), *after)

    def _deeper(self, statement: Statement) -> Statement:
        if isinstance(statement, For) and statement.step == ONE and self._walks_along_rows(statement):
            blocks, stretch = strip_mine(statement, STRETCH)
            body = self.block((stretch,), statement.span)
            if len(body) > 1:
                return replace(blocks, body=body)
        return map_blocks(statement, lambda inner: self.block(inner, statement.span))

    def _is_outside(self, buffer: Buffer) -> bool:
        return buffer not in self._variation.private

    def _is_strided(self, buffer: Buffer, position: Shape) -> bool:
        return self._is_outside(buffer) and self._variation.stride(buffer, position) not in (None, 0, 1)

    def _walks_along_rows(self, loop: For) -> bool:
        places = [node for s in loop.body for node in (s, *nodes(expressions_of(s))) if isinstance(node, Load | Store)]
        strided = (place for place in places if place.position and self._is_strided(place.buffer, place.position))
        is_long = not jumps_out_of(loop.body) and not at_most(loop.trips, STRETCH)
        return is_long and any(p.buffer.address(p.position).slope(loop.variable) in (1, -1) for p in strided)

    def _touches(
        self, block: Block, around: tuple[For, ...] | None, inner: set[Symbol], checked: list[bool]
    ) -> Iterator[tuple[Buffer, _Touch | None]]:
        """None for an access that cannot be moved. `around` is None where a statement may not run."""
        for statement in block:
            for node in (*nodes(expressions_of(statement)), statement):
                if isinstance(node, Load | Store) and node.position and self._is_outside(node.buffer):
                    is_safe = around is not None and self._is_strided(node.buffer, node.position) and not getattr(node, "witness", None)
                    is_safe = is_safe and (not checked[0] or is_in_bounds(node.buffer, node.position))
                    yield node.buffer, _touch(node, around or (), inner) if is_safe else None
            checked[0] |= isinstance(statement, loops.Check)
            for body in blocks_of(statement):
                is_sure = around is not None and isinstance(statement, For) and _always_runs(statement, inner)
                within = (*around, statement) if around is not None and isinstance(statement, For) and is_sure else None
                yield from self._touches(body, within, inner, checked)

    def _groups(self, found: list[_Touch | None]) -> list[list[_Touch]]:
        """Touches of neighbouring elements, the lowest first. What is written must be one group, without gaps."""
        touches = sorted(filter(None, found), key=lambda touch: touch.offset)
        rows: dict[Index, list[list[_Touch]]] = defaultdict(list)
        for touch in touches:
            groups = rows[touch.first - touch.offset]
            if groups and self._joins(groups[-1], touch):
                groups[-1].append(touch)
            else:
                groups.append([touch])
        groups = [group for row in rows.values() for group in row]
        useful = [group for group in groups if 1 < (ceiling(_count(group)) or 0) <= _MOST_COLUMNS]
        if not useful or touches[0].buffer not in self._written:
            return useful
        return useful if len(groups) == 1 and len(touches) == len(found) and self._may_store(touches) else []

    def _joins(self, group: list[_Touch], touch: _Touch) -> bool:
        distance, stride = touch.offset - group[0].offset, self._variation.stride(touch.buffer, touch.position)
        is_next_lanes = stride is not None and 0 < (stride.constant or 0) <= min(distance, _WIDEST_SHUFFLE)
        return not is_next_lanes and distance <= (ceiling(_count(group)) or 0) + _WIDEST_GAP

    def _may_store(self, group: list[_Touch]) -> bool:
        """Every column is stored, so each must be one that this iteration, and no other, has for itself."""
        buffer, variable = group[0].buffer, self._variation.variable
        stride, most = self._variation.stride(buffer, group[0].position), ceiling(_count(group)) or 0
        has_own_row = any(
            len({t.position[k] for t in group}) == 1 and group[0].lowest[k] == at and at.slope(variable) in (1, -1)
            for k, at in enumerate(group[0].position)
        )
        rounds = buffer.dtype.held is not buffer.dtype and any(touch.reads for touch in group)
        varying_lengths = {loop.trips for touch in group for loop in touch.along if loop.trips.constant is None}
        if rounds or len(varying_lengths) > 1 or not (has_own_row or (stride and abs(stride.constant or 0) >= most)):
            return False
        coverings = (set().union(*(touch.covers(trips) for touch in group)) for trips in (1, _MOST_COLUMNS))
        return all(len(covered) == max(covered) - min(covered) + 1 for covered in coverings)


def _always_runs(loop: For, inner: set[Symbol]) -> bool:
    is_rectangular = (loop.start.symbols | loop.stop.symbols).isdisjoint(inner) and loop.step == ONE
    return is_rectangular and at_most(loop.start + 1, loop.stop) and not jumps_out_of(loop.body)


def _touch(node: Load | Store, around: tuple[For, ...], inner: set[Symbol]) -> _Touch | None:
    address, lowest, length = node.buffer.address(node.position), {}, ONE
    along = tuple(loop for loop in around if any(loop.variable in at.symbols for at in node.position))
    for loop in along:
        step = (address.slope(loop.variable) or Index({})).constant
        if not step:
            return None
        lowest[loop.variable] = loop.start if step > 0 else loop.stop - 1
        length += (loop.stop - loop.start - 1) * abs(step)
    position = tuple(at.substitute(lowest) for at in node.position)
    if any(at.symbols & inner for at in position) or not at_most(length, _MOST_COLUMNS):
        return None
    writes = isinstance(node, Store)
    return _Touch(node.buffer, node.position, along, position, length, not writes or bool(getattr(node, "combine", None)), writes)


def _count(group: list[_Touch]) -> Index:
    return maximum(*(touch.length + touch.offset - group[0].offset for touch in group))


def _relocation(buffer: Buffer, places: dict[Shape, tuple[Buffer, Shape]]) -> Relocation:
    return lambda position: places.get(position, (buffer, position))
