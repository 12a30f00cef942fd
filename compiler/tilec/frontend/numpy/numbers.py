"""Numbers: Python's, whose types give way to an array's, and NumPy's scalars, which have dtypes.

A constant is the number itself. After `total = 0` and a loop of `total += x[i]`, the type depends on the path taken. So
a run-time number may have several types, and one value that serves for all. Few results depend on which it has, and
then the code that tracks that is dead.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy.errors import Kind, UnreachableError, both, check, either, fail, negated
from tilec.frontend.numpy.staging import Cases, staging
from tilec.ir.attributes import ConstantAttrs, IndexAttrs
from tilec.ir.dtypes import BF16, BOOL, BY_NUMPY_NAME, COMPLEX128, FP64, INT32, INT64, UINT64, DType
from tilec.ir.dtypes import lossless_common_dtype as common_dtype
from tilec.ir.index import Index, Symbol, index
from tilec.ir.tile import INDEX, Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise.arithmetic import ABS
from tilec.ops.elementwise.parts import REAL
from tilec.ops.emitting import let
from tilec.ops.overflow import overflow_safe
from tilec.ops.primitives import CONSTANT, READ, compute, constant, converted, from_index

_T = TypeVar("_T")
PYTHON_TYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FP64, complex: COMPLEX128}
LARGEST_INTEGER = 9 * 10**18
"""Of Python's at run time. It leaves room below 2^63 for more small steps than any kernel has time to take."""
_EXACT_IN_FP64 = 1 << 53
_DEEPEST_COMPARISON = 12


@dataclass(frozen=True, eq=False)
class Number:
    """A run-time number. If it has several `types`, each has the condition under which it is the one."""

    held: Value | Index
    types: tuple[type, ...]
    conditions: tuple[Value, ...] = ()

    @property
    def cases(self) -> Cases[Any]:
        return [(test, Number(self.held, (kind,))) for test, kind in zip(self.conditions, self.types, strict=True)]


@dataclass(frozen=True, eq=False)
class Choice:
    """One of several things that no one value can stand for, such as None and an array."""

    cases: Cases[Any]


@dataclass
class NeedsSplitError(Exception):
    """What an operation does depends on which case applies to this, so it must be staged once for each.

    The cases of a list or a range are those of its array.
    """

    thing: Any


def narrowed(thing: Any) -> Any:
    """Without the cases that the enclosing branches rule out, as `if x is None` does."""
    if not isinstance(thing, Choice):
        return thing
    known = staging().known
    certain = [case for case in thing.cases if known.get(case[0])]
    cases = certain or [case for case in thing.cases if case[0] not in known]
    return cases[0][1] if len(cases) == 1 else thing if len(cases) in (0, len(thing.cases)) else Choice(cases)


def is_number(thing: Any) -> bool:
    return type(thing) in PYTHON_TYPES or isinstance(thing, Number | np.number | np.bool_)


def is_mixed(thing: Any) -> bool:
    return isinstance(thing, Number) and len(thing.types) > 1


def types_of(number: Any) -> tuple[type, ...]:
    if isinstance(number, Number):
        return number.types
    return (type(number) if type(number) in PYTHON_TYPES else supported(number.dtype).numpy.type,)


def is_pythons(number: Any) -> bool:
    return all(kind in PYTHON_TYPES for kind in types_of(number))


def supported(dtype: Any) -> DType:
    """Our dtype for NumPy's, or for a type of number."""
    if (found := BY_NUMPY_NAME.get(np.dtype(dtype).name, BF16)) is BF16 or not np.dtype(dtype).isnative:
        raise CompileError(f"the dtype {np.dtype(dtype)} is not supported")
    return found


def number(held: Value | Index | int, kind: type) -> Any:
    """A number of one type. An int64 is held as an index, so that it can be a subscript that the prover follows."""
    if isinstance(held, Value) and held.op is CONSTANT:
        return kind(held.attrs(ConstantAttrs).number)
    if isinstance(held, Value) and held.dtype is INT64:
        held = _index_of(held)
    if isinstance(held, Value):
        return Number(held, (kind,))
    return Number(index(held), (kind,)) if index(held).constant is None else kind(index(held).constant)


def integer(value: Value | Index | int) -> Any:
    """Python's `int`."""
    return number(value, int)


def _index_of(value: Value) -> Index:
    if value.op is INDEX:
        return value.attrs(IndexAttrs).index
    dtype = value.dtype
    bounds = (int(dtype.lowest), int(dtype.highest)) if dtype.kind != "float" and dtype.size <= 2 else ()
    return staging().remembered(value, lambda: let(Symbol("", *bounds), cast(value, INT64)))


