"""Splits a loop where padding stops mattering, so that its interior has no tests, and loads whole vectors.

    for j in range(n + 2):                  for j in range(0, 1): y[j] = 0
        y[j] = 0                    ->      for j in range(1, n + 1): y[j] = x[j - 1]
        if 0 <= j - 1 < n:                  for j in range(n + 1, n + 2): y[j] = 0
            y[j] = x[j - 1]

A margin is an index that is not negative in the interior: that of a guard, or -m for a `max(0, m)` in a position.
An author's loop over single elements is split too, where a subscript wraps or is clamped, or a branch tests for an end.
Only the bounds of the loops are chosen here. The prover then finds what each part can do without.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.analysis.bounds import as_index, fits
from tilec.analysis.dependence import jumps_out_of
from tilec.analysis.estimates import typical
from tilec.context import Context
from tilec.ir.index import ONE, ZERO, Index, Symbol, at_most, ceildiv, maximum, minimum
from tilec.ir.loop_traversal import (
    expressions_of,
    indices_used,
    is_innermost,
    map_blocks,
    nodes,
    places_of,
    symbols_defined,
    walk,
)
from tilec.ir.loops import Alloc, Apply, Block, Check, For, If, Let, Statement, Store
from tilec.lower.axes import part_of

_SHORT = 32  # a loop with a longer one inside is not vectorised
_MOST_ROUNDS, _FEW = 3, 4


def split_borders(block: Block, context: Context, *, splits: bool = True) -> Block:
    """Splits the loops of a block. A border is not split again, as code would grow exponentially with the rank."""
    return tuple(new for statement in block for new in _statement(statement, context, splits))


def _statement(statement: Statement, context: Context, splits: bool, rounds: int = _MOST_ROUNDS) -> Block:
    if isinstance(statement, If) and statement.margin is not None:
        if at_most(0, statement.margin):
            return split_borders(statement.body, context, splits=splits)
        if at_most(statement.margin, -1):
            return ()
    ranges = _ranges(statement) if splits and isinstance(statement, For) else []
    if isinstance(statement, For) and ranges and context.decide(statement.span, "split borders", True):
        return _in_three_parts(statement, ranges, context, rounds)
    return (map_blocks(statement, lambda inner: split_borders(inner, context, splits=splits)),)


def _in_three_parts(loop: For, ranges: list[tuple[Index, Index]], context: Context, rounds: int) -> Block:
    context.note(loop.span, "tiled", f"the borders of {loop.variable.name} are split from its interior")
    border = replace(loop, is_explained=False, is_cold=loop.keeps_structure or _is_thin(ranges))
    before, interior, after = map(part_of, (border, loop, border), *zip(*ranges, strict=True))
    again = rounds > 1 and _has_nested_margins(loop)
    return (
        *_inside(before, context, splits=False),
        *(_statement(interior, context, True, rounds - 1) if interior and again else _inside(interior, context)),
        *_inside(after, context, splits=False),
    )


def _is_thin(ranges: list[tuple[Index, Index]]) -> bool:
    before, interior, after = (typical(stop - start) for start, stop in ranges)
    return max(before, after) <= _SHORT < interior


def _inside(loop: For | None, context: Context, *, splits: bool = True) -> Block:
    return (replace(loop, body=split_borders(loop.body, context, splits=splits)),) if loop else ()


def _has_nested_margins(loop: For) -> bool:
    """Whether a margin has another in it, as under two pads. It becomes linear only in the other's interior."""
    return any(loop.variable in inner.symbols for margin in _margins(loop) for inner in _clamped(margin))


