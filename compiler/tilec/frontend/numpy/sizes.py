"""What staging knows of sizes and indices.

NumPy's rules branch on sizes: a negative index counts from the end, a slice is cut to fit, and an axis of 1 broadcasts.
A question that the arguments' sizes and integers settle is answered for the call at hand, and compiled in. A call that
answers it otherwise gets another specialisation. So ordinary loops have plain indices, and no checks.
"""

from __future__ import annotations

from tilec.frontend.numpy.errors import Kind, NeedsConstantError, check
from tilec.frontend.numpy.interface import CAPACITY, OUTGROWN
from tilec.frontend.numpy.staging import staging
from tilec.ir.builder import current
from tilec.ir.dtypes import INT64
from tilec.ir.index import ZERO, Compound, Index, IndexLike, Shape, Symbol, index, maximum, minimum, nonnegative
from tilec.ir.signature import Requirement
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.emitting import let
from tilec.ops.primitives import crop, from_index

_LARGEST_CAPACITY = 1 << 48
_LONGEST_EXPRESSION = 24
_SEARCH_STEPS = 64
_REASON = "this build is for other sizes"


def _in_this_call(size: Index) -> int | None:
    sizes = current().sizes_of_call
    return size.evaluate(sizes) if size.symbols <= sizes.keys() else None


def _assume(claim: Index) -> None:
    """Has every call of this build satisfy claim >= 0, and tells the prover if that bounds one symbol."""
    current().requirements.append(Requirement(claim, ">=", ZERO, _REASON, current().span))
    for symbol in claim.symbols:
        if (least := (symbol - claim).constant) is not None:
            symbol.lower = index(least)


def decide(claim: Index) -> bool | None:
    """Whether claim >= 0. None if that depends on a loop or on data."""
    if nonnegative(claim) or nonnegative(-claim - 1):
        return nonnegative(claim)
    if (value := _in_this_call(claim)) is None:
        return None
    if (question := minimum(1, maximum(0, claim + 1))) not in current().specialised:
        current().specialised[question] = int(value >= 0)
        _assume(claim if value >= 0 else -claim - 1)
    return value >= 0


def equal(a: IndexLike, b: IndexLike) -> bool | None:
    """None if it depends on a loop or on data."""
    difference, builder = index(a) - b, current()
    if difference == 0 or nonnegative(difference - 1) or nonnegative(-difference - 1):
        return difference == 0
    if (value := _in_this_call(difference)) is None:
        return None
    distance = maximum(difference, -difference)
    builder.specialised[minimum(1, distance)] = int(value != 0)
    if value:
        _assume(distance - 1)
        return False
    # With an axis alone on one side, staging starts over and has one symbol for both.
    axes = sorted(difference.symbols & builder.axes, key=lambda symbol: symbol.key, reverse=True)
    slopes = ((axis, (difference.slope(axis) or ZERO).constant) for axis in axes)
    alone = next(((index(axis), axis - difference * slope) for axis, slope in slopes if slope in (1, -1)), None)
    left, right = alone or (difference, ZERO)
    builder.requirements.append(Requirement(left, "==", right, _REASON, builder.span))
    return True


def holds(claim: Index) -> bool:
    """Whether claim >= 0 in every iteration of the loops that it depends on."""
    return nonnegative(claim) or ((worst := lowest(claim)) is not None and decide(worst) is True)


def lowest(value: Index) -> Index | None:
    """A lower bound that is known at launch, if there is one."""
    return _Search().lowest(value)


def highest(value: Index) -> Index | None:
    return None if (least := lowest(-value)) is None else -least


