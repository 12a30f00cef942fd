"""Finds the statements of tile IR that a result, a check or a message depends on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from tilec.ir import tile
from tilec.ir.index import Symbol
from tilec.ir.memory import Buffer
from tilec.ir.tile import Block, Statement

Thing = Statement | Buffer | Symbol
Replacements = Mapping[Statement, Sequence[Statement]]
_T = TypeVar("_T")


def live_in(body: Block, replacements: Replacements | None = None) -> set[Thing]:
    """The live statements, buffers and symbols of a body, as they would be after any `replacements`."""
    needs: dict[Thing, list[Thing]] = defaultdict(list)
    roots = list(_roots(body, None, replacements or {}, needs))
    return reached(roots, needs)


def without_dead_code(body: Block) -> Block:
    """Drops all that is not live, including buffers that are only written."""
    return tile.filtered(body, live_in(body).__contains__)


def reached(starts: Iterable[_T], edges: Mapping[_T, list[_T]]) -> set[_T]:
    """All that is reachable from `starts` along the edges."""
    pending = list(starts)
    found = set(pending)
    while pending:
        for thing in edges[pending.pop()]:
            if thing not in found:
                found.add(thing)
                pending.append(thing)
    return found


def _roots(
    block: Block, parent: Statement | None, replacements: Replacements, needs: dict[Thing, list[Thing]]
) -> Iterator[Thing]:
    """Yields the statements with effects, and fills in what each thing needs."""
    for statement in (new for old in block for new in replacements.get(old, [old])):
        needs[statement] += [*tile.inputs_of(statement), *([parent] if parent else [])]
        if written := tile.buffer_written(statement):
            needs[written].append(statement)
            needs[statement].append(written)
        match statement:
            case tile.Let():
                needs[statement.symbol].append(statement)
            case tile.Alloc():
                needs[statement.buffer].append(statement)
            case tile.Check() | tile.Print() | tile.Collective() | tile.Jump() | tile.Forever():
                yield statement
            case _ if written and written.is_argument:
                yield statement
        for inner in tile.blocks_of(statement):
            yield from _roots(inner, statement, replacements, needs)