def cast(value: Value, dtype: DType) -> Value:
    """NumPy's `astype`. As on common CPUs, a float reaches a narrow or unsigned integer by a wider one, and wraps."""
    if value.dtype.kind == "complex" and dtype.kind not in ("complex", "bool"):
        value = compute(REAL, [value], value.dtype.real)
    if value.dtype.kind == "float" and dtype is UINT64:
        is_negative = ew.LT.of([value, constant(0, value.dtype)], value.dtype)
        return where(is_negative, converted(converted(value, INT64), dtype), converted(value, dtype))
    if value.dtype.kind == "float" and dtype.kind == "int":
        value = _whole(value, INT32 if dtype.lane is INT32 else INT64)
    return converted(value, dtype)


def _whole(value: Value, dtype: DType) -> Value:
    """NumPy leaves what does not fit to the CPU. x86 gives the lowest integer, where the tile language saturates."""
    with np.errstate(invalid="ignore"):
        if np.array([np.nan]).astype(dtype.numpy)[0] != dtype.lowest:
            return converted(value, dtype)
    fits = ew.LT.of([value, constant(-float(dtype.lowest), value.dtype.compute)], value.dtype)
    return where(fits, converted(value, dtype), constant(dtype.lowest, dtype))


def where(condition: Value, a: Value, b: Value) -> Value:
    return ew.WHERE.of([condition, a, b], a.dtype)


def as_value(thing: Any, dtype: DType) -> Value:
    """A number, cast as `astype` would."""
    if isinstance(thing, Number):
        return cast(from_index(thing.held) if isinstance(thing.held, Index) else thing.held, dtype)
    if type(thing) is int and not INT64.lowest <= thing <= (UINT64 if dtype is not INT64 else INT64).highest:
        if not dtype.is_inexact:
            raise CompileError(f"{thing} is too large to meet a run-time integer, which has 64 bits")
        thing = float(thing)
    staging().has_huge_integers |= type(thing) is int and abs(thing) > LARGEST_INTEGER
    given = np.asarray(thing)
    with np.errstate(all="ignore"):
        exact = (given if dtype.kind in ("complex", "bool") else given.real).astype(dtype.numpy)
    return constant(exact.item(), dtype)


def exact_value(thing: Any) -> Value:
    """A number in the dtype that holds it."""
    return as_value(thing, _held_dtype(thing))


def _held_dtype(thing: Any) -> DType:
    if isinstance(thing, Number):
        return INT64 if isinstance(thing.held, Index) else thing.held.dtype
    return supported(types_of(thing)[0])


def raw_index(thing: Any) -> Index:
    """An integer as an index, which has wrapped if NumPy's arithmetic did. It is good only for sums and products."""
    if not isinstance(thing, Number):
        return index(as_value(int(thing), INT64).attrs(ConstantAttrs).number)
    return thing.held if isinstance(thing.held, Index) else _index_of(thing.held)


def as_index(thing: Any, kind: Kind = TypeError) -> Index:
    """What `operator.index` gives."""
    problem = "only integers can be indices and sizes"
    if not is_number(thing):
        raise fail(kind, problem)
    allowed = [each is bool or supported(each).kind == "int" for each in types_of(thing)]
    if not any(allowed):
        raise fail(kind, problem)
    for is_allowed, condition in zip(allowed, getattr(thing, "conditions", ()), strict=False):
        check(is_allowed or negated(condition), kind, problem)
    if _held_dtype(thing) is UINT64:
        check(ew.GE.of([as_value(thing, INT64), constant(0, INT64)], INT64), kind, "the integer is too large")
    return raw_index(thing) if is_pythons(thing) else overflow_safe(raw_index(thing))


def holding(things: Iterable[Any]) -> DType | None:
    """The narrowest dtype that holds all of these numbers, or of these dtypes. None if they lose digits in any."""
    listed = [_held_dtype(thing) if isinstance(thing, Number) else thing for thing in things]
    dtypes = [thing for thing in listed if isinstance(thing, DType)]
    for thing in (thing for thing in listed if not isinstance(thing, DType)):
        if not (dtypes and _is_exact(thing, reduce(common_dtype, dtypes))):
            dtypes.append(_held_dtype(thing))
    dtype = reduce(common_dtype, dtypes)
    return None if UINT64 in dtypes and dtype is not UINT64 else dtype


