"""Python's built-in functions and types, and `math`, on run-time values. The others are in the library."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.names import OPS
from tilec.frontend.numpy import conversion, iteration, messages, numbers, operators, sizes, ufuncs
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.conversion import as_index, describe, unboxed
from tilec.frontend.numpy.errors import both, check, either, fail, negated
from tilec.frontend.numpy.formulas import computed
from tilec.frontend.numpy.iteration import counted, counted_by, elements, has_effects, is_run_time, lazily, live
from tilec.frontend.numpy.lists import RunTimeList
from tilec.frontend.numpy.numbers import Number, as_value, for_each_type, integer, is_number, number, types_of
from tilec.frontend.numpy.staging import staging
from tilec.frontend.objects import Function, LoopRange
from tilec.ir.dtypes import COMPLEX128, FP64, INT64, UINT64
from tilec.ir.index import ONE, ZERO, Index, index, maximum, minimum
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise import parts
from tilec.ops.elementwise.choices import ISFINITE
from tilec.ops.operands import as_language_int
from tilec.ops.overflow import cannot_overflow


def _of_one_type(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """For a function of numbers, which also takes arrays of rank 0."""

    def call(*arguments: Any) -> Any:
        things = [unboxed(thing) for thing in arguments]
        if any(isinstance(thing, Array) and sizes.equal(math.prod(thing.shape), 1) is not False for thing in things):
            raise CompileError(f"{name}() of an array with axes is not supported", "take its item()")
        if other := [thing for thing in things if not is_number(thing)]:
            raise fail(TypeError, f"{name}() takes numbers, not {describe(other[0])}")
        return for_each_type(function, *things)

    return call


def _real(thing: Any) -> Value:
    check(types_of(thing) != (complex,), TypeError, "a real number is required, not a complex one")
    return as_value(thing, FP64)


def _int(thing: Any) -> Any:
    dtype = numbers.supported(types_of(thing)[0])
    if dtype.is_inexact:
        return conversion.truncated(_real(thing))
    held = getattr(thing, "held", None)
    if (
        not numbers.is_pythons(thing)
        and dtype in (INT64, UINT64)
        and not (isinstance(held, Index) and cannot_overflow(held))
    ):
        numbers.check_magnitude(as_value(thing, FP64))
    return integer(numbers.raw_index(thing))


def _complex(real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return number(as_value(real, COMPLEX128), complex)
    if any(np.dtype(types_of(part)[0]).kind == "c" for part in (real, imag)):
        raise CompileError("the parts given to complex() must be real")
    return number(parts.joined(as_value(real, FP64), as_value(imag, FP64)), complex)


def as_pythons(thing: Any) -> Any:
    """`item()` of a number of one type."""
    kind = np.dtype(types_of(thing)[0]).kind
    if kind in "iu":
        return _int(thing)
    wanted = {"b": bool, "f": float, "c": complex}[kind]
    return number(as_value(thing, numbers.PYTHON_TYPES[wanted]), wanted)


def as_numpys(kind: type, thing: Any = 0) -> Any:
    """A call such as `np.float32(x)`."""
    dtype = numbers.supported(kind)
    if not is_number(thing):
        array = conversion.as_array(thing, dtype)
        return unboxed(array if array.dtype is dtype else ufuncs.cast(array, dtype, array.order))

    def convert(one: Any) -> Any:
        return conversion.scalar(
            conversion.assigned(one, dtype, ()) if numbers.is_pythons(one) else as_value(one, dtype)
        )

    return for_each_type(convert, thing)


def _abs(thing: Any) -> Any:
    def of_number(one: Any) -> Any:
        if types_of(one)[0] in (bool, int):
            return integer(sizes.larger(at := numbers.raw_index(one), -at))
        made = ufuncs.apply(np.absolute, one)
        return as_pythons(made) if numbers.is_pythons(one) else made

    return for_each_type(of_number, thing) if is_number(thing) else ufuncs.apply(np.absolute, thing)


def _round(thing: Any, digits: Any = None) -> Any:
    check(np.dtype(types_of(thing)[0]).kind != "c", TypeError, "a complex number cannot be rounded")
    if digits is None:
        is_whole = np.dtype(types_of(thing)[0]).kind in "biu"
        return _int(thing if is_whole else ufuncs.apply(np.rint, number(_real(thing), float)))
    if numbers.is_pythons(thing):
        return staging().evaluator.call_library("_round_in_decimal", thing, integer(as_index(digits)))
    return staging().evaluator.call(np.round, [thing, digits], {})


def extreme(is_largest: bool, a: Any, b: Any) -> Any:
    """Python's `max` or `min` of two. The first wins unless the other beats it."""
    beats = operators.truth(operators.compare(ast.Gt() if is_largest else ast.Lt(), b, a))
    if not isinstance(beats, Value):
        return b if beats else a
    if not (is_number(a) and is_number(b)):
        return iteration.item_at([a, b], numbers.raw_index(operators.as_bool(beats)))
    chosen = numbers.selected([(beats, b), (negated(beats), a)])
    if not isinstance(chosen, Number) or (dtype := numbers.holding([a, b])) is None or dtype.kind != "int":
        return chosen
    if dtype is INT64:  # In this form the prover follows it, and a loop can reduce it.
        held: Value | Index = index(as_language_int((maximum if is_largest else minimum)(*map(as_index, (a, b)))))
    else:
        held = (ew.MAXIMUM if is_largest else ew.MINIMUM).of([as_value(a, dtype), as_value(b, dtype)], dtype)
    return Number(held, chosen.types, chosen.conditions) if chosen.conditions else number(held, *chosen.types)


