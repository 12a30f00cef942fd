"""Time tiling: takes the rows of a grid through several steps of a stencil while they are in the cache.

Each loop over rows in the body of a loop over time is a *sweep*. If a sweep's row needs only rows within `reach` of it
from other sweeps, a block of steps runs in two phases, each of independent tiles (split tiling):

    sweep 3      / \\   2   / \\   2   / \\      Phase 1 has the tiles that shrink by `reach` with each sweep.
    sweep 0     / 1 \\     / 1 \\     / 1 \\     Phase 2 fills the gaps between them.
                rows ->

Within a tile a front moves down the rows, with each sweep `reach` rows behind the one before, so only a few rows are
in use at a time. Every element is computed once, from the same operands as before.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilec.analysis.bounds import fits
from tilec.analysis.dependence import accesses, analyse, buffers_changed, jumps_out_of
from tilec.analysis.estimates import typical
from tilec.analysis.work import work_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, Index, Symbol, at_most, ceildiv, counter, index, maximum, minimum, product
from tilec.ir.loop_traversal import (
    Relocation,
    Rewriter,
    blocks_of,
    buffers_declared,
    buffers_used,
    cloned,
    map_blocks,
    symbols_defined,
    symbols_mentioned,
    walk,
)
from tilec.ir.loops import Alloc, Block, Check, For, If, IndexValue, Let, Load, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import LoopSchedule
from tilec.schedule import caches

_FARTHEST_REACH = 8
_FEWEST_STEPS, _MOST_STEPS = 4, 16
_FEWEST_TILES, _MOST_TILES = 16, 256
_FEWEST_ROWS = 96


@dataclass(frozen=True)
class _Sweep:
    """A loop over rows, or a statement that touches the grid only near one `row`."""

    statement: Statement
    row: Index
    start: Index
    stop: Index

    @property
    def is_loop(self) -> bool:
        return isinstance(self.statement, For) and self.row == index(self.statement.variable)


class _NotStencilError(Exception):
    """The loop cannot be tiled across its steps."""


def with_time_tiles(function: loops.Function, context: Context) -> loops.Function:
    """A step's scalar code runs again for each tile, so no result may be in place over what that reads."""
    read_again: set[Buffer] = set()

    def within(block: Block) -> Block:
        return tuple(new for statement in block for new in visit(statement))

    def visit(statement: Statement) -> Block:
        if isinstance(statement, For) and statement.schedule != LoopSchedule():
            return (statement,)
        if isinstance(statement, For) and (stencil := _stencil(statement)):
            rows = stencil.stop - stencil.start
            pays = typical(rows) >= _FEWEST_ROWS and not at_most(rows * stencil.row_bytes, caches.front_bytes())
            if context.decide(statement.span, "tiles across time", pays):
                read_again.update(access.buffer for access in accesses(statement))
                return _tiled(stencil, context)
        return (map_blocks(statement, within),)

    body = within(function.body)
    return replace(function, body=body, in_place=frozenset(p for p in function.in_place if p[0] not in read_again))


def _stencil(steps: For) -> _Stencil | None:
    is_open = steps.keeps_structure and steps.step == ONE and not (steps.is_cold or steps.is_fallback)
    has_loops = any(isinstance(statement, For) for statement in walk(steps.body))
    if not (is_open and has_loops) or at_most(steps.trips, 1) or jumps_out_of(steps.body) or steps.assumed_parallel:
        return None
    try:
        return _Stencil(steps)
    except _NotStencilError:
        return None


