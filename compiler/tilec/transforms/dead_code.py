"""Drops what no result, check or message depends on, including buffers that are only written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilec.ir import tile
from tilec.ir.index import Symbol
from tilec.ir.memory import Buffer
from tilec.ir.tile import Block, Statement

Thing = Statement | Buffer | Symbol


def without_dead_code(body: Block) -> Block:
    needs: dict[Thing, list[Thing]] = defaultdict(list)
    pending = list(_roots(body, None, needs))
    live = set(pending)
    while pending:
        for thing in needs[pending.pop()]:
            if thing not in live:
                live.add(thing)
                pending.append(thing)
    return _kept(body, live)


def _roots(block: Block, parent: Statement | None, needs: dict[Thing, list[Thing]]) -> Iterator[Thing]:
    """Yields the statements with effects, and fills in what each thing needs."""
    for statement in block:
        needs[statement] += [*tile.operands_of(statement), *([parent] if parent else [])]
        needs[statement] += [symbol for index in tile.indices_of(statement) for symbol in index.symbols]
        if window := tile.window_read(statement):
            needs[statement].append(window.buffer)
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
            yield from _roots(inner, statement, needs)


def _kept(block: Block, live: set[Thing]) -> Block:
    def trimmed(statement: Statement) -> Statement:
        match statement:
            case tile.Loop() | tile.Forever():
                return replace(statement, body=_kept(statement.body, live))
            case tile.If():
                return replace(statement, then=_kept(statement.then, live), otherwise=_kept(statement.otherwise, live))
        return statement

    return tuple(trimmed(statement) for statement in block if statement in live)
