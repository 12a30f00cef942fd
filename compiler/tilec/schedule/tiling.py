"""Reshapes perfectly nested loops: collapses those that are contiguous in memory, and tiles others."""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.dependence import analyse, jumps_out_of
from tilec.analysis.estimates import typical
from tilec.analysis.locality import streams_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, at_most, counter, index
from tilec.ir.loop_traversal import Rewriter, expressions_of, is_innermost, map_blocks, nodes, walk
from tilec.ir.loops import Block, For, Statement
from tilec.lower.axes import strip_mine

_ALONG, _ACROSS = 256, 64  # the sides of a tile that is read along one axis and written along the other
_LONG_ENOUGH = 256
_VECTORS_PER_GOOD_TILE = 4


def in_tiles(block: Block, context: Context) -> Block:
    return _cut(_collapse_all(block, context, in_loop=False), context)


def _collapse_all(block: Block, context: Context, *, in_loop: bool) -> Block:
    def collapse(statement: Statement) -> Statement:
        inside = in_loop or (isinstance(statement, For) and statement.keeps_structure)
        outer = map_blocks(statement, lambda inner: _collapse_all(inner, context, in_loop=inside))
        match outer:
            case For(body=(For() as inner,)) if _can_collapse(outer, inner):
                # Inside an author's loop, a longer row makes its iterations harder to tell apart.
                if context.decide(inner.span, "collapse", not in_loop or typical(inner.trips) < _LONG_ENOUGH):
                    return _collapsed(outer, inner, context)
        return outer

    return tuple(map(collapse, block))


def _can_collapse(outer: For, inner: For) -> bool:
    """Whether two loops' indices appear only in addresses, each of which steps from a row's end to the next's start."""
    variables = {outer.variable, inner.variable}
    if inner.start != ZERO or any(s.step != ONE or s.schedule.tile or s.keeps_structure for s in (outer, inner)):
        return False
    if outer.variable in inner.stop.symbols or not at_most(0, inner.stop) or jumps_out_of(inner.body):
        return False
    for statement in walk(inner.body):
        if isinstance(statement, loops.Call) or (isinstance(statement, For) and variables & statement.trips.symbols):
            return False
        for node in (statement, *nodes(expressions_of(statement))):
            if isinstance(node, loops.IndexValue) and variables & node.index.symbols:
                return False
            if isinstance(node, loops.Load | loops.Store):
                address = node.buffer.address(node.position)
                across = address.slope(inner.variable)
                if across is None or variables & across.symbols or address.slope(outer.variable) != across * inner.stop:
                    return False
    return True


def _collapsed(outer: For, inner: For, context: Context) -> For:
    """The two loops as one. Positions become quotients and remainders, which cancel in the addresses."""
    start, stop = outer.start * inner.stop, outer.stop * inner.stop
    variable = counter("element", stop, start)
    context.note(inner.span, "ordered", f"{outer.variable.name} and {inner.variable.name} run as one long row")
    both = {outer.variable: index(variable) // inner.stop, inner.variable: index(variable) % inner.stop}
    return replace(inner, variable=variable, start=start, stop=stop, body=Rewriter(both).block(inner.body))


def _cut(block: Block, context: Context) -> Block:
    return tuple(
        _cut_band(s, context) if isinstance(s, For) else map_blocks(s, lambda b: _cut(b, context)) for s in block
    )


def _cut_band(loop: For, context: Context) -> Statement:
    band = [loop]
    while len(band[-1].body) == 1 and isinstance(inner := band[-1].body[0], For):
        band.append(inner)
    crossing = None if any(other.schedule.tile for other in band) else _crossing(band)
    if not (crossing or any(other.schedule.tile for other in band)) or loop.keeps_structure or loop.step != ONE:
        return map_blocks(loop, lambda inner: _cut(inner, context))
    free = band[: next((k for k, other in enumerate(band) if not _is_free(other)), len(band)) or 1]
    body, sizes = free[-1].body, {other.variable: other.schedule.tile for other in free}
    if crossing and free == band:
        # The lanes then go along most of the tensors, and squares of the others are transposed.
        free = [*(other for other in band[:-1] if other is not crossing), band[-1], crossing]
        for other, side in ((band[-1], _ALONG), (crossing, _ACROSS)):
            sizes[other.variable] = context.size(loop.span, f"tile of {other.variable.name}", side)
    cuts = [size if (size := sizes[other.variable]) and not at_most(other.trips, size) else None for other in free]
    _note(free, cuts, context)
    blocks, within = [], []
    for other, size in zip(free, cuts, strict=True):
        whole = replace(other, body=body, schedule=replace(other.schedule, tile=None))
        outside, inside = strip_mine(whole, size) if size else (None, whole)
        body = inside.body
        blocks += [outside] if outside else []
        within.append(inside)
    # An axis that is not cut stays outside the tiles of later ones.
    uncut = next((at for at, size in enumerate(cuts) if size), len(cuts))
    body = _cut(body, context)
    for other in reversed([*within[:uncut], *blocks, *within[uncut:]]):
        body = (replace(other, body=body),)
    return body[0]


def _crossing(band: list[For]) -> For | None:
    """An outer loop along which some tensor is contiguous, though the innermost one jumps through it."""
    if len(band) < 2 or not is_innermost(band[-1]) or at_most(band[-1].trips, _ACROSS // 2):
        return None
    outer = {loop.variable: loop for loop in band[:-1]}
    for stream in streams_of(band[-1].body, [loop.variable for loop in band]):
        is_contiguous = stream.strides[stream.fastest] == stream.element_bytes
        if band[-1].variable in stream.strides and stream.fastest in outer and is_contiguous:
            return outer[stream.fastest]
    return None


def _is_free(loop: For) -> bool:
    """Whether it can change places with the loops around it."""
    if loop.keeps_structure or loop.step != ONE:
        return False
    verdict = analyse(loop)
    return not verdict.obstacle and not verdict.accumulators


def _note(band: list[For], sizes: list[int | None], context: Context) -> None:
    if any(sizes):
        width = band[-1].schedule.tile or 0
        narrow = is_innermost(band[-1]) and 0 < width < _VECTORS_PER_GOOD_TILE * context.target.lanes
        advice = "so narrow a tile spends its time starting and ending loops; widen it, or run tilec tune"
        names, described = " x ".join(loop.variable.name for loop in band), " x ".join(str(s or "all") for s in sizes)
        context.note(band[0].span, "tiled", f"{names} by {described}", advice if narrow else None)