class _Stencil:
    """A loop over time, whose body has sweeps, and scalar code that never reads what they write."""

    def __init__(self, steps: For) -> None:
        self.declarations = tuple(s for s in _outside_loops(steps.body) if isinstance(s, Alloc) and s.buffer.rank)
        steps = replace(steps, body=_without(steps.body, set(self.declarations)))
        kinds = Alloc | Check | For | If | Let | Store
        if not all(isinstance(statement, kinds) for statement in walk(steps.body)) or not analyse(steps).obstacle:
            raise _NotStencilError
        self._written = {buffer for buffer in buffers_changed(steps) if buffer.rank}
        self.steps = steps = replace(steps, body=self._grouped(steps.body))
        self._inner = set(symbols_defined([steps]))
        self.carried = [b for b in dict.fromkeys(a.buffer for a in accesses(steps) if a.mode != "read") if not b.rank]
        parts = [s for s in _outside_loops(steps.body) if isinstance(s, For) or self._touches_grid(s)]
        self._axes: dict[Buffer, int] = {}
        for loop in sorted((s for s in parts if isinstance(s, For)), key=lambda s: -typical(work_of((s,)))):
            self._note_axes(loop)
        if self._axes.keys() != self._written or not self._written:
            raise _NotStencilError
        self.sweeps = {statement: self._sweep(statement) for statement in parts}
        self.start = minimum(*(sweep.start for sweep in self.sweeps.values()))
        self.stop = maximum(*(sweep.stop for sweep in self.sweeps.values()))
        self.reach = self._reach()

    def _touches_grid(self, statement: Statement) -> bool:
        return any(access.buffer in self._written for access in accesses(map_blocks(statement, lambda _: ())))

    def _grouped(self, block: Block) -> Block:
        """The scalar statements from a load of the grid to the next store to it become one, as a loop of one trip."""
        statements: list[Statement] = []
        start: int | None = None
        for place, statement in enumerate(block):
            statements.append(map_blocks(statement, self._grouped) if isinstance(statement, If) else statement)
            if blocks_of(statement) or not self._touches_grid(statement):
                continue
            is_defined = len(statements) > 1 and isinstance(statements[-2], Alloc)
            start = len(statements) - 1 - is_defined if start is None else start
            if isinstance(statement, Store) and statement.position:
                group, start = tuple(statements[start:]), None
                made = {*buffers_declared(group), *symbols_defined(group)}
                later = (thing for s in walk(block[place + 1 :]) for thing in (*buffers_used(s), *symbols_mentioned(s)))
                if not made.isdisjoint(later):
                    raise _NotStencilError
                statements[-len(group) :] = [For(counter("once", ONE), ZERO, ONE, ONE, group, statement.span)]
        return tuple(statements)

    def _note_axes(self, loop: For) -> None:
        """The rows of a tensor are along the axis that the longest loop to use it moves on."""
        for access in (access for access in accesses(loop) if access.buffer in self._written):
            for axis, at in enumerate(access.first):
                if at.slope(loop.variable) == ONE:
                    self._axes.setdefault(access.buffer, axis)

    def _rows(self, statement: Statement) -> list[tuple[Buffer, Index, bool]]:
        used = (access for access in accesses(statement) if access.buffer in self._written)
        return [(each.buffer, each.first[self._axes[each.buffer]], each.mode != "read") for each in used]

    def _sweep(self, statement: Statement) -> _Sweep:
        rows = [at for _, at, _ in self._rows(statement)]
        if not rows or not isinstance(statement, For) or not buffers_changed(statement) <= self._written:
            raise _NotStencilError
        sweep = _Sweep(statement, rows[-1], rows[-1], rows[-1] + 1)
        if statement.variable in rows[-1].symbols:
            verdict = analyse(replace(statement, assumed_parallel=False))
            if statement.step != ONE or verdict.obstacle or verdict.accumulators:
                raise _NotStencilError
            sweep = _Sweep(statement, index(statement.variable), statement.start, statement.stop)
        if not all(fits(bound) and bound.symbols.isdisjoint(self._inner) for bound in (sweep.start, sweep.stop)):
            raise _NotStencilError
        return sweep

    def _reach(self) -> int:
        """How far apart two sweeps' rows can be, and still touch an element that one of them writes."""
        uses = [
            (buffer, is_write, *_bounds(at - sweep.row))
            for sweep in self.sweeps.values()
            for buffer, at, is_write in self._rows(sweep.statement)
        ]
        pairs = ((a, b) for a in set(uses) for b in set(uses) if a[0] is b[0] and (a[1] or b[1]))
        return max(1, *(a[3] - b[2] for a, b in pairs))

    def count(self, block: Block) -> int:
        """The most sweeps on any path through the block."""
        return sum(1 if s in self.sweeps else max(map(self.count, blocks_of(s)), default=0) for s in block)

    @property
    def row_bytes(self) -> Index:
        """What the sweeps touch of one row. An axis along which none of them moves adds nothing."""
        own = set(symbols_defined(list(self.sweeps)))
        used = [access for access in accesses(self.steps) if access.buffer in self._written]
        moving = {(a.buffer, k) for a in used for k, at in enumerate(a.first) if not at.symbols.isdisjoint(own)}
        rows = (
            product(size for k, size in enumerate(b.shape) if k != axis and (b, k) in moving) * b.dtype.size
            for b, axis in self._axes.items()
        )
        return sum(rows, ZERO)


def _bounds(offset: Index) -> tuple[int, int]:
    offsets = range(-_FARTHEST_REACH, _FARTHEST_REACH + 1)
    least = next((each for each in reversed(offsets) if at_most(each, offset)), None)
    most = next((each for each in offsets if at_most(offset, each)), None)
    if least is None or most is None or abs(offset.constant or 0) > _FARTHEST_REACH:
        raise _NotStencilError
    return least, most


