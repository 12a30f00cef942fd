"""Guesses at sizes that are known only at run time. They steer choices, and never what a kernel means."""

from __future__ import annotations

from functools import lru_cache

from tilec.ir.index import Index, Symbol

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
    return max(size.evaluate(values | moving), size.evaluate(values | halfway))


def _is_data(symbol: Symbol) -> bool:
    return symbol.lower is None and symbol.upper is None and not symbol.at_launch


def _typical_symbol(symbol: Symbol) -> int:
    if symbol.typical is not None:
        return typical(symbol.typical)
    if symbol.upper is None:
        return _ARGUMENT if symbol.lower is None and symbol.at_launch else LONG
    return min(LONG, typical(symbol.upper) // (2 if symbol.at_launch else 1))