def _is_exact(thing: Any, dtype: DType) -> bool:
    given = thing.item() if isinstance(thing, np.generic) else thing
    if type(given) in (float, complex) and not dtype.is_inexact:
        return False
    try:
        with np.errstate(all="ignore"):
            held = dtype.numpy.type(given).item()
    except (OverflowError, TypeError):
        return False
    return bool(held == given or given != given)


def held_in(thing: Any, dtype: DType) -> Value:
    """The number in the dtype that `holding` gave."""
    if dtype.is_inexact and _held_dtype(thing) is INT64 and isinstance(thing, Number):
        check_magnitude(as_value(thing, FP64), _EXACT_IN_FP64, "an integer past 2**53 cannot share a name with a float")
    return as_value(thing, dtype)


def _held_if(condition: Value, thing: Any, dtype: DType) -> Value:
    """Where the condition fails, the number may be anything."""
    with staging().having("assumption", both(staging().assumption, condition)):
        return held_in(thing, dtype)


def check_magnitude(
    estimate: Value, limit: int = LARGEST_INTEGER, problem: str = "a Python integer has outgrown 64 bits"
) -> None:
    check(ew.LT.of([ABS.of([estimate], FP64), constant(limit, FP64)], FP64), None, problem)


def is_same_value(a: Value, b: Value, depth: int = _DEEPEST_COMPARISON) -> bool:
    """Whether they are the same formula. Two reads are not, as memory may have changed between them."""
    if a is b or not depth or a.op is READ:
        return a is b
    attributes = (repr(each.attributes) if each.op is CONSTANT else each.attributes for each in (a, b))
    is_alike = (a.op, a.dtype, a.valid, len(a.operands)) == (b.op, b.dtype, b.valid, len(b.operands))
    return (
        is_alike
        and next(attributes) == next(attributes)
        and all(is_same_value(x, y, depth - 1) for x, y in zip(a.operands, b.operands, strict=True))
    )


def selected(cases: Cases[Any]) -> Any:
    """The thing whose condition holds, with no branch."""
    if len(cases) == 1:
        return cases[0][1]
    if not all(is_number(thing) for _, thing in cases) or not (dtype := holding(thing for _, thing in cases)):
        return Choice(cases)
    conditions: dict[type, Value] = {}
    for outer, thing in cases:
        for inner, single in thing.cases if is_mixed(thing) else [(None, thing)]:
            (kind,), condition = types_of(single), both(inner, outer)
            conditions[kind] = either(conditions[kind], condition) if kind in conditions else condition
    helds = {thing.held if isinstance(thing, Number) else None for _, thing in cases}
    if len(helds) > 1 or (held := helds.pop()) is None:
        held = _held_if(*cases[-1], dtype)
        for condition, thing in cases[-2::-1]:
            value = _held_if(condition, thing, dtype)
            held = held if is_same_value(value, held) else where(condition, value, held)
    if len(conditions) == 1:
        return number(held, *conditions)
    held = _index_of(held) if isinstance(held, Value) and held.dtype is INT64 else held
    return Number(held, tuple(conditions), tuple(conditions.values()))


def in_cases(cases: Cases[_T], function: Callable[[_T], Any]) -> Any:
    """Computes a number for every case, and selects one. So the function must have no effect but its checks."""
    outcomes = []
    for condition, thing in cases:
        with staging().having("assumption", both(staging().assumption, condition)):
            try:
                outcomes.append((condition, function(thing)))
            except UnreachableError:
                continue
    if not outcomes:
        raise UnreachableError
    return selected(outcomes)


def for_each_type(function: Callable[..., Any], *things: Any) -> Any:
    """Applies a function of numbers that have one type each."""
    if (mixed := next(filter(is_mixed, things), None)) is None:
        return function(*things)
    return in_cases(mixed.cases, lambda one: for_each_type(function, *(one if x is mixed else x for x in things)))


def for_any_types(resolve: Callable[..., _T], options: Sequence[Sequence[Any]], things: Iterable[Any]) -> _T:
    """What `resolve` gives for one of each of the options, which are those of the `things`. That must not vary."""
    mixed = next(filter(is_mixed, things), None)
    combinations = itertools.product(*options)
    if mixed is None:
        return resolve(*next(combinations))
    try:
        first, *others = (resolve(*combination) for combination in combinations)
    except UnreachableError:
        raise NeedsSplitError(mixed) from None
    if any(other != first for other in others):
        raise NeedsSplitError(mixed)
    return first
