"""Where each lane has its own row, loads and stores adjacent elements of the rows together, and transposes them.

    for i, vectorised:                          for i, vectorised:
        y[i] = x[i, 0] * x[i, 1]        ->          columns[0:2] = x[i, 0:2]
                                                    y[i] = columns[0] * columns[1]

Each of the columns is then a vector. A long loop along the rows is first strip-mined.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilec.analysis.bounds import is_in_bounds
from tilec.analysis.dependence import buffers_changed, jumps_out_of
from tilec.analysis.divergence import Divergence
from tilec.analysis.estimates import typical
from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, at_most, constant_bound, index, maximum
from tilec.ir.loop_traversal import Relocation, Rewriter, blocks_of, map_blocks, places_of, symbols_defined
from tilec.ir.loops import Block, For, Load, Statement, Store, Transpose
from tilec.ir.memory import Buffer
from tilec.lower.axes import strip_mine
from tilec_runtime.targets import CACHE_LINE

STRIP_LENGTH = 32  # two cache lines of fp32
_MOST_COLUMNS = 64
_WIDEST_GAP = 4
_WIDEST_SHUFFLE = 4  # up to this stride, whole vectors are loaded and picked apart


@dataclass(frozen=True)
class _RowAccess:
    """An access, the inner loops that move it along the row, and the position at which it is lowest.

    It spans `exact_length` elements, which are `length` at most.
    """

    buffer: Buffer
    position: Shape
    along: tuple[For, ...]
    lowest: Shape
    length: int
    exact_length: Index
    reads: bool
    writes: bool

    @property
    def first(self) -> Index:
        return self.buffer.address(self.lowest)

    @property
    def offset(self) -> int:
        return self.first.terms.get((), 0)

    def covered(self, open_trips: int) -> set[int]:
        """The offsets that are accessed, if the loop whose length is not a constant takes `open_trips` trips."""
        address = self.buffer.address(self.position)
        ranges = ([abs(_step(address, s)) * k for k in range(s.trips.constant or open_trips)] for s in self.along)
        return {self.offset + sum(point) for point in itertools.product(*ranges)}


def with_transposes(loop: For) -> For:
    return replace(loop, body=_Transposer(loop).block(loop.body, loop.span))


class _Transposer:
    def __init__(self, loop: For) -> None:
        self._divergence = Divergence(loop.variable, loop.body)
        self._written = buffers_changed(loop)

    def block(self, block: Block, span: Span) -> Block:
        accesses: dict[Buffer, list[_RowAccess | None]] = defaultdict(list)
        inner, is_whole = set(symbols_defined(block)), not jumps_out_of(block)
        for buffer, access in self._accesses(block, (), inner, [False]) if is_whole else ():
            accesses[buffer].append(access)
        before: list[Statement] = []
        after: list[Statement] = []
        moves = {}
        for buffer, found in accesses.items():
            places: dict[Shape, tuple[Buffer, Shape]] = {}
            for group in self._groups(found):
                first, count = group[0], _count(group)
                columns = Buffer(f"{buffer.name}_columns", buffer.dtype.lane, (index(count),))
                self._divergence.private.add(columns)
                transpose = Transpose(columns, buffer, first.lowest, _span(group), False, span)
                before += [loops.Alloc(columns, span), *[transpose] * any(access.reads for access in group)]
                after += [replace(transpose, stores=True)] * any(access.writes for access in group)
                places |= {t.position: (columns, (buffer.address(t.position) - first.first,)) for t in group}
            if places:
                moves[buffer] = _relocation(buffer, places)
        block = Rewriter(moves=moves).block(block) if moves else block
        return (*before, *(new for statement in block for new in self._deeper(statement)), *after)

    def _deeper(self, statement: Statement) -> Block:
        if isinstance(statement, For) and statement.step == ONE and self._moves_along_rows(statement):
            # The CPU transposes the next strip while a recurrence waits, if it can see that far.
            is_recurrence = any(not buffer.rank for buffer in buffers_changed(statement))
            strips, within = strip_mine(statement, STRIP_LENGTH // 2 if is_recurrence else STRIP_LENGTH)
            if len(body := self.block((within,), statement.span)) > 1:
                return (replace(strips, body=(*_prefetches(body, strips), *body)),)
        return (map_blocks(statement, lambda inner: self.block(inner, statement.span)),)

    def _is_outside(self, buffer: Buffer) -> bool:
        return buffer not in self._divergence.private

    def _is_strided(self, buffer: Buffer, position: Shape) -> bool:
        return self._is_outside(buffer) and self._divergence.stride(buffer, position) not in (None, 0, 1)

    def _moves_along_rows(self, loop: For) -> bool:
        places = [place for statement in loop.body for place in places_of(statement)]
        strided = (place for place in places if place.position and self._is_strided(place.buffer, place.position))
        is_long = not jumps_out_of(loop.body) and not _is_a_strip(loop)
        return is_long and any(p.buffer.address(p.position).slope(loop.variable) in (1, -1) for p in strided)

    def _accesses(
        self, block: Block, around: tuple[For, ...] | None, inner: set[Symbol], checked: list[bool]
    ) -> Iterator[tuple[Buffer, _RowAccess | None]]:
        """Each access, or None for one that cannot be transposed. `around` is None where a statement may not run."""
        for statement in block:
            if isinstance(statement, loops.Store) and statement.arg_index:  # One position addresses both.
                yield from ((buffer, None) for buffer in (statement.buffer, statement.arg_index.buffer))
            for node in places_of(statement):
                if node.position and self._is_outside(node.buffer):
                    is_safe = around is not None and self._is_strided(node.buffer, node.position)
                    is_safe = is_safe and (not checked[0] or is_in_bounds(node.buffer, node.position))
                    yield node.buffer, _row_access(node, around or (), inner) if is_safe else None
            checked[0] |= isinstance(statement, loops.Check)
            for body in blocks_of(statement):
                is_sure = around is not None and isinstance(statement, For) and _always_runs(statement, inner)
                within = (*around, statement) if around is not None and isinstance(statement, For) and is_sure else None
                yield from self._accesses(body, within, inner, checked)

    def _groups(self, found: list[_RowAccess | None]) -> list[list[_RowAccess]]:
        """Groups the accesses to adjacent elements, lowest first. What is written must be one group, without gaps."""
        accesses = sorted(filter(None, found), key=lambda access: access.offset)
        rows: dict[Index, list[list[_RowAccess]]] = defaultdict(list)
        for access in accesses:
            groups = rows[access.first - access.offset]
            if groups and self._joins(groups[-1], access):
                groups[-1].append(access)
            else:
                groups.append([access])
        groups = [group for row in rows.values() for group in row]
        useful = [group for group in groups if 1 < _count(group) <= _MOST_COLUMNS]
        if not useful or accesses[0].buffer not in self._written:
            return useful
        return useful if len(groups) == 1 and len(accesses) == len(found) and self._may_store(accesses) else []

    def _joins(self, group: list[_RowAccess], access: _RowAccess) -> bool:
        distance, stride = access.offset - group[0].offset, self._divergence.stride(access.buffer, access.position)
        is_next_lanes = stride is not None and 0 < (stride.constant or 0) <= min(distance, _WIDEST_SHUFFLE)
        return not is_next_lanes and distance <= _count(group) + _WIDEST_GAP

    def _may_store(self, group: list[_RowAccess]) -> bool:
        """Whether all columns may be stored back: each must belong to this iteration and no other."""
        buffer, variable = group[0].buffer, self._divergence.variable
        stride, most = self._divergence.stride(buffer, group[0].position), _count(group)
        has_own_row = any(
            len({t.position[k] for t in group}) == 1 and group[0].lowest[k] == at and at.slope(variable) in (1, -1)
            for k, at in enumerate(group[0].position)
        )
        # The columns are as wide as lanes, so they would keep what memory rounds off, or wraps in a reduction.
        is_read, is_updated = any(t.reads for t in group), any(t.reads and t.writes for t in group)
        keeps_too_much = is_read if buffer.dtype.is_half else is_updated and buffer.dtype.lane is not buffer.dtype
        is_far = stride is not None and (abs(stride.constant or 0) >= most or at_most(_span(group), stride))
        is_apart = has_own_row or is_far
        return is_apart and not keeps_too_much and _leaves_no_gaps(group)


def _prefetches(body: Block, strips: For) -> Iterator[loops.Prefetch]:
    """Prefetches for later strips. The hardware follows too few rows at once to do that."""
    for (buffer, position), transpose in {(s.buffer, s.position): s for s in body if isinstance(s, Transpose)}.items():
        line = CACHE_LINE // buffer.dtype.size
        moves_on = strips.variable in buffer.address(position).symbols
        for within in range(0, typical(strips.step), line) if moves_on else ():
            ahead = {strips.variable: index(strips.variable) + max(2 * line, STRIP_LENGTH) + within}
            later = tuple(at.substitute(ahead) for at in position)
            yield loops.Prefetch(buffer, later, transpose.stores, transpose.span)


def _leaves_no_gaps(group: list[_RowAccess]) -> bool:
    open_lengths = {loop.trips for access in group for loop in access.along if loop.trips.constant is None}
    spans = ({offset for access in group for offset in access.covered(trips)} for trips in range(1, STRIP_LENGTH + 1))
    checked = itertools.islice(spans, STRIP_LENGTH if open_lengths else 1)
    return len(open_lengths) <= 1 and all(len(span) == max(span) - min(span) + 1 for span in checked)


def _is_a_strip(loop: For) -> bool:
    return at_most(loop.trips, STRIP_LENGTH) and at_most(loop.start + 1, loop.stop)


def _always_runs(loop: For, inner: set[Symbol]) -> bool:
    is_rectangular = inner.isdisjoint(loop.start.symbols | loop.stop.symbols) and loop.step == ONE
    is_bounded = (loop.trips.constant or 0) > 0 or (_is_a_strip(loop) and constant_bound(loop.trips) is not None)
    return is_rectangular and is_bounded and not jumps_out_of(loop.body)


def _step(address: Index, loop: For) -> int:
    """The address's change per iteration of the loop, or 0 if that is not a constant."""
    return (address.slope(loop.variable) or ZERO).constant or 0