def _ranges(loop: For) -> list[tuple[Index, Index]]:
    """The ranges before, of and after a loop's interior. Empty if it has no borders, or is better left whole."""
    inner = [statement for statement in walk(loop.body) if isinstance(statement, For)]
    if loop.step != ONE or not all(map(_is_scalar, walk(loop.body)) if loop.keeps_structure else map(_is_short, inner)):
        return []
    firsts, ends = [], []
    for margin in dict.fromkeys(_margins(loop)):
        least = _least(margin, inner) if loop.variable in margin.symbols else None
        slope = least and least.slope(loop.variable)
        if least and slope and slope.constant and least.symbols.isdisjoint(symbols_defined(loop.body)):
            rest = least.substitute({loop.variable: ZERO})
            if slope.constant > 0:
                firsts.append(ceildiv(-rest, slope))
            else:
                ends.append(rest // -slope + 1)
    firsts = [first for first in firsts if not at_most(first, loop.start)]
    ends = [end for end in ends if not at_most(loop.stop, end)]
    is_window = _is_short(loop) and any(bound.constant is None for bound in (*firsts, *ends))  # better unrolled
    if not (firsts or ends) or is_window or jumps_out_of(loop.body):
        return []
    first, end = maximum(loop.start, *firsts), minimum(loop.stop, *ends)
    before = minimum(loop.stop, maximum(*firsts)) if firsts else loop.start
    return [(loop.start, before), (first, end), (maximum(first, minimum(*ends)) if ends else loop.stop, loop.stop)]


def _is_short(loop: For) -> bool:
    return loop.trips.constant is not None and loop.trips.constant <= _SHORT


def _is_scalar(statement: Statement) -> bool:
    if isinstance(statement, For):
        return statement.keeps_structure and is_innermost(statement)
    return (
        not statement.buffer.rank if isinstance(statement, Alloc) else isinstance(statement, Check | If | Let | Store)
    )


def _margins(loop: For) -> Iterator[Index]:
    for statement in walk(loop.body):
        if isinstance(statement, If) and statement.margin is not None:
            yield statement.margin
        if loop.keeps_structure:
            # Around another loop, a subscript that wraps costs next to nothing.
            subscripts = (at for place in places_of(statement) for at in place.position if is_innermost(loop))
            yield from (margin for at in subscripts for margin in _of_subscript(at, loop.variable))
            if not isinstance(statement, Check):
                tests = (node for node in nodes(expressions_of(statement)) if isinstance(node, Apply))
                yield from (margin for test in tests for margin in _of_comparison(test, loop))
        elif not isinstance(statement, For):
            yield from (margin for at in indices_used(statement) for margin in _clamped(at))


def _of_comparison(test: Apply, loop: For) -> Iterator[Index]:
    """A test such as `j > 0` or `j == n - 1` has one outcome in all but a few iterations at an end."""
    if test.op not in ("lt", "le", "gt", "ge", "eq", "ne"):
        return
    left, right = map(as_index, test.operands)
    if left is None or right is None or not (fits(left) and fits(right)):
        return
    if (slope := (left - right).slope(loop.variable)) is not None and slope.constant in (1, -1):
        past = (left - right) * slope  # how far the counter is past where the sides are equal
        is_strict = test.op in (("lt", "ge") if slope == ONE else ("gt", "le"))  # so it flips at 0, and not at 1
        if -_FEW <= _or(past.substitute({loop.variable: loop.start}).constant, 1) <= 0:
            yield past - (not is_strict)
        elif 0 <= _or(past.substitute({loop.variable: loop.stop - 1}).constant, -1) <= _FEW:
            yield -past - (is_strict or test.op in ("eq", "ne"))


def _or(number: int | None, default: int) -> int:
    return default if number is None else number


def _of_subscript(at: Index, variable: Symbol) -> Iterator[Index]:
    """In the interior of `min(j + 1, n - 1)` or `max(j - 1, 0)`, the operand that moves is the one chosen."""
    atom = next((each for each in at.compounds if each == at.atom and each.kind != "div"), None)
    moving = [operand for operand in atom.args if variable in operand.symbols] if atom else []
    if not atom or len(moving) != 1:
        yield from _clamped(at)
        return
    yield from ((moving[0] - other) * (1 if atom.kind == "max" else -1) for other in atom.args if other != moving[0])
    yield from _of_subscript(moving[0], variable)


def _clamped(at: Index) -> Iterator[Index]:
    for atom in at.compounds:
        if atom.kind == "max" and len(atom.args) == 2 and ZERO in atom.args:
            yield -sum(atom.args, ZERO)
        yield from (margin for argument in atom.args for margin in _clamped(argument))


def _least(margin: Index, inner: list[For]) -> Index | None:
    """The margin's minimum over all iterations of the inner loops, if that can be found."""
    for loop in reversed(inner):
        if (slope := margin.slope(loop.variable)) is None or slope.constant is None:
            return None
        margin = margin.substitute({loop.variable: loop.start if slope.constant > 0 else loop.stop - 1})
    return margin
