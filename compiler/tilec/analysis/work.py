"""Estimates of how much work statements are, in cheap operations on single elements."""

from __future__ import annotations

from collections.abc import Iterable

from tilec.ir import loops
from tilec.ir.index import Index, Symbol, ceildiv, index, maximum, minimum
from tilec.ir.loop_traversal import expressions_of, nodes

_UNKNOWN = index(256)
# In multiply-adds: for each tile and pair of channels, for each filter, and for each tile and channel.
_WINOGRAD_PRODUCTS, _FILTER_TRANSFORM, _INPUT_TRANSFORM, _OUTPUT_TRANSFORM = 42, 3000, 700, 500
_TILES_TO_HIDE_MEMORY = 20


def cost_of(statements: Iterable[loops.Statement]) -> int:
    """The cost of the statements' own expressions, not counting their bodies."""
    total = 0
    for statement in statements:
        in_memory = isinstance(statement, loops.Store) and statement.buffer.rank
        total += bool(in_memory or isinstance(statement, loops.Check) or getattr(statement, "combine", None))
        for node in nodes(expressions_of(statement)):
            is_load = isinstance(node, loops.Load) and node.buffer.rank > 0
            total += node.cost if isinstance(node, loops.Apply) else is_load
    return total


def work_of(block: loops.Block) -> Index:
    """The work of a block, in symbols defined outside it. A loop's first iteration stands for all of them."""
    total = index(cost_of(block))
    for statement in reversed(block):
        match statement:
            case loops.For(independent_work=Index() as work):
                total += work
            case loops.For():
                total += _over_all_trips(statement)
            case loops.If():
                total += work_of(statement.body) + work_of(statement.otherwise)
            case loops.Forever():
                total += work_of(statement.body) * 16
            case loops.Call():
                total += statement.work
            case loops.Let() if statement.symbol in total.symbols:
                total = total.substitute({statement.symbol: _typical(statement.symbol, statement.value)})
    return total


def _over_all_trips(loop: loops.For) -> Index:
    first, length = work_of(loop.body).substitute({loop.variable: loop.start}), loop.stop - loop.start
    # The extents of a loop's tiles add up to its length.
    if (extent := minimum(loop.step, length).atom) and (per_element := first.split(extent)[0]) != 0 and loop.step != 1:
        return per_element * length
    return first * loop.trips


def _typical(symbol: Symbol, value: loops.Expression) -> Index:
    if isinstance(value, loops.IndexValue):
        return value.index
    return _UNKNOWN if symbol.upper is None else symbol.upper


def winograd_saving(
    images: Index, height: Index, width: Index, channels: Index, outputs: Index, *, frozen: bool
) -> Index:
    """The multiply-adds, or the time of as many, that Winograd's algorithm saves a 3x3 convolution. It may be negative.

    Its filters are four times as large, so few tiles wait for memory. Unless `frozen`, each call makes them.
    """
    tiles, filters = images * ceildiv(height, 4) * ceildiv(width, 4), channels * outputs
    products = _WINOGRAD_PRODUCTS * maximum(tiles, _TILES_TO_HIDE_MEMORY) + (0 if frozen else _FILTER_TRANSFORM)
    transforms = tiles * (_INPUT_TRANSFORM * (channels + 8) + _OUTPUT_TRANSFORM * outputs)
    return filters * (9 * images * height * width - products) - transforms
