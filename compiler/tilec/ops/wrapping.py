"""Keeps an author's integers, which wrap at 64 bits, from misleading the prover, which knows no wrapping.

Sums and products are the same in both worlds, modulo 2^64, so they stay polynomials. Whatever depends on order (a
minimum, a quotient, a bound, a check) first makes its operand `exact`: one that may have wrapped becomes an atom of
which nothing is known.

An integer is *tame* if it stays within 2^61, so that the compiler can add a few of them. Data and Scalars are not.
"""

from __future__ import annotations

from tilec.ir.builder import current
from tilec.ir.index import ZERO, Atom, Index, Symbol, at_most, ceildiv, index, maximum, minimum, product, wrapped
from tilec.ir.tile import LARGEST_AXIS, TAME

# How far an integer reaches below 0 and above it, in terms of the sizes of axes. None is out of sight.
_Reach = tuple[Index | None, Index | None]


def exact(value: Index) -> Index:
    """The same integer, in a form whose value over all integers is the one that it has in 64 bits."""
    if value.constant is not None or value.atom or value in current().fitting:
        return value
    return value if is_tame(value) or _is_enclosed(value) else wrapped(value)


def as_address(value: Index) -> Index:
    """The same integer as a position in memory, still linear in the loop indices where it can be.

    The prover learns nothing of its wild terms, so all that it can show is that two positions differ by a tame amount.
    """
    if exact(value) == value:
        return value
    tame, wild = _parted(value)
    hidden = (product(_hidden(atom) for atom in monomial) * factor for monomial, factor in wild.terms.items())
    return sum(hidden, tame if is_tame(tame) else wrapped(tame))


def is_tame(value: Index) -> bool:
    """Where that depends on the sizes, the build may assume it. A call that breaks the assumption gets another."""
    builder, (tame, wild) = current(), _parted(value)
    magnitude = _magnitude(_reach(tame))
    if magnitude is None or not (at_most(-TAME // 2, wild) and at_most(wild, TAME // 2)):  # as a remainder is
        return False
    magnitude += 0 if wild == 0 else TAME // 2
    if magnitude.evaluate(dict.fromkeys(magnitude.symbols, LARGEST_AXIS)) <= TAME:
        return True
    if builder.assumed_tame is None or magnitude.evaluate(dict.fromkeys(magnitude.symbols, 2)) > TAME:
        return False
    builder.assumed_tame[magnitude] = None
    return True


def set_reach(symbol: Symbol, like: Index) -> None:
    """For a symbol that is never further from 0 than `like` is, though its bounds do not say so."""
    magnitude = _magnitude(_reach(like))
    current().reaches[symbol] = (ZERO if at_most(0, symbol) else magnitude, magnitude)


def rounded_up(numerator: Index, divisor: Index) -> Index:
    """The quotient of two exact integers, rounded up, with no step that can wrap."""
    if not is_tame(numerator) or not is_tame(divisor):
        remainder = numerator % divisor
        return numerator // divisor + minimum(1, maximum(remainder, -remainder))
    return ceildiv(numerator, divisor) if (divisor.constant or 0) > 0 else -(-numerator // divisor)


def _is_enclosed(value: Index) -> bool:
    """Whether the prover can hold it within a few sizes of 0, as it can an index of a loop with clamped bounds."""
    limit = sum(map(index, current().axes), index(TAME))
    return at_most(-limit, value) and at_most(value, limit)


def _parted(value: Index) -> tuple[Index, Index]:
    """The terms whose reach is known, and the wild ones."""
    tame = Index({m: c for m, c in value.terms.items() if all(None not in _reach_of_atom(atom) for atom in m)})
    return tame, value - tame


def _hidden(atom: Atom) -> Index:
    """A wild atom may be bounded on one side."""
    is_free = isinstance(atom, Symbol) and atom.lower is None and atom.upper is None
    return index(atom) if is_free or None not in _reach_of_atom(atom) else wrapped(index(atom))


def _total(reaches: list[Index | None]) -> Index | None:
    known = [reach for reach in reaches if reach is not None]
    return sum(known, ZERO) if len(known) == len(reaches) else None


def _least(reaches: list[Index | None]) -> Index | None:
    known = (reach for reach in reaches if reach is not None)
    return min(known, key=lambda reach: reach.evaluate(dict.fromkeys(reach.symbols, LARGEST_AXIS)), default=None)


def _magnitude(reach: _Reach) -> Index | None:
    return _total(list(reach))


def _reach(value: Index) -> _Reach:
    terms: list[_Reach] = []
    for monomial, coefficient in value.terms.items():
        reaches = [_reach_of_atom(atom) for atom in monomial]
        below, above = reaches[0] if len(reaches) == 1 else _reach_of_product(reaches)
        below, above = (side and side * abs(coefficient) for side in (below, above))
        terms.append((below, above) if coefficient > 0 else (above, below))
    return _total([below for below, _ in terms]), _total([above for _, above in terms])


def _reach_of_product(factors: list[_Reach]) -> _Reach:
    magnitudes = [magnitude for reach in factors if (magnitude := _magnitude(reach)) is not None]
    if len(magnitudes) < len(factors):
        return None, None
    return ZERO if all(below == 0 for below, _ in factors) else product(magnitudes), product(magnitudes)


def _reach_of_atom(atom: Atom) -> _Reach:
    reaches = current().reaches
    if atom not in reaches:
        reaches[atom] = _measured(atom)
    return reaches[atom]


def _measured(atom: Atom) -> _Reach:
    if isinstance(atom, Symbol):
        if atom in current().axes:
            return ZERO, index(atom)
        if atom in current().derived:
            return _reach(current().derived[atom])
        return atom.lower and _reach(atom.lower)[0], atom.upper and _reach(atom.upper)[1]
    belows, aboves = map(list, zip(*map(_reach, atom.args), strict=True))
    match atom.kind:
        case "min":
            return _total(belows), _least(aboves)
        case "max":
            return _least(belows), _total(aboves)
        case "div":
            magnitude = _magnitude((belows[0], aboves[0]))
            return (belows[0], aboves[0]) if belows[1] == 0 else (magnitude, magnitude)
    return None, None
