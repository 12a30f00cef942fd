"""Cuts loops into tiles: those that the author asks for, and those that accuracy or the caches do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.analysis.dependence import analyse
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import at_most, counter, index, minimum
from tilec.ir.loop_walks import Rewriter, is_innermost, map_blocks
from tilec.ir.loops import Block, For, Statement
from tilec.lower.sums import TERMS_PER_LANE, summed_in_a_run, wide_sums
from tilec.lower.transposes import SIDE, read_down_columns, with_operands_turned

_VECTORS_PER_GOOD_TILE = 4


def tile_loops(function: loops.Function, context: Context) -> loops.Function:
    return replace(function, body=_tiled(function.body, context))


def _tiled(block: Block, context: Context) -> Block:
    return tuple(new for statement in block for new in _tile_statement(statement, context))


def _tile_statement(statement: Statement, context: Context) -> Iterator[Statement]:
    if not isinstance(statement, For) or statement.origin != "axis":
        yield map_blocks(statement, lambda inner: _tiled(inner, context))
        return
    band = _band(statement)
    sizes = _sizes(band, context)
    if any(sizes):
        described = " x ".join(str(size or "all") for size in sizes)
        narrow = is_innermost(band[-1]) and 0 < (band[-1].tile or 0) < _VECTORS_PER_GOOD_TILE * context.target.lanes
        advice = "so narrow a tile spends its time starting and ending loops; widen it, or run tilec tune"
        names = " x ".join(loop.variable.name for loop in band)
        context.note(statement.span, "tiled", f"{names} by {described}", advice if narrow else None)
    outer, inner, body = [], [], band[-1].body
    for loop, size in zip(band, sizes, strict=True):
        blocks, within = strip_mine(replace(loop, body=body), size) if size else (None, replace(loop, body=body))
        body = within.body
        inner.append(within)
        outer.append(blocks)
    tiles = [blocks for blocks in outer if blocks]
    if len(band) == 1 and wide_sums(inner[0]):
        run = (map_blocks(s, lambda nested: _tiled(nested, context)) for s in summed_in_a_run(inner[0]))
        yield from _wrapped(tiles, tuple(run))
        return
    body = _tiled(body, context)
    if _transposes(band) and context.target.lanes > 1:
        *inner, rows, columns = inner
        body = with_operands_turned(replace(rows, body=(replace(columns, body=body),)))
    # An axis that is not cut stays outside the tiles of later ones.
    uncut = next((at for at, size in enumerate(sizes) if size), len(sizes))
    yield from _wrapped([*inner[:uncut], *tiles, *inner[uncut:]], body)


def _wrapped(nest: list[For], body: Block) -> Block:
    for loop in reversed(nest):
        body = (replace(loop, body=body),)
    return body


def _band(loop: For) -> list[For]:
    """The loop and those perfectly nested in it, as long as they can change places."""
    band = [loop]
    while _is_free(band[-1]) and len(band[-1].body) == 1:
        (inner,) = band[-1].body
        if not isinstance(inner, For) or inner.origin != "axis" or not _is_free(inner):
            break
        band.append(inner)
    return band


def _is_free(loop: For) -> bool:
    verdict = analyse(loop)
    return not verdict.obstacle and not verdict.accumulators


def _sizes(band: list[For], context: Context) -> list[int | None]:
    sizes = [loop.tile for loop in band]
    if _transposes(band):
        sizes[-2:] = SIDE, SIDE
    if len(band) == 1 and wide_sums(band[0]):
        longest = TERMS_PER_LANE * (context.target.lanes if is_innermost(band[0]) else 1)
        sizes = [min(sizes[0] or longest, longest)]
    return [size if size and not at_most(loop.stop, size) else None for loop, size in zip(band, sizes, strict=True)]


def _transposes(band: list[For]) -> bool:
    ours = len(band) > 1 and is_innermost(band[-1]) and not any(loop.tile for loop in band)
    return ours and bool(read_down_columns(*band[-2:]))


def strip_mine(loop: For, size: int) -> tuple[For, For]:
    """The loop over blocks, with no body yet, and the loop within one. The step must be 1."""
    first = counter(f"{loop.variable.name}_block", loop.stop, loop.start)
    stop = minimum(loop.stop, index(first) + size)
    variable = counter(loop.variable.name, stop, index(first))
    body = Rewriter({loop.variable: index(variable)}).block(loop.body)
    blocks = For(first, loop.start, loop.stop, index(size), (), loop.span, "blocks")
    return blocks, replace(loop, variable=variable, start=index(first), stop=stop, body=body, tile=None)
