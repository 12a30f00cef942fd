"""Walks a contiguous elementwise nest as one long row, so that a short last axis does not leave lanes empty.

Strides are known only at run time. The nest stays, and its extents become 1 and rows * columns when that is right.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from tilec.analysis.dependence import accesses, analyse
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.dtypes import INT64
from tilec.ir.index import ONE, ZERO, Index, Symbol, at_most, counter, index
from tilec.ir.loop_walks import Rewriter, expressions_of, is_innermost, map_blocks, nodes, symbols_defined
from tilec.ir.loops import Block, For, IndexValue, Statement, apply, compare

_LONG_ENOUGH = 256


def flatten(function: loops.Function, _: Context) -> loops.Function:
    return replace(function, body=_flattened(function.body))


def _flattened(block: Block) -> Block:
    return tuple(new for statement in block for new in _flatten(statement))


def _flatten(statement: Statement) -> Iterator[Statement]:
    # Within a loop the longer row would look like an overlap with the next iteration, and cost it its threads.
    if not isinstance(statement, For):
        yield map_blocks(statement, _flattened)
        return
    nest = [statement]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], For):
        nest.append(inner)
    if len(nest) == 1 or not _is_plain(nest):
        yield statement
        return
    *outer, row = nest
    span, length, stops = row.span, row.stop, [loop.stop for loop in outer]
    addresses = [access.buffer.address(access.first) for access in accesses(row)]
    for at, loop in reversed(list(enumerate(outer))):
        gaps = {(a.slope(loop.variable) or ZERO) - (a.slope(row.variable) or ZERO) * length for a in addresses}
        if any(a.slope(loop.variable) == ZERO and a.slope(row.variable) != ZERO for a in addresses):
            break
        tests = [compare("eq", IndexValue(gap), IndexValue(ZERO)) for gap in sorted(gaps, key=lambda gap: gap.key)]
        joined, count, longer = Symbol("joined", 0, 1), Symbol(f"{loop.variable.name}s", 0), Symbol("length", 0)
        yield loops.Let(joined, loops.change_lane(reduce(lambda a, b: apply("and", a, b), tests), INT64), span)
        yield loops.Let(count, IndexValue(_either(joined, ONE, loop.stop)), span)
        yield loops.Let(longer, IndexValue(length * _either(joined, loop.stop, ONE)), span)
        stops[at], length = index(count), index(longer)
    variables = [counter(loop.variable.name, stop) for loop, stop in zip(nest, [*stops, length], strict=True)]
    body = Rewriter({loop.variable: index(new) for loop, new in zip(nest, variables, strict=True)}).block(row.body)
    for loop, variable, stop in reversed(list(zip(nest, variables, [*stops, length], strict=True))):
        body = (replace(loop, variable=variable, stop=stop, body=body),)
    yield from body


def _either(flag: Symbol, if_set: Index, otherwise: Index) -> Index:
    return otherwise + (if_set - otherwise) * flag


def _is_plain(nest: list[For]) -> bool:
    """Whether positions serve only as addresses, linearly, and the order of the elements does not matter."""
    row, variables = nest[-1], {loop.variable for loop in nest}
    if any(loop.origin != "axis" or loop.tile for loop in nest) or at_most(_LONG_ENOUGH, row.stop):
        return False
    if not is_innermost(row) or symbols_defined(row.body):
        return False
    indices = [n.index for s in row.body for n in nodes(expressions_of(s)) if isinstance(n, IndexValue)]
    slopes = [a.buffer.address(a.first).slope(variable) for a in accesses(row) for variable in variables]
    if any(at is None or at.symbols & variables for at in indices + slopes):
        return False
    return not any(verdict.obstacle or verdict.accumulators for verdict in map(analyse, nest))
