"""Dependences in the forward code: which writes may overwrite others, and which loops have independent iterations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from functools import cache

from tilec.analysis.dependence import Access, Iterations
from tilec.ir import tile
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Block, Statement

Loop = tile.Loop | tile.Forever
_WRITES_COMPARED = 32


@dataclass(frozen=True)
class _Use:
    """An access by a statement, with the loops around it that its buffer outlives."""

    statement: Statement
    access: Access
    loops: tuple[Loop, ...]


class Dependences:
    def __init__(self, body: Block, active: Container[object]) -> None:
        self._active = active
        self._uses: dict[Buffer, list[_Use]] = defaultdict(list)
        self._active_writes: dict[Buffer, list[_Use]] = defaultdict(list)  # of values that have a gradient
        self._writes: dict[Statement, tuple[int, _Use]] = {}  # each with the number of active ones before it
        self._depths: dict[Buffer, int] = defaultdict(int)
        self._iterations = cache(_iterations)
        self._note(body, ())

    def _note(self, block: Block, loops: tuple[Loop, ...]) -> None:
        for statement in block:
            if isinstance(statement, tile.Alloc):
                self._depths[statement.buffer] = len(loops)
            elif (access := _access(statement)) and access.buffer in self._active:
                use = _Use(statement, access, loops[self._depths[access.buffer] :])
                self._uses[access.buffer].append(use)
                if access.mode != "read":
                    writes = self._active_writes[access.buffer]
                    self._writes[statement] = len(writes), use
                    writes += [use] * (tile.operands_of(statement)[-1] in self._active)
            for inner in tile.blocks_of(statement):
                self._note(inner, (*loops, statement) if isinstance(statement, Loop) else loops)

    def may_replace(self, write: tile.Write | tile.Scatter | tile.Collective, buffer: Buffer) -> bool:
        """Whether the write may overwrite something that has a gradient, which then gets none of what follows."""
        writes, (place, own) = self._active_writes[buffer], self._writes[write]
        if own.access.mode != "write":
            return False
        if len(writes) > _WRITES_COMPARED:  # Clearing a gradient that needs no clearing only costs time.
            return True
        return any(
            (position < place and not own.access.is_disjoint_from(other.access))
            or any(self._may_overlap(loop, own.access, other.access) for loop in own.loops if loop in other.loops)
            for position, other in enumerate(writes)
        )

    def is_passed_straight_on(self, buffer: Buffer) -> bool:
        """Whether the gradient of the buffer's final contents is that of each of its writes."""
        return not any(
            use.statement in self._active
            or (isinstance(write := use.statement, tile.Write | tile.Scatter) and self.may_replace(write, buffer))
            for use in self._uses[buffer]
        )

    def has_no_order(self, loop: Loop) -> bool:
        for uses in self._uses.values():
            accesses = {use.access for use in uses if loop in use.loops}
            writes = [access for access in accesses if access.mode != "read"]
            only_sums = all(access.mode == "add" for access in accesses)
            if not only_sums and any(self._may_overlap(loop, write, other) for write in writes for other in accesses):
                return False
        return True

    def _may_overlap(self, loop: Loop, write: Access, other: Access) -> bool:
        if isinstance(loop, tile.Forever):
            return True
        iterations = self._iterations(loop)
        is_assumed = loop.assumed_parallel and write.buffer.role != "variable" and "add" not in (write.mode, other.mode)
        return not ((is_assumed and iterations.varies(write)) or iterations.never_overlap([write], [other]))


def _iterations(loop: tile.Loop) -> Iterations:
    lets = {statement.symbol for statement in tile.walk(loop.body) if isinstance(statement, tile.Let)}
    counters = {statement.variable for statement in tile.walk(loop.body) if isinstance(statement, tile.Loop)}
    return Iterations(loop.variable, loop.step, lets | counters, lets)


def _access(statement: Statement) -> Access | None:
    match statement:
        case tile.Value() if window := tile.window_read(statement):
            extents, mode = statement.valid, "read"
        case tile.Write():
            window, extents, mode = statement.window, statement.extents, statement.combine or "write"
        case tile.Scatter():
            window, extents, mode = Window.at(statement.buffer), statement.buffer.shape, statement.combine or "write"
        case tile.Collective():
            window, extents, mode = Window.at(statement.result), statement.result.shape, "write"
        case _:
            return None
    return Access.through(window, extents, mode)