def _len(thing: Any) -> Any:
    if thing is None or is_number(thing) or (isinstance(thing, LoopRange) and thing.item):
        raise fail(TypeError, f"{describe(thing)} has no len()")
    return integer(counted(thing)[0]) if is_run_time(thing) else len(elements(thing))


def _range(*bounds: Any) -> Any:
    check(1 <= len(bounds) <= 3, TypeError, "range() takes one to three arguments")
    given = [as_index(bound) for bound in bounds]
    start, stop, step = (ZERO, *given, ONE) if len(given) == 1 else (*given, ONE)[:3]
    if not sizes.holds(step - 1):
        check(sizes.holds(-step - 1) or sizes.compared(ew.NE, step, 0), ValueError, "the step of range() is zero")
    if all(each.constant is not None for each in (start, stop, step)):
        return range(start.constant, stop.constant, step.constant)  # type: ignore[arg-type]
    return LoopRange(start, stop, step, spelling="range")


def _is_listed(thing: Any) -> bool:
    """Whether its items are to be taken one by one while compiling."""
    return not (is_run_time(thing) or (isinstance(thing, range) and len(thing[:33]) > 32))


def _zip(*things: Any, strict: Any = False) -> Any:
    if all(map(_is_listed, things)):
        return lazily(lambda: zip(*map(live, things), strict=bool(strict)))
    counts, items = zip(*map(counted, things), strict=True)
    for count in counts[1:] if strict else ():
        sizes.check_equal(counts[0], count, ValueError, "zip() pairs {} items with {}")
    shortest = reduce(sizes.smaller, counts)
    for k, thing in enumerate(things[:-1]):
        if has_effects(thing):  # Python would take one more item from it, before it finds that a later one has ended.
            reason = "zip() of a map() needs it to be no longer than what follows it; slice what it maps"
            sizes.check_at_most(reduce(sizes.smaller, counts[: k + 1]), shortest, None, reason)
    return counted_by(shortest, lambda i: tuple(item(i) for item in items), any(map(has_effects, things)))


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    first = as_index(start)
    if _is_listed(iterable):
        return lazily(lambda: ((integer(first + k), item) for k, item in enumerate(live(iterable))))
    count, item = counted(iterable)
    return counted_by(count, lambda i: (integer(first + i), item(i)), has_effects(iterable))


def _reversed(thing: Any) -> Any:
    if type(thing) is list:
        return lazily(partial(reversed, thing))
    if not is_run_time(thing):
        return (thing if isinstance(thing, range) else elements(thing))[::-1]
    count, item = counted(thing)
    return counted_by(count, lambda i: item(count - 1 - i))


def _map(function: Any, *things: Any) -> Any:
    zipped = _zip(*things)
    # A function of the user's may raise or write, so it is called no sooner than Python would.
    is_users = isinstance(function, Function) and not function.source.is_library
    if isinstance(zipped, list) and is_users and 0 < len(zipped) <= iteration.LONGEST_CHAIN:
        zipped = iteration.as_loop(zipped)
    if isinstance(zipped, list):
        return [staging().evaluator.call(function, list(items), {}) for items in zipped]
    call = partial(staging().evaluator.call, function)
    return counted_by(zipped.stop, lambda i: call(list(zipped.item(i)), {}), is_users or has_effects(zipped))


