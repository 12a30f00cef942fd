"""Works out the outline of a staged kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilec.ir import tile
from tilec.ir.index import Index, Symbol
from tilec.jit.cache.disk import Outline
from tilec.ops.primitives import has_windows


def outline_of(function: tile.Function) -> Outline:
    statements = list(tile.walk(function.body))
    values = [statement for statement in statements if isinstance(statement, tile.Value)]
    has_collectives = any(isinstance(statement, tile.Collective) for statement in statements)
    sizes = {size for value in values for size in value.shape} | {size for _, size in function.signature.derived}
    widths = [value.shape[-1].symbols for value in values if has_windows(value)]
    windows = frozenset[Symbol]().union(*widths) if widths else None
    return Outline(function.signature, _divisors(sizes), windows, has_collectives)


def _divisors(sizes: set[Index]) -> dict[Symbol, int]:
    divisors: dict[Symbol, int] = {}
    for symbol, divisor in (division for size in sizes for division in _divisions(size)):
        if symbol.at_launch:
            divisors[symbol] = math.lcm(divisors.get(symbol, 1), divisor)
    return divisors


def _divisions(size: Index) -> Iterator[tuple[Symbol, int]]:
    for atom in size.compounds:
        if atom.kind == "div" and len(atom.symbols) == 1 and (divisor := atom.args[1].constant or 0) > 1:
            yield from ((symbol, divisor) for symbol in atom.symbols)
        for operand in atom.args:
            yield from _divisions(operand)
