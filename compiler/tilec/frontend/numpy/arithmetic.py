"""Python's own arithmetic, on its own numbers: it raises where NumPy's gives NaN, and its integers never wrap."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from tilec.frontend.numpy import numbers, sizes, subscripts
from tilec.frontend.numpy.errors import as_at_run_time, both, check, either, negated
from tilec.frontend.numpy.formulas import FORMULAS, computed
from tilec.frontend.numpy.numbers import PYTHON_TYPES, Number, as_value, integer, number, raw_index, types_of
from tilec.frontend.numpy.staging import Cases, staging
from tilec.frontend.staging.operators import BINARY, check_bits
from tilec.ir.dtypes import BOOL, FP64, INT64
from tilec.ir.index import Index, at_most, nonnegative
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise import arithmetic
from tilec.ops.elementwise.choices import ISFINITE
from tilec.ops.operands import as_language_int
from tilec.ops.overflow import cannot_overflow
from tilec.ops.primitives import constant, converted

UFUNC_NAMES: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder", ast.Pow: "power", ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor", ast.LShift: "left_shift", ast.RShift: "right_shift",
    ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater",
    ast.GtE: "greater_equal", ast.USub: "negative", ast.UAdd: "positive", ast.Invert: "invert",
}  # fmt: skip
ON_CONSTANTS: dict[type[ast.AST], Callable[..., Any]] = {
    **{op: function for op, (_, function, _) in BINARY.items()},
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
}  # fmt: skip
_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor)
_SMALL_STEP, _SAFE = 1 << 10, 1 << 62


def on_constants(op: type[ast.AST], *operands: Any) -> Any:
    if op in (ast.Pow, ast.LShift) and all(isinstance(x, int) for x in operands) and operands[0]:
        check_bits(operands[1] * (operands[0].bit_length() - 1) if op is ast.Pow else operands[1])
    with as_at_run_time():
        return ON_CONSTANTS[op](*operands)


def _formula(op: type[ast.AST], kind: type, *operands: Any) -> Value:
    dtype = PYTHON_TYPES[kind]
    return computed(
        FORMULAS[UFUNC_NAMES[op]], BOOL if issubclass(op, ast.cmpop) else dtype, *(as_value(x, dtype) for x in operands)
    )


def _widest(*operands: Any) -> type:
    return max((types_of(thing)[0] for thing in operands), key=list(PYTHON_TYPES).index)


def apply(op: type[ast.AST], *operands: Any) -> Any:
    """An operator, on numbers of one type each."""
    if not any(isinstance(thing, Number) for thing in operands):
        return on_constants(op, *operands)
    kind = _widest(*operands)
    on_constants(op, *(types_of(thing)[0](1) for thing in operands))  # for its TypeError
    if issubclass(op, ast.cmpop):
        return _compare(op, max(kind, int, key=list(PYTHON_TYPES).index), *operands)
    if kind is bool and op in _BITWISE:
        return number(_formula(op, bool, *operands), bool)
    if op in (ast.Div, ast.FloorDiv, ast.Mod):
        _check_divisor(operands[1])
    if kind in (bool, int) and op is not ast.Div:
        return _on_integers(op, *operands)
    kind = complex if kind is complex else float
    return _power(kind, *operands) if op is ast.Pow else number(_formula(op, kind, *operands), kind)


def _check_divisor(thing: Any) -> None:
    if not (types_of(thing) == (int,) and abs(getattr(thing, "real", 0)) < _SAFE and sizes.holds(raw_index(thing) - 1)):
        check(_formula(ast.NotEq, _widest(thing), thing, 0), ZeroDivisionError, "division by zero")


def _may_be_huge(thing: Any) -> bool:
    return isinstance(thing, Number) or 1 << 53 <= abs(thing) < 1 << 63


def _compare(op: type[ast.AST], kind: type, a: Any, b: Any) -> Any:
    if kind is float and int in (*types_of(a), *types_of(b)) and all(map(_may_be_huge, (a, b))):
        # Python compares an int with a float exactly. The conversion can only have made them seem equal.
        x, y = (converted(numbers.exact_value(thing), INT64) for thing in (a, b))
        as_integers = computed(FORMULAS[UFUNC_NAMES[op]], BOOL, x, y)
        return number(numbers.where(_formula(ast.Eq, kind, a, b), as_integers, _formula(op, kind, a, b)), bool)
    if kind is not int:
        return number(_formula(op, kind, a, b), bool)
    if any(isinstance(x, int) and not INT64.lowest <= x <= INT64.highest for x in (a, b)):
        return ON_CONSTANTS[op](*(x if isinstance(x, int) and abs(x) >> 63 else 0 for x in (a, b)))
    difference = raw_index(a) - raw_index(b)
    # The library branches on sizes as NumPy's own code does, and has the answers compiled in.
    decides = staging().state.frame.source.is_library
    if op in (ast.Eq, ast.NotEq):
        is_apart = nonnegative(difference - 1) or nonnegative(-difference - 1)
        known = sizes.equal(difference, 0) if decides or is_apart or difference == 0 else None
        known = known if known is None else known == (op is ast.Eq)
    else:
        claim = (difference if op in (ast.Gt, ast.GtE) else -difference) - (op in (ast.Lt, ast.Gt))
        known = sizes.decide(claim) if decides or nonnegative(claim) or nonnegative(-claim - 1) else None
    return number(_formula(op, int, a, b), bool) if known is None else known


def _is_small(value: Index) -> bool:
    return at_most(-_SMALL_STEP, value) and at_most(value, _SMALL_STEP)


def _exact(op: type[ast.AST], made: Index, a: Any, b: Any) -> Any:
    """Checks that a sum or a product has not outgrown 64 bits."""
    is_step = op is not ast.Mult and not staging().has_huge_integers and any(_is_small(raw_index(x)) for x in (a, b))
    if not (is_step or cannot_overflow(made) or (sizes.holds(_SAFE - made) and sizes.holds(made + _SAFE))):
        numbers.check_magnitude(_formula(op, float, a, b))
    return integer(as_language_int(made))


def _on_integers(op: type[ast.AST], a: Any, b: Any = None) -> Any:
    if b is None:
        return integer(raw_index(a) if op is ast.UAdd else -raw_index(a) - (op is ast.Invert))
    x, y = raw_index(a), raw_index(b)
    if op in (ast.Add, ast.Sub, ast.Mult):
        return _exact(op, ON_CONSTANTS[op](x, y), a, b)
    if op is ast.Mod and (near := subscripts.wrapped(x, y)) is not None:
        return integer(near)
    if op in (ast.FloorDiv, ast.Mod):
        return integer(as_language_int(ON_CONSTANTS[op](x, y)))
    if op is ast.Pow:
        return _integer_power(a, b)
    if op in (ast.LShift, ast.RShift):
        sizes.check_at_most(0, y, ValueError, "negative shift count")
        if (count := y.constant) is not None and count < 62:
            return _on_integers(ast.Mult if op is ast.LShift else ast.FloorDiv, a, 1 << count)
        if op is ast.LShift:
            scale = computed(FORMULAS["exp2"], FP64, ew.MINIMUM.of([as_value(b, FP64), constant(64, FP64)], FP64))
            numbers.check_magnitude(ew.MUL.of([as_value(a, FP64), scale], FP64))
    return integer(_formula(op, int, a, b))


def _integer_power(a: Any, b: Any) -> Any:
    if type(b) is int and 0 <= b <= 4:
        return reduce(partial(apply, ast.Mult), [a] * b, 1)

    def whole() -> Any:
        numbers.check_magnitude(_formula(ast.Pow, float, a, b))
        return integer(arithmetic.POW.of([as_value(a, INT64), as_value(b, INT64)], INT64))

    fraction, exponent = partial(_power, float, a, b), raw_index(b)
    if sizes.holds(exponent) or sizes.holds(-exponent - 1):
        return whole() if sizes.holds(exponent) else fraction()
    is_negative = sizes.compared(ew.LT, exponent, 0)
    cases: Cases[Callable[[], Any]] = [(negated(is_negative), whole), (is_negative, fraction)]
    return numbers.in_cases(cases, lambda power: power())


def _power(kind: type, a: Any, b: Any) -> Any:
    dtype = PYTHON_TYPES[kind]
    x, n = as_value(a, dtype), as_value(b, dtype)
    is_natural = either(_formula(ast.GtE, float, b, 0), ew.NOT.of([ISFINITE.of([as_value(b, FP64)], FP64)], BOOL))
    if kind is complex:
        is_natural = both(is_natural, _formula(ast.Eq, complex, b, Number(as_value(b, FP64), (float,))))
    problem = "zero to a negative or complex power"
    check(
        True if _is_true(is_natural) else either(is_natural, _formula(ast.NotEq, kind, a, 0)),
        ZeroDivisionError,
        problem,
    )
    made = _formula(ast.Pow, kind, a, b)
    is_unusual = negated(both(ISFINITE.of([x], dtype), ISFINITE.of([n], dtype)))
    if kind is float and _widest(b) is float and not (isinstance(b, float) and b.is_integer()):
        problem = "a negative float to a fractional power is complex in Python; write complex(x) ** y"
        check(either(is_unusual, ew.EQ.of([made, made], dtype)), None, problem)
    check(either(is_unusual, ISFINITE.of([made], dtype)), OverflowError, "the power is too large")
    return number(made, kind)


def _is_true(condition: Value) -> bool:
    return number(condition, bool) is True
