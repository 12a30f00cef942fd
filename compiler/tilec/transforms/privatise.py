"""Moves a variable into a loop whose iterations each set it before they read it, if nothing reads it afterwards.

    variable row; row = x[0]              for i in loop(n):
    for i in loop(n):               ->        variable row
        row = ...; y[i] = row                 row = ...; y[i] = row

A name that is merely used again then costs the loop none of its threads. Variables are still written whole here.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tilec.ir import tile
from tilec.ir.memory import Buffer
from tilec.ir.tile import Block, Statement


def privatise(body: Block) -> Block:
    owners: dict[Buffer, Statement] = {}
    reads = _reads(body)
    for loop in tile.walk(body):  # outermost first, so the innermost loop that can hold a variable gets it
        if isinstance(loop, tile.Loop | tile.Forever):
            own, carried = _reads(loop.body), _read_before_set(loop.body, set())
            own -= Counter({s.buffer: reads[s.buffer] for s in tile.walk(loop.body) if isinstance(s, tile.Alloc)})
            owners |= {buffer: loop for buffer in own if own[buffer] == reads[buffer] and buffer not in carried}
    return _moved(body, owners, frozenset(owners))


def _variable_read(statement: Statement) -> Buffer | None:
    window = tile.window_read(statement)
    return window.buffer if window and window.buffer.role == "variable" else None


def _reads(block: Block) -> Counter[Buffer]:
    return Counter(filter(None, map(_variable_read, tile.walk(block))))


def _read_before_set(block: Block, assigned: set[Buffer]) -> set[Buffer]:
    """Adds to `assigned` what is certain to be set at the end of the block."""
    exposed: set[Buffer] = set()
    for statement in block:
        if (read := _variable_read(statement)) and read not in assigned:
            exposed.add(read)
        is_reduction = isinstance(statement, tile.Write) and statement.combine
        if (written := tile.buffer_written(statement)) and not is_reduction:
            assigned.add(written)
        sides = [(inner, set(assigned)) for inner in tile.blocks_of(statement)]
        for inner, known in sides:
            exposed |= _read_before_set(inner, known)
        if isinstance(statement, tile.If):
            assigned |= sides[0][1] & sides[1][1]
    return exposed


def _moved(block: Block, owners: dict[Buffer, Statement], absent: frozenset[Buffer]) -> Block:
    """`absent` holds the variables that move into a loop further in."""
    statements: list[Statement] = []
    for statement in block:
        match statement:
            case tile.Loop() | tile.Forever():
                own = [buffer for buffer, owner in owners.items() if owner is statement]
                declarations = tuple(tile.Alloc(buffer, statement.span) for buffer in own)
                body = _moved(statement.body, owners, absent.difference(own))
                statements.append(replace(statement, body=declarations + body))
            case tile.Alloc(buffer) if buffer in absent:
                pass
            case _ if tile.buffer_written(statement) not in absent:
                statements.append(tile.map_blocks(statement, lambda side: _moved(side, owners, absent)))
    return tuple(statements)
