"""NumPy's broadcasting, under which any axis of one element repeats, even if only the data makes it so."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from tilec.frontend.numpy import numbers
from tilec.frontend.numpy.errors import Kind, check, either
from tilec.frontend.numpy.sizes import bound, compared, equal, fitted
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.views import spread
from tilec.ir.attributes import PadAttrs
from tilec.ir.builder import current
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, maximum, spliced
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.emitting import let
from tilec.ops.movement.windows import PAD_BY_MODE
from tilec.ops.primitives import from_index

_MISMATCH = "operands could not be broadcast together: an axis has {} elements in one, and {} in another"


def _check_any(pairs: Iterable[tuple[Index, Index]], kind: Kind, template: str, *values: Index) -> None:
    """Checks that one of the pairs is equal."""
    tests = [compared(ew.EQ, a, b) for a, b in pairs if equal(a, b) is None]
    check(reduce(either, tests) if tests else False, kind, template, *values)


def common_length(a: Index, b: Index, kind: Kind = ValueError) -> Index:
    if ONE in (a, b):
        return a * b
    if equal(a, b):
        return b if b.at_launch and (b.constant is not None or not a.at_launch) else a
    if equal(a, 1) or equal(b, 1):
        return b if equal(a, 1) else a
    _check_any([(a, b), (a, ONE), (b, ONE)], kind, _MISMATCH, a, b)
    if False in (equal(a, 1), equal(b, 1)):
        return a if equal(a, 1) is False else b

    def at_run_time() -> Index:
        length = numbers.where(compared(ew.EQ, a, 1), from_index(b), from_index(a))
        return let(Symbol("length", 0, maximum(bound(a), bound(b))), length)

    return staging().remembered(frozenset([a, b]), at_run_time)


def common_shape(shapes: Iterable[Shape], kind: Kind = ValueError) -> Shape:
    result: Shape = ()
    for shape in shapes:
        rank = max(len(shape), len(result))
        padded = ((ONE,) * (rank - len(each)) + each for each in (result, shape))
        result = tuple(common_length(a, b, kind) for a, b in zip(*padded, strict=True))
    return result


def check_fits(shape: Shape, target: Shape) -> None:
    """Checks that an array can be broadcast to the target."""
    check(len(shape) <= len(target), ValueError, f"could not broadcast {len(shape)} axes into {len(target)}")
    for own, wanted in zip(reversed(shape), reversed(target), strict=False):
        if not (own == ONE or equal(own, wanted) or equal(own, 1)):
            problem = "could not broadcast an axis of {} elements into one of {}"
            _check_any([(own, wanted), (own, ONE)], ValueError, problem, own, wanted)


def stretched(value: Value, shape: Shape, target: Shape) -> Value:
    """Broadcasts a value whose lengths, `shape`, are known to fit."""
    places: list[int | None] = []
    for axis, own in enumerate(shape):
        wanted = target[place := axis + len(target) - len(shape)]
        is_one = own != wanted and (own == ONE or (not equal(own, wanted) and equal(own, 1)))
        places.append(None if is_one else place)
        if is_one is None:  # To repeat its last element suits both cases, and loops are split to spare the equal one.
            box = spliced(value.shape, axis, bound(wanted)), spliced(value.valid, axis, wanted)
            value = current().value(PAD_BY_MODE, (value,), value.dtype, *box, PadAttrs(axis, ZERO, "replicate"))
    return spread(value, places, target) if target else fitted(value, target)
