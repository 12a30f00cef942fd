"""Speculation: lanes test whether any of the next iterations takes a branch. If none does, all of them are skipped.

    for i in range(n):                  for each strip:
        if x[i] > limit:        ->          if x[i] > limit in any lane of the strip:
            anything                            for i in strip: the body as it was

It is for a loop that does nothing unless it takes a branch, such as a search. Until one is taken nothing changes, so
the test may use every variable and tensor as it is when the strip begins.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.analysis.bounds import is_in_bounds, may_guard_memory
from tilec.ir import loops
from tilec.ir.dtypes import BOOL, INT32, INT64
from tilec.ir.index import ONE, Symbol, counter, index
from tilec.ir.loop_traversal import buffers_declared, cloned, map_blocks, places_of
from tilec.ir.loops import (
    Alloc,
    Block,
    Check,
    Const,
    Expression,
    For,
    If,
    IndexValue,
    Let,
    Load,
    Statement,
    Store,
    apply,
)
from tilec.ir.memory import Buffer
from tilec.ir.tile import Jump
from tilec.lower.axes import strip_mine

STRIP = 32
_PATIENCE, _RETRY = 4, 16  # after so many strips in a row have run, only one in so many is tested


def probe_of(loop: For, hit: Buffer) -> Block | None:
    """Statements that set `hit` if an iteration would do anything. None if every iteration does."""
    own, probe, tests, is_guarded = buffers_declared(loop.body), list[Statement](), list[Expression](), False
    for statement in loop.body if loop.step == ONE else ():
        has_bounds = isinstance(statement, Let) and (statement.symbol.lower, statement.symbol.upper) != (None, None)
        if is_guarded and (has_bounds or not all(is_in_bounds(p.buffer, p.position) for p in places_of(statement))):
            return None
        match statement:
            case Alloc(buffer) | Store(buffer) if buffer in own and not buffer.rank:
                probe.append(statement)
            case Let():
                probe.append(statement)
            case Check(condition):
                tests.append(_named(loops.negation(condition), probe, statement))
                is_guarded |= may_guard_memory(statement, loop.body)
            case If(condition, (Jump("continue"),), _, (), is_guard=False):
                tests.append(_named(loops.negation(condition), probe, statement))
                break
            case If(condition, then, _, otherwise, is_guard=False) if not (then and otherwise):
                tests.append(_named(condition if then else loops.negation(condition), probe, statement))
            case _:
                return None
    while len(tests) > 1:
        tests.append(apply("or", tests.pop(), tests.pop()))
    return (*probe, Store(hit, (), loops.change_lane(tests[0], INT32), loop.span, "maximum")) if tests else None


def _named(test: Expression, probe: list[Statement], statement: Statement) -> Expression:
    probe += loops.defined(variable := Buffer("stops", BOOL, ()), test, statement.span)
    return Load(variable)


def speculated(loop: For) -> tuple[Block, For] | None:
    """The statements that replace the loop, and the loop among them that tests a strip."""
    span, hit, streak, left = loop.span, Buffer("hit", INT32, ()), Buffer("streak", INT64, ()), Buffer("left", BOOL, ())
    if (body := probe_of(loop, hit)) is None:
        return None
    strips, within = strip_mine(loop, STRIP)
    first, so_far = index(strips.variable), Symbol("streak", 0)
    lane = counter(loop.variable.name, first + STRIP, first)
    probe = For(lane, first, first + STRIP, ONE, cloned(body, {loop.variable: index(lane)}), span, may_prefetch=False)
    is_due = apply("or", loops.less(index(so_far), index(_PATIENCE)), loops.less(index(so_far) % _RETRY, ONE))
    is_whole = loops.less(index(STRIP - 1), loop.stop - first)
    running = (
        *loops.defined(left, Const(False, BOOL), span),
        replace(within, body=tuple(_noting_breaks(within.body, left))),
        If(Load(left), (Jump("break", span),), span),
        Store(streak, (), IndexValue(index(so_far) + 1), span),
    )
    body = (
        Let(so_far, Load(streak), span),
        *loops.defined(hit, Const(1, INT32), span),
        If(apply("and", is_whole, is_due), (Store(hit, (), Const(0, INT32), span), probe), span),
        If(loops.change_lane(Load(hit), BOOL), running, span, (Store(streak, (), Const(0, INT64), span),)),
    )
    return (*loops.defined(streak, Const(0, INT64), span), replace(strips, body=body, is_interruptible=True)), probe


def _noting_breaks(block: Block, left: Buffer) -> Iterator[Statement]:
    for statement in block:
        if isinstance(statement, Jump) and statement.kind == "break":
            yield Store(left, (), Const(True, BOOL), statement.span)
        yield (
            map_blocks(statement, lambda side: tuple(_noting_breaks(side, left)))
            if isinstance(statement, If)
            else statement
        )