def _product(*things: Any, repeat: Any = 1) -> Any:
    """`itertools.product`."""
    factors = [counted(thing) for thing in things] * sizes.compiled_in(as_index(repeat), "repeat")

    def item(at: Index) -> Any:
        inner = [math.prod((count for count, _ in factors[k + 1 :]), start=ONE) for k in range(len(factors))]
        return tuple(take(at // size % count) for (count, take), size in zip(factors, inner, strict=True))

    return counted_by(math.prod((count for count, _ in factors), start=ONE), item)


def type_of(thing: Any) -> type:
    if isinstance(thing, Number):
        return numbers.for_any_types(lambda kind: kind, [thing.types], [thing])  # type: ignore[no-any-return]
    if isinstance(thing, LoopRange) and not thing.item:
        return range
    if isinstance(thing, LoopRange | Function) or type(thing).__module__.startswith("tilec.frontend.python"):
        raise CompileError(f"the type of {describe(thing)} is not known while compiling")
    return np.ndarray if isinstance(thing, Array) else list if isinstance(thing, RunTimeList) else type(thing)


def _isinstance(thing: Any, kinds: Any) -> Any:
    if not all(isinstance(kind, type) for kind in (kinds if isinstance(kinds, tuple) else [kinds])):
        raise CompileError("isinstance() takes only Python's and NumPy's types")
    if isinstance(thing, Function) or (isinstance(thing, LoopRange) and thing.item):
        return object in (kinds if isinstance(kinds, tuple) else [kinds])
    return for_each_type(lambda one: issubclass(type_of(one), kinds), thing)


def _dict(pairs: Any = (), /, **named: Any) -> Any:
    listed = pairs.items() if isinstance(pairs, dict) else (iteration.unpacked(pair, 2) for pair in elements(pairs))
    return {iteration.as_key(key): value for key, value in listed} | named


def _mathematical(name: str, *things: Any) -> Any:
    """Where IEEE 754 gives a NaN or an infinity from ordinary numbers, `math` raises."""
    operands = [_real(thing) for thing in things]
    made = computed(OPS[name], FP64, *operands)
    if name not in _TOTAL:
        is_given_nan = reduce(either, (ew.NE.of([x, x], FP64) for x in operands))
        check(either(is_given_nan, ew.EQ.of([made, made], FP64)), ValueError, "math domain error")
    if kind := _ON_INFINITY.get(name):
        is_ordinary = reduce(both, (ISFINITE.of([x], FP64) for x in operands))
        check(
            either(negated(is_ordinary), ISFINITE.of([made], FP64)),
            kind,
            f"math {'range' if kind is OverflowError else 'domain'} error",
        )
    return number(made, float)


_ON_INFINITY: dict[str, type[Exception]] = {
    **dict.fromkeys(("exp", "exp2", "expm1", "sinh", "cosh", "pow"), OverflowError),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "atanh", "lgamma"), ValueError),
}
_TOTAL = ("exp", "exp2", "expm1", "sinh", "cosh", "tanh", "atan", "atan2", "asinh", "erf", "erfc", "copysign", "lgamma")
_PARTIAL = ("sqrt", "sin", "cos", "tan", "asin", "acos", "acosh", "fmod")
MATH = {name: _of_one_type(partial(_mathematical, name), name) for name in (*_ON_INFINITY, *_TOTAL, *_PARTIAL)}
_OPERATORS = {"add": ast.Add(), "sub": ast.Sub(), "mul": ast.Mult(), "truediv": ast.Div(), "matmul": ast.MatMult()}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "builtins.abs": _abs,
    "builtins.bool": lambda thing=False: operators.as_bool(operators.truth(thing)),
    "builtins.callable": lambda thing: isinstance(thing, Function) or callable(thing),
    "builtins.complex": _of_one_type(_complex, "complex"),
    "builtins.dict": _dict,
    "builtins.enumerate": enumerate_,
    "builtins.float": _of_one_type(lambda thing: number(_real(thing), float), "float"),
    "builtins.int": _of_one_type(_int, "int"),
    "builtins.isinstance": _isinstance,
    "builtins.len": _len,
    "builtins.list": lambda items=(): iteration.listed(items),
    "builtins.map": _map,
    "builtins.print": messages.print_,
    "builtins.range": _range,
    "builtins.reversed": _reversed,
    "builtins.round": lambda number, ndigits=None: _of_one_type(_round, "round")(
        number, *[ndigits] * (ndigits is not None)
    ),
    "builtins.slice": slice,
    "builtins.tuple": lambda items=(): tuple(elements(items)),
    "builtins.type": type_of,
    "builtins.zip": _zip,
    "itertools.product": _product,
    "operator.index": lambda thing: integer(as_index(thing)),
    **{f"operator.{name}": partial(operators.binary, op) for name, op in _OPERATORS.items()},
    **{f"math.{name}": function for name, function in MATH.items() if name not in ("log", "pow")},
}
