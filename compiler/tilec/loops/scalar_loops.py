"""The stage `scalars`: tunes the loops that have no lanes, whose speed is set by latencies and mispredicted jumps."""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.bounds import as_index, fits
from tilec.analysis.definitions import definitions, resolved, structure
from tilec.analysis.estimates import typical
from tilec.analysis.subscripts import wrapping_position
from tilec.analysis.work import cost_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.dtypes import BOOL, INT64, identity
from tilec.ir.index import ZERO, Index, at_most, index
from tilec.ir.loop_traversal import cloned, map_blocks, map_expressions, map_nodes, walk
from tilec.ir.loops import (
    Apply,
    Block,
    Check,
    Const,
    Expression,
    For,
    Forever,
    If,
    IndexValue,
    Let,
    Load,
    Statement,
    Store,
)
from tilec.ir.memory import Buffer
from tilec.ir.nests import LoopSchedule
from tilec.loops.clean_up import clean_up
from tilec.loops.forwarding import forwarded
from tilec.loops.selects import with_scalar_selects

_EXTREMES = {"greater": "maximum", "lesser": "minimum"}
_TINY, _LONG_ENOUGH = 16, 32


def tune_scalar_loops(function: loops.Function, context: Context) -> loops.Function:
    aliased = {buffer for pair in function.in_place for buffer in pair}

    def within(block: Block, is_shared: bool) -> Block:
        return tuple(new for statement in block for new in visit(statement, is_shared))

    def visit(statement: Statement, is_shared: bool) -> Block:
        if isinstance(statement, For) and (
            statement.schedule.vectors or statement.schedule.narrow or statement.is_fallback
        ):
            return (statement,)
        is_shared |= isinstance(statement, loops.Parallel) or getattr(statement, "assumed_parallel", False)
        statement = map_blocks(statement, lambda inner: within(inner, is_shared))
        if not (isinstance(statement, Forever) or (isinstance(statement, For) and statement.keeps_structure)):
            return (statement,)
        if any(isinstance(inner, For | Forever) for inner in walk(statement.body)):
            return (replace(statement, body=_with_rare_wraps(statement.body)),)
        (loop,) = clean_up(with_scalar_selects((statement,), context, may_write_back=not is_shared)) or (statement,)
        statements = forwarded(loop, aliased) if isinstance(loop, For) else (loop,)
        tuned = _with_rare_wraps(_with_extremes(statements, definitions(statements)))
        return tuple(_unrolled_if_tiny(each, context) for each in tuned)

    return replace(function, body=within(function.body, False))


def _unrolled_if_tiny(statement: Statement, context: Context) -> Statement:
    """In a loop of a few instructions and no jumps, the counting is a good share of the work."""
    if not isinstance(statement, For):
        return map_blocks(statement, lambda block: tuple(_unrolled_if_tiny(each, context) for each in block))
    is_straight = all(isinstance(each, loops.Alloc | Let | Store) for each in statement.body)
    is_long = not statement.is_cold and typical(statement.trips) >= _LONG_ENOUGH
    if not (is_straight and is_long and cost_of(statement.body) <= _TINY):
        return statement
    unrolled = context.decide(statement.span, f"unroll {statement.variable.name}", True)
    return replace(statement, schedule=replace(statement.schedule, unrolled=unrolled))


def _with_extremes(block: Block, defined: dict[Buffer, Store]) -> Block:
    """A choice between the two floats that were compared is one instruction, which C often makes a jump."""

    def name_of(value: Expression) -> object:
        while (
            isinstance(value, Load)
            and value.buffer in defined
            and isinstance(copied := defined[value.buffer].value, Load)
            and copied.buffer in defined
        ):
            value = copied
        return (
            structure(value)
            if isinstance(value, loops.Const) or (isinstance(value, Load) and value.buffer in defined)
            else value
        )

    def simplified(choice: Expression) -> Expression:
        if isinstance(choice, Apply) and choice.op == "where" and choice.dtype.kind == "float":
            test, (a, b) = resolved(choice.operands[0], defined), choice.operands[1:]
            if isinstance(test, Apply) and test.op in ("lt", "gt"):
                compared = list(map(name_of, test.operands))
                for op, names in ((test.op, compared), ("gt" if test.op == "lt" else "lt", compared[::-1])):
                    if names == [name_of(a), name_of(b)]:
                        return loops.apply("lesser" if op == "lt" else "greater", a, b)
        return choice

    def visit(statement: Statement) -> Statement:
        statement = map_expressions(statement, lambda each: map_nodes(each, simplified))
        match statement:
            case Store(total, (), Apply("greater" | "lesser" as op, (term, Const(number))), combine=str(combine)):
                # That only kept a NaN out of the total, as comparing with the total itself does.
                if combine == _EXTREMES[op] and number == identity(combine, total.dtype) and not statement.arg_index:
                    return Store(total, (), loops.apply(op, term, Load(total)), statement.span)
        return map_blocks(statement, lambda inner: tuple(map(visit, inner)))

    return tuple(map(visit, block))


def _with_rare_wraps(block: Block) -> Block:
    """One comparison, which seldom fails, replaces both checks of a position and its counting from the end."""
    defined, statements = definitions(block), list[Statement]()
    for statement in block:
        is_scalar = isinstance(statement, If) or (isinstance(statement, For) and statement.schedule == LoopSchedule())
        statements.append(map_blocks(statement, _with_rare_wraps) if is_scalar else statement)
        match statements[-3:]:
            case [*_, Check() as low, Check() as high] if (bounds := _checked_range(low, high)) is not None:
                at, size = bounds
                named = statements[-3] if len(statements) > 2 else None
                given = (
                    wrapping_position(named.value, defined)
                    if isinstance(named, Let) and at == index(named.symbol)
                    else None
                )
                if (
                    isinstance(named, Let)
                    and given is not None
                    and (named.symbol.lower, named.symbol.upper) == (None, None)
                ):
                    statements[-3:] = _wrapped_if_outside(
                        named, resolved(named.value, defined), given, size, (low, high)
                    )
                else:
                    statements[-2:] = [If(_is_outside(at, size), (low, high), low.span)]
    return tuple(statements)


def _checked_range(low: Check, high: Check) -> tuple[Index, Index] | None:
    """The position and the size, if the checks are of 0 <= position < size."""
    match low.condition, high.condition:
        case Apply("le", (zero, IndexValue(at))), Apply("le", (IndexValue(same), bound)) if at == same:
            last = as_index(bound)
            return (
                (at, last + 1)
                if as_index(zero) == ZERO and last is not None and at_most(-1, last) and fits(last)
                else None
            )
    return None


def _is_outside(at: Index, size: Index) -> Expression:
    return Apply("is_outside", (IndexValue(at), IndexValue(size)), BOOL, INT64)


def _wrapped_if_outside(named: Let, wrapped: Expression, given: Index, size: Index, checks: Block) -> Block:
    position, span = Buffer(named.symbol.name, INT64, ()), named.span
    let, *rare = cloned((replace(named, value=wrapped), *checks))
    assert isinstance(let, Let)
    rarely = (let, *rare, Store(position, (), IndexValue(index(let.symbol)), span))
    return (
        *loops.defined(position, IndexValue(given), span),
        If(_is_outside(given, size), rarely, span),
        replace(named, value=Load(position)),
    )
