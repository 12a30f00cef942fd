"""Copies a small operand that a nest reads many times over, so that its elements lie along the nest's lanes.

nest h, w, c, i:                                nest i, c: along[i, c] = weight[c, i]
    y[h, w, c] += x[h, w + i, c] * weight[c, i]     ->      nest h, w, c, i: ... * along[i, c]
"""

from __future__ import annotations

import math
from dataclasses import replace

from tilec.analysis.dependence import buffers_changed
from tilec.analysis.estimates import typical
from tilec.analysis.locality import streams_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, at_most, minimum
from tilec.ir.loop_traversal import cloned, expressions_of, map_expressions, nodes, symbols_defined, walk
from tilec.ir.loops import AnyNest, Apply, Expression, Load, Statement, Store
from tilec.ir.nests import Axis, Nest
from tilec.lower.products.operands import block_for

_FEWEST_USES = 256
_FEWEST_LANES = 8


def with_repacked_operands(nest: AnyNest, context: Context) -> list[Statement]:
    """The statements that make the copies, and then the nest."""
    if len(nest.axes) < 3 or (lanes := _likely_lanes(nest)) is None:
        return [nest]
    if any(isinstance(statement, loops.Check) for statement in walk(nest.body)):  # a load may rely on it
        return [nest]
    changing = buffers_changed(nest)
    inner, statements = set(symbols_defined(nest.body)), []
    copies: dict[Expression, Expression] = {}
    loads = (node for s in nest.body for node in nodes(expressions_of(s)) if isinstance(node, Load) and node.position)
    for load in dict.fromkeys(loads):
        address = load.buffer.address(load.position)
        symbols = {symbol for at in load.position for symbol in at.symbols}
        others = [axis for axis in nest.axes if axis.variable not in symbols]
        if load.buffer in changing or symbols & inner or lanes in others or address.slope(lanes.variable) == ONE:
            continue
        followed = sorted((axis for axis in nest.axes if axis not in others), key=lambda axis: axis is lanes)
        is_small = all(axis is lanes or axis.kind != "parallel" for axis in followed)
        uses = math.prod(typical(axis.extent) for axis in others)
        if is_small and context.decide(nest.span, f"repack {load.buffer.name}", uses >= _FEWEST_USES):
            copy = copies[load] = block_for(f"{load.buffer.name}_along", load.buffer.dtype, [(a,) for a in followed])
            axes = tuple(replace(axis, kind="parallel", tile=None) for axis in followed)
            filling = cloned((Nest(axes, (Store(copy.buffer, copy.position, load, nest.span),), nest.span),))
            used = minimum(1, *(axis.extent for axis in others))  # otherwise the load need not be in bounds
            guarded = filling if at_most(1, used) else (loops.If(loops.less(ZERO, used), filling, nest.span),)
            statements += [loops.Alloc(copy.buffer, nest.span), *guarded]
            context.note(nest.span, "stored", f"`{load.buffer.name}` is copied, to lie along {lanes.variable.name}")

    def redirected(expression: Expression) -> Expression:
        if isinstance(expression, Apply):
            return expression.of(tuple(map(redirected, expression.operands)))
        return copies.get(expression, expression)

    body = tuple(map_expressions(statement, redirected) for statement in nest.body)
    return [*statements, replace(nest, body=body) if copies else nest]


def _likely_lanes(nest: AnyNest) -> Axis | None:
    """The axis likely to be vectorised: the parallel one that is stored along, if the largest operand is contiguous."""
    axis = next((axis for axis in reversed(nest.axes) if axis.kind == "parallel"), None)
    if axis is None or typical(axis.extent) < _FEWEST_LANES:
        return None
    reads = [s for s in streams_of(nest.body, [other.variable for other in nest.axes]) if not s.is_store]
    widest = max(reads, key=lambda stream: len(stream.strides), default=None)
    return axis if widest and widest.strides.get(axis.variable) == widest.element_bytes else None