def _outside_loops(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        yield from _outside_loops(statement.body + statement.otherwise) if isinstance(statement, If) else ()


def _without(block: Block, gone: set[Statement]) -> Block:
    kept = (statement for statement in block if statement not in gone)
    return tuple(map_blocks(s, lambda side: _without(side, gone)) if isinstance(s, If) else s for s in kept)


def _tiled(stencil: _Stencil, context: Context) -> Block:
    steps, span, reach, sweeps = stencil.steps, stencil.steps.span, stencil.reach, stencil.count(stencil.steps.body)
    context.note(span, "tiled", f"rows go through several steps of {steps.variable.name} while they are in the cache")
    lets: list[Statement] = []

    def named(name: str, value: Index, least: int | None = 1, most: int | None = None) -> Index:
        value = value if most is None else minimum(value, most)
        lets.append(
            Let(
                symbol := Symbol(name, least, most), IndexValue(value if least is None else maximum(least, value)), span
            )
        )
        return index(symbol)

    first_row, rows = named("first_row", stencil.start, None), named("rows", stencil.stop - stencil.start)
    row_bytes = named("row_bytes", stencil.row_bytes)
    chunk = named("front_rows", index(context.size(span, "bytes of a front", caches.front_bytes())) // row_bytes)
    # Rows too long for a core's own cache still find room in the shared one.
    fitting = maximum(
        _FEWEST_STEPS, index(context.size(span, "bytes of a tile", caches.tile_bytes())) // (row_bytes * reach * sweeps)
    )
    for_threads = rows // (4 * reach * sweeps * context.size(span, "tiles", _FEWEST_TILES))
    depth = named("block_steps", minimum(fitting, for_threads), most=context.size(span, "steps of a tile", _MOST_STEPS))
    tiles = named("tiles", rows // maximum(4 * reach * sweeps * depth, 2 * chunk), most=_MOST_TILES)
    height = named("tile_rows", maximum(ceildiv(rows, tiles), 2 * reach * sweeps * depth))
    blocks = named("blocks", (steps.trips - 1) // depth + 1, None)
    block, phase = counter("time_block", blocks), counter("phase", index(2))
    first_step, count = Symbol(f"first_{steps.variable.name}", steps.start), Symbol("steps", 1)
    in_block = replace(steps, start=index(first_step), stop=index(first_step) + count, is_explained=False)
    tile = counter("tile", tiles + phase)
    # A tile of the first phase shrinks from its whole height. One of the second grows from nothing, at a boundary.
    top, slope = first_row + height * tile, (1 - 2 * index(phase)) * reach
    bottom, lag = top + height * (1 - index(phase)), index(count) * reach * sweeps
    front = Symbol("front")
    window = _Window(stencil, top, bottom, slope, index(front), chunk)
    own = {variable: replace(variable, role="variable") for variable in stencil.carried}
    body = tuple(window.block(steps.body, (steps.variable - index(first_step)) * sweeps))
    copies = (statement for old, new in own.items() for statement in loops.defined(new, Load(old), span))
    moved = Rewriter(moves={old: _into(new) for old, new in own.items()}).block(
        [replace(in_block, body=body, is_interruptible=False)]
    )
    fronts = For(front, top, bottom + 2 * lag * phase, chunk, (*copies, *moved), span)
    work = work_of(steps.body).substitute({steps.variable: steps.start}) * count
    tiled = For(tile, ZERO, tiles + phase, ONE, (fronts,), span, independent_work=work)
    scalars = cloned((replace(in_block, body=_without(steps.body, set(stencil.sweeps))),)) if own else ()
    each_block = (
        Let(first_step, IndexValue(steps.start + depth * block), span),
        Let(count, IndexValue(minimum(depth, steps.stop - first_step)), span),
        For(phase, ZERO, index(2), ONE, (tiled,), span),
        *scalars,
    )
    return (*stencil.declarations, *lets, For(block, ZERO, blocks, ONE, each_block, span, is_interruptible=True))


def _into(variable: Buffer) -> Relocation:
    return lambda _: (variable, ())


@dataclass(frozen=True)
class _Window:
    """Keeps each sweep to the rows that one position of the front has in one tile."""

    stencil: _Stencil
    top: Index
    bottom: Index
    slope: Index
    front: Index
    chunk: Index

    def block(self, block: Block, number: Index) -> Iterator[Statement]:
        """`number` counts the sweeps that have run since the block of steps began."""
        for statement in block:
            if sweep := self.stencil.sweeps.get(statement):
                yield from self._restricted(sweep, number)
            else:
                yield map_blocks(statement, lambda side: tuple(self.block(side, number)))  # noqa: B023
            number += self.stencil.count((statement,))

    def _restricted(self, sweep: _Sweep, number: Index) -> Block:
        at, statement, span = self.front - number * self.stencil.reach, sweep.statement, sweep.statement.span
        first, end = Symbol("first", sweep.start), Symbol("stop", upper=sweep.stop)
        lets = (
            Let(first, IndexValue(maximum(sweep.start, at, self.top + self.slope * number)), span),
            Let(end, IndexValue(minimum(sweep.stop, at + self.chunk, self.bottom - self.slope * number)), span),
        )
        if sweep.is_loop and isinstance(statement, For):
            return *lets, replace(
                statement, start=index(first), stop=index(end), is_interruptible=False, may_prefetch=False
            )
        return *lets, If(loops.less(index(first), index(end)), (statement,), span)
