"""Keeps an author's integers, which wrap at 64 bits, from misleading the prover, which knows no wrapping.

Sums and products are the same in both worlds, modulo 2^64, so they stay polynomials. Whatever depends on order (a
minimum, a quotient, a bound, a check) first makes its operand `exact`: one that may have wrapped becomes an atom of
which nothing is known.

An integer `cannot_overflow` if it stays within 2^61, so that the compiler can add a few of them. Data and Scalars can.
"""

from __future__ import annotations

from tilec.ir.builder import current
from tilec.ir.index import ZERO, Atom, Index, Symbol, at_most, ceildiv, index, maximum, minimum, product, wrapped
from tilec.ir.tile import LARGEST_AXIS, SAFE_MAGNITUDE

# How far an integer can go below 0 and above it, in terms of the sizes of axes. None is unbounded.
_Range = tuple[Index | None, Index | None]


def overflow_safe(value: Index) -> Index:
    """The same integer, in a form whose value over all integers is the one that it has in 64 bits."""
    if value.constant is not None or value.atom or value in current().checked_sizes:
        return value
    return value if cannot_overflow(value) or _is_enclosed(value) else wrapped(value)


def as_address(value: Index) -> Index:
    """The same integer as a position in memory, still linear in the loop indices where it can be.

    The prover learns nothing of its unbounded terms, so it can show only that two positions differ by a bounded amount.
    """
    if overflow_safe(value) == value:
        return value
    bounded, unbounded = _split_terms(value)
    opaque = (product(_opaque(atom) for atom in monomial) * factor for monomial, factor in unbounded.terms.items())
    return sum(opaque, bounded if cannot_overflow(bounded) else wrapped(bounded))


def cannot_overflow(value: Index) -> bool:
    """Whether the value stays within SAFE_MAGNITUDE. A build may assume so of its sizes; other calls get another."""
    builder, (bounded, unbounded) = current(), _split_terms(value)
    magnitude = _magnitude(_range_of(bounded))
    if magnitude is None or not (
        at_most(-SAFE_MAGNITUDE // 2, unbounded) and at_most(unbounded, SAFE_MAGNITUDE // 2)
    ):  # as a remainder is
        return False
    magnitude += 0 if unbounded == 0 else SAFE_MAGNITUDE // 2
    if magnitude.evaluate(dict.fromkeys(magnitude.symbols, LARGEST_AXIS)) <= SAFE_MAGNITUDE:
        return True
    if builder.assumed_no_overflow is None or magnitude.evaluate(dict.fromkeys(magnitude.symbols, 2)) > SAFE_MAGNITUDE:
        return False
    builder.assumed_no_overflow[magnitude] = None
    return True


def bound_magnitude(symbol: Symbol, like: Index) -> None:
    """Records that a symbol is never further from 0 than `like` is, though its bounds do not say so."""
    magnitude = _magnitude(_range_of(like))
    current().ranges[symbol] = (ZERO if at_most(0, symbol) else magnitude, magnitude)


def rounded_up(numerator: Index, divisor: Index) -> Index:
    """The quotient of two exact integers, rounded up, with no step that can wrap."""
    if not cannot_overflow(numerator) or not cannot_overflow(divisor):
        remainder = numerator % divisor
        return numerator // divisor + minimum(1, maximum(remainder, -remainder))
    return ceildiv(numerator, divisor) if (divisor.constant or 0) > 0 else -(-numerator // divisor)


def _is_enclosed(value: Index) -> bool:
    """Whether the prover can hold it within a few sizes of 0, as it can an index of a loop with clamped bounds."""
    limit = sum(map(index, current().axes), index(SAFE_MAGNITUDE))
    return at_most(-limit, value) and at_most(value, limit)


def _split_terms(value: Index) -> tuple[Index, Index]:
    """The terms whose range is known, and the others."""
    bounded = Index({m: c for m, c in value.terms.items() if all(None not in _range_of_atom(atom) for atom in m)})
    return bounded, value - bounded


def _opaque(atom: Atom) -> Index:
    """The atom, hidden from the prover if it is bounded on one side only."""
    is_free = isinstance(atom, Symbol) and atom.lower is None and atom.upper is None
    return index(atom) if is_free or None not in _range_of_atom(atom) else wrapped(index(atom))


def _total(ranges: list[Index | None]) -> Index | None:
    known = [bounds for bounds in ranges if bounds is not None]
    return sum(known, ZERO) if len(known) == len(ranges) else None


def _least(ranges: list[Index | None]) -> Index | None:
    known = (bounds for bounds in ranges if bounds is not None)
    return min(known, key=lambda bounds: bounds.evaluate(dict.fromkeys(bounds.symbols, LARGEST_AXIS)), default=None)


def _magnitude(bounds: _Range) -> Index | None:
    return _total(list(bounds))


def _range_of(value: Index) -> _Range:
    terms: list[_Range] = []
    for monomial, coefficient in value.terms.items():
        ranges = [_range_of_atom(atom) for atom in monomial]
        below, above = ranges[0] if len(ranges) == 1 else _range_of_product(ranges)
        below, above = (side and side * abs(coefficient) for side in (below, above))
        terms.append((below, above) if coefficient > 0 else (above, below))
    return _total([below for below, _ in terms]), _total([above for _, above in terms])


def _range_of_product(factors: list[_Range]) -> _Range:
    magnitudes = [magnitude for bounds in factors if (magnitude := _magnitude(bounds)) is not None]
    if len(magnitudes) < len(factors):
        return None, None
    return ZERO if all(below == 0 for below, _ in factors) else product(magnitudes), product(magnitudes)


def _range_of_atom(atom: Atom) -> _Range:
    ranges = current().ranges
    if atom not in ranges:
        ranges[atom] = _measured(atom)
    return ranges[atom]


def _measured(atom: Atom) -> _Range:
    if isinstance(atom, Symbol):
        if atom in current().axes:
            return ZERO, index(atom)
        if atom in current().derived:
            return _range_of(current().derived[atom])
        return atom.lower and _range_of(atom.lower)[0], atom.upper and _range_of(atom.upper)[1]
    belows, aboves = map(list, zip(*map(_range_of, atom.args), strict=True))
    match atom.kind:
        case "min":
            return _total(belows), _least(aboves)
        case "max":
            return _least(belows), _total(aboves)
        case "div":
            magnitude = _magnitude((belows[0], aboves[0]))
            return (belows[0], aboves[0]) if belows[1] == 0 else (magnitude, magnitude)
    return None, None
