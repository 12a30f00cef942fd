"""Turns the branches in an innermost loop into choices between values, if that lets the loop have lanes.

Both sides then run. That is safe once their bounds checks are known to pass, since no check is ever dropped because of
a branch's condition. A store on the side not taken writes back what was there, or folds in the identity.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from tilec.context import Context
from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.dtypes import BOOL, identity
from tilec.ir.loop_walks import Rewriter, cloned, is_innermost, map_blocks, symbols_defined, walk
from tilec.ir.loops import (
    Alloc,
    Apply,
    Block,
    Check,
    Const,
    Expression,
    For,
    If,
    IndexValue,
    Load,
    Statement,
    Store,
    apply,
)
from tilec.ir.memory import Buffer
from tilec.ir.tile import Jump
from tilec.vectorize.walks import refusal


def remove_branches(function: loops.Function, context: Context) -> loops.Function:
    if context.target.lanes == 1:
        return function
    return replace(function, body=_in_block(function.body, context, promised=False))


def _in_block(block: Block, context: Context, promised: bool) -> Block:
    return tuple(_in_statement(statement, context, promised) for statement in block)


def _in_statement(loop: Statement, context: Context, promised: bool) -> Statement:
    promised |= isinstance(loop, For) and loop.promised
    if not (isinstance(loop, For) and is_innermost(loop)):
        return map_blocks(loop, lambda inner: _in_block(inner, context, promised))
    body = _without_continue(loop.body)
    branches = [statement for statement in body if isinstance(statement, If)]
    if not branches or not all(_may_always_run(statement, promised) for statement in walk(branches)):
        return loop
    tests = [_passes_throughout(check, loop) for check in walk(branches) if isinstance(check, Check)]
    straight = replace(loop, body=tuple(_guarded(body, None)))
    if None in tests or refusal(straight):
        return loop
    proviso = ", unless a position in it would be out of range" * bool(tests)
    context.note(branches[0].span, "vectorised", f"both sides of the branch run{proviso}")
    if not tests:
        return straight
    in_range = reduce(partial(apply, "and"), filter(None, tests))
    return If(in_range, (straight,), loop.span, cloned((loop,)))


def _passes_throughout(check: Check, loop: For) -> Expression | None:
    """What can be tested before the loop instead. A position that moves by steps of 1 is at its worst at either end."""
    if not isinstance(condition := check.condition, Load) or condition.buffer.rank:
        return None
    match [s.value for s in walk(loop.body) if isinstance(s, Store) and s.buffer is condition.buffer]:
        case []:
            return condition
        case [Apply("le", (IndexValue(low), IndexValue(high))) as test]:
            steady = all(side.slope(loop.variable) in (-1, 0, 1) for side in (low, high))
            if steady and (low.symbols | high.symbols).isdisjoint(symbols_defined(loop.body)):
                ends = (Rewriter({loop.variable: end}).expression(test) for end in (loop.start, loop.stop - 1))
                return apply("and", *ends)
    return None


def _without_continue(body: Block) -> Block:
    """What follows `if ...: continue` becomes its `else`."""
    for position, statement in enumerate(body):
        match statement:
            case If(body=(*before, Jump(kind="continue"))):
                rest = statement.otherwise + body[position + 1 :]
                return (*body[:position], replace(statement, body=tuple(before), otherwise=_without_continue(rest)))
    return body


def _may_always_run(statement: Statement, promised: bool) -> bool:
    match statement:
        case Store():
            # A promise of independence may rest on the branch, and then the element is another thread's to write.
            return not (promised and statement.buffer.rank)
        case loops.Let():
            return statement.symbol.lower is None and statement.symbol.upper is None
    return isinstance(statement, Alloc | If | Check)


def _guarded(block: Block, taken: Expression | None) -> Iterator[Statement]:
    """Straight-line code with the effect of the block where `taken` holds, and with none elsewhere."""
    own = {statement.buffer for statement in block if isinstance(statement, Alloc)}
    for statement in block:
        if isinstance(statement, If):
            # Both are worked out first, as a side may change what the condition reads.
            then, otherwise = Buffer("taken", BOOL, ()), Buffer("not_taken", BOOL, ())
            yield from _defined(then, statement.condition, taken, statement.span)
            if statement.otherwise:
                yield from _defined(otherwise, apply("not", Load(then)), taken, statement.span)
            yield from _guarded(statement.body, Load(then))
            yield from _guarded(statement.otherwise, Load(otherwise))
        elif isinstance(statement, Store) and taken and statement.buffer not in own:
            yield replace(statement, value=apply("where", taken, statement.value, _harmless_value(statement)))
        elif not (taken and isinstance(statement, Check)):
            yield statement


def _defined(mask: Buffer, condition: Expression, taken: Expression | None, span: Span) -> Block:
    return Alloc(mask, span), Store(mask, (), apply("and", taken, condition) if taken else condition, span)


def _harmless_value(store: Store) -> Expression:
    if store.combine:
        return Const(identity(store.combine, store.buffer.dtype), store.buffer.dtype.lane)
    return Load(store.buffer, store.position)
