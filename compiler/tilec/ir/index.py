"""The index algebra: polynomials over symbols, minima, maxima and floor quotients.

Shapes, valid shapes, offsets, loop bounds and addresses are all an `Index`. Symbols carry their range, so
`nonnegative` can prove facts, and `minimum` and `maximum` drop the arguments that cannot win.

The algebra is that of all integers, and kernels compute it modulo 2^64. So whatever is compared, divided or used as a
bound must be known to fit in 64 bits, or be `wrapped`. For an author's integers, `ops/overflow.py` sees to that.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal, TypeVar

_T = TypeVar("_T")
_PROOF_STEPS = 300
_NO_SYMBOLS: frozenset[Symbol] = frozenset()
_creation_order = itertools.count(1)
_cached = lru_cache(maxsize=8192)  # passes ask the same few questions over and over


class Symbol:
    """An unknown integer in [lower, upper]. One that is known at launch may size memory. `typical` is only a guess."""

    size = 1

    def __init__(
        self,
        name: str,
        lower: IndexLike | None = None,
        upper: IndexLike | None = None,
        *,
        at_launch: bool = False,
        typical: IndexLike | None = None,
    ) -> None:
        self.typical = None if typical is None else index(typical)
        self.name = name
        self.lower = None if lower is None else index(lower)
        self.upper = None if upper is None else index(upper)
        self.at_launch = at_launch
        # Bounds mention only older symbols, so eliminating the newest first always ends.
        self.key: tuple[Any, ...] = (next(_creation_order), 0)
        self.symbols = frozenset([self])

    def __repr__(self) -> str:
        return self.name


class Compound:
    """The minimum or maximum of indices, the floor quotient of two (0 if the divisor is), or one cut to 64 bits."""

    def __init__(self, kind: Literal["min", "max", "div", "wrap"], args: tuple[Index, ...]) -> None:
        self.kind = kind
        self.args = args
        self.symbols: frozenset[Symbol] = frozenset().union(*(arg.symbols for arg in args))
        self.size: int = 1 + sum(arg.size for arg in args)
        newest = max(symbol.key[0] for symbol in self.symbols)
        self.key: tuple[Any, ...] = (newest, self.size, kind, tuple(arg.key for arg in args))
        self._hash = hash((kind, args))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Compound) and self._hash == other._hash and self.key == other.key

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(map(str, self.args))})"


Atom = Symbol | Compound
Monomial = tuple[Atom, ...]


def wrap(value: int) -> int:
    """The integer modulo 2^64, as a signed one."""
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


@_cached
def _measure(monomial: Monomial) -> tuple[tuple[Any, ...], frozenset[Symbol], int]:
    """The sort key, the symbols and the size of a monomial."""
    symbols = frozenset[Symbol]().union(*(atom.symbols for atom in monomial))
    return tuple(atom.key for atom in monomial), symbols, 1 + sum(atom.size for atom in monomial)


class Index:
    """An immutable polynomial in normal form, so `==` is equality under the ring laws."""

    __slots__ = ("_hash", "constant", "size", "symbols", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        keyed = []
        self.symbols = _NO_SYMBOLS
        self.size: int = 0
        for monomial, coefficient in terms.items():
            if coefficient:
                key, symbols, size = _measure(monomial)
                keyed.append((key, coefficient, monomial))
                if not symbols <= self.symbols:  # Sharing sets spares the garbage collector.
                    self.symbols = self.symbols | symbols if self.symbols else symbols
                self.size += size
        keyed.sort()
        self.terms: dict[Monomial, int] = {m: c for _, c, m in keyed}
        self.constant: int | None = None if self.symbols else self.terms.get((), 0)
        self._hash = hash(tuple(self.terms.items())) if self.constant is None else hash(self.constant)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self.terms == other.terms if isinstance(other, Index) else other is not None and self.constant == other

    def __add__(self, other: IndexLike) -> Index:
        return _sum(self, index(other), 1)

    def __mul__(self, other: IndexLike) -> Index:
        return _product(self, index(other))

    def __neg__(self) -> Index:
        return _sum(ZERO, self, -1)

    def __sub__(self, other: IndexLike) -> Index:
        return _sum(self, index(other), -1)

    def __rsub__(self, other: IndexLike) -> Index:
        return _sum(index(other), self, -1)

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: IndexLike) -> Index:
        divisor = index(other)
        by = divisor.constant
        if by == 1:
            return self
        if by == 0 or self == 0:
            return ZERO
        if by is not None and self.constant is not None:
            return index(wrap(self.constant // by))
        if by is not None and by > 0:
            whole = Index({m: c // by for m, c in self.terms.items() if c % by == 0})
            rest = self - whole * by
            if rest.constant is not None:
                return whole + rest.constant // by
            if nonnegative(rest) and at_most(rest, by - 1):
                return whole
        return index(Compound("div", (self, divisor)))

    def __mod__(self, other: IndexLike) -> Index:
        return self - self // other * other

    def __repr__(self) -> str:
        return self.format(str)

    def format(self, name: Callable[[Atom], str]) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms.items(), key=lambda term: (term[1] < 0, not term[0])):
            factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial) + list(map(name, monomial))
            text += (" - " if coefficient < 0 else " + ") + "*".join(factors)
        return ("-" if text.startswith(" -") else "") + text[3:] or "0"

    @property
    def key(self) -> tuple[Any, ...]:
        """For sorting."""
        return tuple([(_measure(monomial)[0], coefficient) for monomial, coefficient in self.terms.items()])

    @property
    def at_launch(self) -> bool:
        return all(symbol.at_launch for symbol in self.symbols)

    @property
    def atom(self) -> Atom | None:
        """The one symbol or compound that the index consists of, or None if it is anything else."""
        match list(self.terms.items()):
            case [((atom,), 1)]:
                return atom
        return None

    @property
    def atoms(self) -> list[Atom]:
        """The factors of the index's terms, but not what lies inside those."""
        return [atom for monomial in self.terms for atom in monomial]

    @property
    def compounds(self) -> list[Compound]:
        return [atom for atom in self.atoms if isinstance(atom, Compound)]

    def split(self, atom: Atom) -> tuple[Index, Index]:
        """(a, b) such that self = a * atom + b."""
        return _split(self, atom)

    def slope(self, symbol: Symbol) -> Index | None:
        """The change per unit of `symbol`, or None if it is not linear in it."""
        if symbol not in self.symbols:
            return ZERO
        factor, rest = self.split(symbol)
        return None if symbol in factor.symbols | rest.symbols else factor

    def divide_exactly(self, divisor: Index) -> Index | None:
        """The polynomial quotient by a single term, if there is no remainder."""
        if self == divisor:
            return ONE
        if len(divisor.terms) != 1:
            return None
        ((monomial, coefficient),) = divisor.terms.items()
        quotient = Index({m: c // coefficient for m, c in self.terms.items()})
        for atom in monomial:
            quotient = quotient.split(atom)[0]
        return quotient if quotient * divisor == self else None

    def substitute(self, values: Mapping[Symbol, Index]) -> Index:
        if values.keys().isdisjoint(self.symbols):
            return self
        terms: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms.items():
            for new, factor in product(_substitute_atom(atom, values) for atom in monomial).terms.items():
                terms[new] = terms.get(new, 0) + factor * coefficient
        return Index(terms)

    def evaluate(self, values: Mapping[Symbol, int]) -> int:
        if self.constant is not None:
            return self.constant
        total = 0
        for monomial, term in self.terms.items():
            for atom in monomial:
                term *= values[atom] if isinstance(atom, Symbol) else _evaluate_compound(atom, values)
            total += term
        return total

    def modulo_64_bits(self) -> Index:
        """The same index modulo 2^64, with coefficients that fit in an int64."""
        whole = atom.args[0] if isinstance(atom := self.atom, Compound) and atom.kind == "wrap" else self
        return Index({monomial: wrap(coefficient) for monomial, coefficient in whole.terms.items()})


IndexLike = Index | Atom | int
Shape = tuple[Index, ...]


def index(value: IndexLike) -> Index:
    return value if isinstance(value, Index) else _single_term(value)


@lru_cache(maxsize=4096, typed=True)
def _single_term(value: Atom | int) -> Index:
    return Index({(): value} if isinstance(value, int) else {(value,): 1})


ZERO, ONE = index(0), index(1)


@_cached
def _sum(left: Index, right: Index, sign: int) -> Index:
    if not right.terms:
        return left
    terms = dict(left.terms)
    for monomial, coefficient in right.terms.items():
        terms[monomial] = terms.get(monomial, 0) + sign * coefficient
    return Index(terms)


@_cached
def _product(first: Index, second: Index) -> Index:
    if first.constant == 1 or second.constant == 1:
        return second if first.constant == 1 else first
    terms: dict[Monomial, int] = {}
    for (left, a), (right, b) in itertools.product(first.terms.items(), second.terms.items()):
        monomial = tuple(sorted(left + right, key=lambda atom: atom.key)) if left and right else left + right
        terms[monomial] = terms.get(monomial, 0) + a * b
    return Index(terms)


@_cached
def _split(whole: Index, atom: Atom) -> tuple[Index, Index]:
    factor = {m[: m.index(atom)] + m[m.index(atom) + 1 :]: c for m, c in whole.terms.items() if atom in m}
    return Index(factor), Index({m: c for m, c in whole.terms.items() if atom not in m})


def _substitute_atom(atom: Atom, values: Mapping[Symbol, Index]) -> Index:
    if isinstance(atom, Symbol):
        return values.get(atom, index(atom))
    if values.keys().isdisjoint(atom.symbols):
        return index(atom)
    args = [arg.substitute(values) for arg in atom.args]
    if atom.kind == "wrap":
        return wrapped(args[0])
    return args[0] // args[1] if atom.kind == "div" else _extreme(atom.kind, tuple(args))


def _evaluate_compound(atom: Compound, values: Mapping[Symbol, int]) -> int:
    args = [arg.evaluate(values) for arg in atom.args]
    if atom.kind == "wrap":
        return wrap(args[0])
    if atom.kind == "div":
        return wrap(args[0] // args[1]) if args[1] else 0
    return min(args) if atom.kind == "min" else max(args)


def wrapped(value: Index) -> Index:
    """The value cut to 64 bits, as an atom of which the prover knows nothing."""
    value = value.modulo_64_bits()
    return value if value.constant is not None else index(Compound("wrap", (value,)))


def spliced(items: tuple[_T, ...], axis: int, *new: _T, count: int = 1) -> tuple[_T, ...]:
    """A shape or a position, with `new` in place of the `count` entries from `axis` on."""
    return (*items[:axis], *new, *items[axis + count :])


def product(factors: Iterable[IndexLike]) -> Index:
    result = ONE
    for factor in factors:
        result *= factor
    return result


def ceildiv(numerator: IndexLike, denominator: IndexLike) -> Index:
    """The quotient rounded up. The denominator must be positive."""
    return (index(numerator) + denominator - 1) // denominator


def minimum(*args: IndexLike) -> Index:
    return _extreme("min", tuple(map(index, args)))


def maximum(*args: IndexLike) -> Index:
    return _extreme("max", tuple(map(index, args)))


@_cached
def _extreme(kind: Literal["min", "max"], args: tuple[Index, ...]) -> Index:
    def beats(a: Index, b: Index) -> bool:
        return at_most(a, b) if kind == "min" else at_most(b, a)

    flat: set[Index] = set()
    for arg in args:
        atom = arg.atom
        flat.update(atom.args if isinstance(atom, Compound) and atom.kind == kind else [arg])
    kept: list[Index] = []
    for arg in sorted(flat, key=lambda arg: (arg.size, arg.key)):
        if not any(beats(other, arg) for other in kept):
            kept = [other for other in kept if not beats(arg, other)] + [arg]
    return kept[0] if len(kept) == 1 else index(Compound(kind, tuple(kept)))


def counter(name: str, stop: Index, start: Index = ZERO) -> Symbol:
    """The variable of a loop over [start, stop). It exists only where the range is not empty."""
    atom = stop.atom
    if isinstance(atom, Compound) and atom.kind == "max":
        stop = maximum(*([arg for arg in atom.args if not at_most(arg, start)] or [stop]))
    return Symbol(name, start, stop - 1, typical=start)


@_cached
def constant_bound(value: Index) -> int | None:
    """The least constant from 1 to 2^20 that is proven to bound the value, if there is one."""
    if not at_most(value, 1 << 20):
        return None
    # Each guess costs a proof, and most bounds are small.
    power = next(1 << bits for bits in range(21) if at_most(value, 1 << bits))
    constants = range(power // 2 + 1, power + 1)
    return constants[bisect.bisect_left(constants, True, key=lambda constant: at_most(value, constant))]


def at_most(a: IndexLike, b: IndexLike) -> bool:
    """Whether a <= b is proven."""
    return nonnegative(index(b) - a)


@_cached
def nonnegative(claim: Index) -> bool:
    """Whether claim >= 0 is proven. False means only that no proof was found."""
    return _Proof().holds(claim)


class _Proof:
    """A bounded search for a proof. It replaces one atom at a time by its worst bound, until a constant is left."""

    def __init__(self) -> None:
        self.steps = _PROOF_STEPS

    def holds(self, claim: Index) -> bool:
        if claim.constant is not None:
            return claim.constant >= 0
        self.steps -= 1
        if self.steps < 0:
            return False
        # A case split that needs every case loses nothing, so those come first.
        atom = max(
            ((a, c) for m, c in claim.terms.items() for a in m),
            key=lambda pair: (isinstance(pair[0], Compound) and _needs_all(pair[0], pair[1] > 0), pair[0].key),
        )[0]
        factor, rest = claim.split(atom)
        rising = self.holds(factor)
        if not rising and not self.holds(-factor):
            return False
        if isinstance(atom, Symbol):
            bound = atom.lower if rising else atom.upper
            return bound is not None and self.holds(factor * bound + rest)
        if atom.kind == "wrap":
            return False
        if atom.kind != "div":
            cases = (self.holds(factor * arg + rest) for arg in atom.args)
            return all(cases) if _needs_all(atom, rising) else any(cases)
        numerator, divisor = atom.args
        if divisor.constant is not None and 0 < divisor.constant < 1 << 31:
            scaled = numerator - divisor + 1 if rising else numerator
            if self.holds(factor * scaled + divisor * rest + divisor - 1):
                return True
        bound = rest if rising else factor * numerator + rest
        return self.holds(numerator) and self.holds(divisor) and self.holds(bound)


def _needs_all(atom: Compound, rising: bool) -> bool:
    return atom.kind == ("min" if rising else "max")