class _Search:
    """Replaces one atom at a time by its worst bound, as the prover does, but stops at what is known at launch."""

    def __init__(self) -> None:
        self._steps = _SEARCH_STEPS

    def lowest(self, value: Index) -> Index | None:
        if value.at_launch:
            return value
        self._steps -= 1
        atom = max((a for a in value.atoms if not index(a).at_launch), key=lambda a: (isinstance(a, Compound), a.key))
        factor, rest = value.split(atom)
        if self._steps < 0 or not ((rising := self._holds(factor)) or self._holds(-factor)):
            return None
        if isinstance(atom, Symbol):
            bound = atom.lower if rising else atom.upper
        elif atom.kind == "div" and atom.args[1].at_launch and decide(atom.args[1] - 1):
            sign = 1 if rising else -1
            bound = (extreme := self.lowest(atom.args[0] * sign)) and extreme * sign // atom.args[1]
        elif atom.kind == "div":
            is_natural = self._holds(atom.args[0]) and self._holds(atom.args[1])
            bound = (ZERO if rising else atom.args[0]) if is_natural else None
        elif atom.kind == "wrap":
            return None
        else:
            cases = [self.lowest(factor * argument + rest) for argument in atom.args]
            known = [case for case in cases if case is not None]
            if (atom.kind == "min") == rising:
                return minimum(*known) if len(known) == len(cases) else None
            return maximum(*known) if known else None
        return None if bound is None else self.lowest(factor * bound + rest)

    def _holds(self, claim: Index) -> bool:
        return nonnegative(claim) or ((worst := self.lowest(claim)) is not None and decide(worst) is True)


def smaller(a: Index, b: Index) -> Index:
    return a if holds(b - a) else b if holds(a - b) else minimum(a, b)


def larger(a: Index, b: Index) -> Index:
    return a if holds(a - b) else b if holds(b - a) else maximum(a, b)


def compiled_in(size: Index, what: str) -> int:
    """Its value in this call. A call with another gets another build."""
    if (value := _in_this_call(size)) is None:
        raise NeedsConstantError(f"{what} must not depend on a loop or on data")
    equal(size, value)
    return value


def compared(test: ew.Elementwise, a: IndexLike, b: IndexLike) -> Value:
    return test.of([from_index(index(a)), from_index(index(b))], INT64)


def check_at_most(low: IndexLike, high: IndexLike, kind: Kind, template: str, *values: Index) -> None:
    if not holds(claim := index(high) - low):
        check(decide(claim) is None and compared(ew.LE, low, high), kind, template, *values)


def check_equal(a: Index, b: Index, kind: Kind, template: str) -> None:
    """The template has a field for each."""
    known = equal(a, b)
    check(compared(ew.EQ, a, b) if known is None else known, kind, template, a, b)


def bound(length: Index) -> Index:
    """The size of the memory for an axis of this length."""
    if length.at_launch:
        return length
    if length not in (bounds := staging().bounds):
        most = highest(length)
        assert most is not None
        bounds[length] = maximum(0, most)
    return bounds[length]


def bounds(lengths: Shape) -> Shape:
    return tuple(map(bound, lengths))


def fitted(value: Value, lengths: Shape) -> Value:
    """The value in the shape that all of these lengths have, so that it can meet others."""
    return crop(value, bounds(lengths), lengths)


def named(length: Index, most: Index) -> Index:
    """A length of at most `most`, which is known at launch. A long or unbounded formula becomes a symbol."""
    if length.at_launch or (length.size <= _LONGEST_EXPRESSION and highest(length) is not None):
        return length
    return staging().remembered((length, most), lambda: let(Symbol("length", 0, most), from_index(length)))


def new_capacity() -> Index:
    """A size of memory that the call supplies. If that proves too small, the call is made again with more."""
    capacities = staging().capacities
    capacities.append(Symbol(f"{CAPACITY}{len(capacities)}", 0, _LARGEST_CAPACITY, at_launch=True))
    return index(capacities[-1])


def check_capacity(length: Index, capacity: Index) -> None:
    check_at_most(length, capacity, None, OUTGROWN.format(name=capacity, needed="{}"), length)


def as_length(length: Index) -> Index:
    """The length of a new axis. One that nothing bounds gets a capacity."""
    check_at_most(0, length, ValueError, "negative dimensions are not allowed")
    if (most := highest(length)) is not None:
        return named(length, maximum(0, most))

    def reserve() -> Index:
        check_capacity(length, capacity := new_capacity())
        return let(Symbol("length", 0, capacity), from_index(length))

    return staging().remembered((length, None), reserve)
