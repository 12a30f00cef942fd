"""Guesses at sizes that are known only at run time. They steer choices, and never what a kernel means."""

from __future__ import annotations

from functools import lru_cache

from tilec.ir.index import ZERO, Compound, Index, Symbol

LONG = 1024
_FROM_DATA = 12
_ARGUMENT = 128  # an integer argument, which is as often a window or a count of steps as a size


@lru_cache(maxsize=4096)
def typical(size: Index) -> int:
    """A guess at the run-time value of a size, for the cost model."""
    if size.constant is not None:
        return size.constant
    values = {symbol: _typical_symbol(symbol) for symbol in size.symbols}
    # Data may cancel, as the two ends of a row do. Those that come later are taken for larger.
    unknown = sorted((symbol for symbol in values if _is_data(symbol)), key=lambda symbol: symbol.key)
    values |= {symbol: _FROM_DATA * (1 + k) for k, symbol in enumerate(unknown)}
    # An author's tiles are whole where a loop starts, while a triangle grows as it goes on.
    moving = {s: typical(s.lower) for s in values if s.lower is not None and s.typical is None and not s.at_launch}
    halfway = {symbol: (start + values[symbol]) // 2 for symbol, start in moving.items()}

    def guess(windows: list[Symbol]) -> int:
        known = values | {symbol: min(values[symbol], _ARGUMENT) for symbol in windows if symbol.typical is None}
        return max(size.evaluate(known | moving), size.evaluate(known | halfway))

    # Of two sizes, the one that is taken from the other is a window's. Guesses that cancel must not make a loop short.
    plain = guess(_subtracted(size))
    return plain if plain > 1 else max(plain, guess(_subtracted_anywhere(size)))


def _subtracted(size: Index) -> list[Symbol]:
    atom = size.atom
    if isinstance(atom, Compound):
        return [symbol for operand in atom.args for symbol in _subtracted(operand)] if atom.kind == "max" else []
    slopes = {symbol: (size.slope(symbol) or ZERO).constant or 0 for symbol in size.symbols if symbol.at_launch}
    return [symbol for symbol, slope in slopes.items() if slope < 0] if max(slopes.values(), default=0) > 0 else []


def _subtracted_anywhere(size: Index) -> list[Symbol]:
    operands = (operand for atom in size.compounds for operand in atom.args)
    return _subtracted(size) + [symbol for operand in operands for symbol in _subtracted_anywhere(operand)]


def _is_data(symbol: Symbol) -> bool:
    return symbol.lower is None and symbol.upper is None and not symbol.at_launch


def _typical_symbol(symbol: Symbol) -> int:
    if symbol.typical is not None:
        return typical(symbol.typical)
    if symbol.at_launch and (symbol.lower is None or (symbol.lower.constant or 0) < 0):
        return _ARGUMENT
    if symbol.upper is None:
        return LONG
    return min(LONG, typical(symbol.upper) // (2 if symbol.at_launch else 1))
