"""A row that is walked several times leaves memory idle during all walks but one, so the costliest fetches ahead."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.ir import loops
from tilec.ir.index import ONE, index
from tilec.ir.loop_walks import is_innermost, map_blocks, symbols_defined
from tilec.ir.loops import Block, For, Statement
from tilec.passes.context import Context
from tilec.passes.dependence import accesses
from tilec.passes.work import cost_of


def prefetch(function: loops.Function, context: Context) -> loops.Function:
    if context.target.lanes == 1:
        return function
    return replace(function, body=_with_prefetches(function.body, _far_buffers(function)))


def _far_buffers(function: loops.Function) -> set[object]:
    """Those that outlive a tile, and so may not be in the cache."""
    arguments = {access.buffer for s in function.body for access in accesses(s) if access.buffer.is_argument}
    return arguments | {statement.buffer for statement in function.body if isinstance(statement, loops.Alloc)}


def _with_prefetches(block: Block, far: set[object]) -> Block:
    return tuple(
        _in_rows(map_blocks(statement, lambda inner: _with_prefetches(inner, far)), far) for statement in block
    )


def _in_rows(rows: Statement, far: set[object]) -> Statement:
    if not isinstance(rows, For):
        return rows
    walks = [s for s in rows.body if isinstance(s, For) and s.origin == "axis" and is_innermost(s)]
    if len(walks) < 2:
        return rows
    host = max(walks, key=lambda walk: cost_of(walk.body))
    hints = tuple(_hints(rows, walks, host, far))
    return replace(rows, body=tuple(replace(host, body=hints + host.body) if s is host else s for s in rows.body))


def _hints(rows: For, walks: list[For], host: For, far: set[object]) -> Iterator[loops.Prefetch]:
    """For each buffer, the row that will be touched first after the host: this one, or the next."""
    seen, inner_symbols = set(), set(symbols_defined(rows.body))
    for order, walk in enumerate(walks):
        for access in accesses(walk):
            address = access.buffer.address(access.first)
            streams = address.slope(walk.variable) == ONE and rows.variable in address.symbols
            known = address.symbols & inner_symbols == {walk.variable} and walk.stop == host.stop
            if access.buffer in far and access.buffer not in seen and streams and known:
                seen.add(access.buffer)
                row = index(rows.variable) + (rows.step if order <= walks.index(host) else 0)
                values = {walk.variable: index(host.variable), rows.variable: row}
                position = tuple(at.substitute(values) for at in access.first)
                yield loops.Prefetch(access.buffer, position, access.mode != "read", host.span)