def _reach(address: Index, loop: For) -> int:
    return abs(_step(address, loop)) * ((constant_bound(loop.trips) or 1) - 1)


def _row_access(node: Load | Store, around: tuple[For, ...], inner: set[Symbol]) -> _RowAccess | None:
    address, writes = node.buffer.address(node.position), isinstance(node, Store)
    along = tuple(loop for loop in around if any(loop.variable in at.symbols for at in node.position))
    ends = {loop.variable: loop.start if _step(address, loop) > 0 else loop.stop - 1 for loop in along}
    lowest = tuple(at.substitute(ends) for at in node.position)
    length = 1 + sum(_reach(address, loop) for loop in along)
    has_fixed_steps = all(_step(address, loop) for loop in along)
    if not has_fixed_steps or any(at.symbols & inner for at in lowest) or length > _MOST_COLUMNS:
        return None
    reads = not isinstance(node, Store) or node.combine is not None
    exact = sum(((loop.stop - loop.start - 1) * abs(_step(address, loop)) for loop in along), ONE)
    return _RowAccess(node.buffer, node.position, along, lowest, length, exact, reads, writes)


def _span(group: list[_RowAccess]) -> Index:
    return maximum(*(access.exact_length + access.offset - group[0].offset for access in group))


def _count(group: list[_RowAccess]) -> int:
    return max(access.length + access.offset - group[0].offset for access in group)


def _relocation(buffer: Buffer, places: dict[Shape, tuple[Buffer, Shape]]) -> Relocation:
    return lambda position: places.get(position, (buffer, position))
