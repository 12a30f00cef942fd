"""Moves out of a loop what is the same in every iteration, and the bounds checks whose worst iteration is known.

    for j in range(n):                  if 0 < n: check min(m, n - 1) < m
        check j < m             ->      for j in range(n):
        y[j] = x[j] * (a + b)               y[j] = x[j] * scale

A kernel that fails may then do so sooner. What it had written by then is unspecified anyway.
"""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.bounds import worst_iterations
from tilec.analysis.definitions import definitions
from tilec.analysis.dependence import buffers_changed
from tilec.ir import loops
from tilec.ir.index import Symbol, at_most
from tilec.ir.loop_traversal import (
    Rewriter,
    buffers_declared,
    buffers_used,
    map_blocks,
    symbols_defined,
    symbols_mentioned,
    walk,
)
from tilec.ir.loops import Alloc, Block, Check, For, Let, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.tile import Jump


def hoist(body: Block) -> Block:
    return _hoisted(body, set(definitions(body)))


def _hoisted(block: Block, defined: set[Buffer]) -> Block:
    statements: list[Statement] = []
    for original in block:
        statement = map_blocks(original, lambda inner: _hoisted(inner, defined))
        statements += _out_of(statement, defined) if isinstance(statement, For) else [statement]
    return tuple(statements)


def _out_of(loop: For, defined: set[Buffer]) -> list[Statement]:
    changing: set[Buffer | Symbol] = {*symbols_defined([loop]), *buffers_declared(loop.body)}
    changing |= buffers_changed(loop)
    # What is printed, or a loop that is left early, must see just the checks that come before it.
    ordered = Jump | loops.Print | loops.Collective | loops.Forever
    may_fail_early = not any(isinstance(statement, ordered) for statement in walk(loop.body))
    before: list[Statement] = []
    checks: list[Statement] = []
    kept: list[Statement] = []
    for statement in loop.body:
        stored = statement.buffer if isinstance(statement, Store) else None
        made = statement.symbol if isinstance(statement, Let) else stored
        inputs = {*buffers_used(statement), *symbols_mentioned(statement)} - {made}
        is_pure = not any(isinstance(thing, Buffer) and thing.rank for thing in inputs)
        follows_loop = changing.isdisjoint(inputs - {loop.variable})
        if made and (made in defined or isinstance(made, Symbol)) and is_pure and changing.isdisjoint(inputs):
            changing.remove(made)
            before += [*([Alloc(made, statement.span)] if isinstance(made, Buffer) else []), statement]
        elif may_fail_early and is_pure and follows_loop and (early := _early(statement, loop)):
            checks += early
        else:
            kept.append(statement)
    if checks and not at_most(loop.start + 1, loop.stop):
        checks = [loops.If(loops.less(loop.start, loop.stop), tuple(checks), loop.span)]
    body = tuple(s for s in kept if not isinstance(s, Alloc) or s.buffer in changing)
    return [*before, *checks, replace(loop, body=body)]


def _early(statement: Statement, loop: For) -> list[Statement]:
    """Checks before the loop that cover a check in it. Those from an inner loop are under a test that it runs."""
    if isinstance(statement, Check):
        return [Rewriter({loop.variable: at}).block([statement])[0] for at in worst_iterations(statement, loop)]
    if (
        isinstance(statement, loops.If)
        and not statement.otherwise
        and loop.variable not in symbols_mentioned(statement)
    ):
        outer = set(symbols_defined(loop.body))
        is_check = (isinstance(s, Check | loops.If) and not [*buffers_used(s)] for s in walk(statement.body))
        if all(is_check) and all(outer.isdisjoint(symbols_mentioned(s)) for s in walk(statement.body)):
            inner = [_early(s, loop) for s in statement.body]
            return [replace(statement, body=tuple(s for part in inner for s in part))] if all(inner) else []
    return []
