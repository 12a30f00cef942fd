"""Elementwise ops, on tensors and on scalars. An op's name is also its name in the SIMD vocabulary."""

from __future__ import annotations

import ctypes
import ctypes.util
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.ir import index as algebra
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, FP32, INT32, INT64, SCALAR_TYPES, DType
from tilec.ir.index import ONE, Index, Shape
from tilec.ir.tile import INDEX, Op, Value
from tilec.ops import checks
from tilec.ops.operands import (
    as_dtype,
    as_index,
    as_integer,
    as_scalar,
    as_tensor,
    describe,
    is_tensor,
    public,
    public_index,
    same_dtype,
    scalar_kind,
)
from tilec.ops.primitives import CONSTANT, Array, broadcast, compute, constant, converted, crop
from tilec.ops.wrapping import exact

FLOATS, INTEGERS, NUMBERS = ("float",), ("int",), ("int", "float")
BITS, ANY = ("bool", "int"), ("bool", "int", "float")


@dataclass(frozen=True)
class Elementwise:
    op: Op
    takes: tuple[str, ...]
    gives_bool: bool = False
    on_indices: Callable[..., Index] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self.on_indices and all(scalar_kind(argument) == "int" for argument in arguments):
            return public_index(self.on_indices(*(as_integer(argument, "an integer") for argument in arguments)))
        dtype, operands = unify(self.op.name, arguments, self.takes)
        return public(self.of(operands, dtype))

    def of(self, operands: Sequence[Value], dtype: DType) -> Value:
        """On operands that are already unified."""
        return compute(self.op, operands, BOOL if self.gives_bool else dtype)


def _entry(
    name: str,
    meaning: Callable[..., Any],
    takes: tuple[str, ...],
    cost: int = 1,
    *,
    gives_bool: bool = False,
    on_indices: Callable[..., Index] | None = None,
) -> Elementwise:
    op = Op(name, "elementwise", lambda _, __, *arrays: meaning(*arrays), cost)
    return Elementwise(op, takes, gives_bool, on_indices)


def _maths(name: str, meaning: Callable[[Array], Any], cost: int) -> Elementwise:
    """Defined as the double-precision result, rounded."""
    return _entry(name, lambda x: np.asarray(meaning(x.astype(np.float64))).astype(x.dtype), FLOATS, cost)


def _ordered(operation: Callable[[Index, Index], Index]) -> Callable[[Index, Index], Index]:
    return lambda a, b: operation(exact(a), exact(b))


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        return np.power(base.astype(np.float64), exponent.astype(np.float64)).astype(base.dtype)
    return np.where(exponent < 0, 0, np.power(base, np.maximum(exponent, 0)))


@cache
def _libm_fma(dtype: np.dtype[Any]) -> Any:
    """NumPy has no fused multiply-add."""
    real = np.ctypeslib.as_ctypes_type(dtype)
    name = "fmaf" if dtype == np.float32 else "fma"
    function = ctypes.CFUNCTYPE(real, real, real, real)((name, ctypes.CDLL(ctypes.util.find_library("m"))))
    return np.vectorize(function, otypes=[dtype])


ADD = _entry("add", np.add, NUMBERS, on_indices=operator.add)
SUB = _entry("sub", np.subtract, NUMBERS, on_indices=operator.sub)
MUL = _entry("mul", np.multiply, NUMBERS, on_indices=operator.mul)
DIV = _entry("div", np.divide, FLOATS, 8)
FLOOR_DIV = _entry("floor_div", np.floor_divide, NUMBERS, 20, on_indices=_ordered(operator.floordiv))
REMAINDER = _entry("remainder", np.remainder, NUMBERS, 20, on_indices=_ordered(operator.mod))
POW = _entry("pow", _power, NUMBERS, 60)
FMA = _entry("fma", lambda a, b, c: _libm_fma(a.dtype)(a, b, c), FLOATS)
MAXIMUM = _entry("maximum", np.maximum, NUMBERS, on_indices=_ordered(algebra.maximum))
MINIMUM = _entry("minimum", np.minimum, NUMBERS, on_indices=_ordered(algebra.minimum))
WHERE = _entry("where", np.where, ANY)
NEG = _entry("neg", np.negative, NUMBERS, on_indices=operator.neg)
ABS = _entry("abs", np.abs, NUMBERS, on_indices=lambda a: algebra.maximum(exact(a), exact(-a)))
SIGN = _entry("sign", np.sign, NUMBERS, 2)
FLOOR = _entry("floor", np.floor, FLOATS)
CEIL = _entry("ceil", np.ceil, FLOATS)
TRUNC = _entry("trunc", np.trunc, FLOATS)
ROUND = _entry("round", np.rint, FLOATS)
RECIPROCAL = _entry("reciprocal", np.reciprocal, FLOATS, 8)
SQRT = _entry("sqrt", np.sqrt, FLOATS, 8)
RSQRT = _maths("rsqrt", lambda x: 1 / np.sqrt(x), 16)
EXP = _maths("exp", np.exp, 14)
EXP2 = _maths("exp2", np.exp2, 12)
EXPM1 = _maths("expm1", np.expm1, 20)
LOG = _maths("log", np.log, 20)
LOG2 = _maths("log2", np.log2, 20)
LOG1P = _maths("log1p", np.log1p, 24)
SIN = _maths("sin", np.sin, 30)
COS = _maths("cos", np.cos, 30)
TANH = _maths("tanh", np.tanh, 24)
ERF = _maths("erf", np.vectorize(math.erf, otypes=[np.float64]), 24)
SIGMOID = _maths("sigmoid", _sigmoid, 22)
ISNAN = _entry("isnan", np.isnan, FLOATS, gives_bool=True)
ISFINITE = _entry("isfinite", np.isfinite, FLOATS, gives_bool=True)
EQ = _entry("eq", np.equal, ANY, gives_bool=True)
NE = _entry("ne", np.not_equal, ANY, gives_bool=True)
LT = _entry("lt", np.less, NUMBERS, gives_bool=True)
LE = Elementwise(checks.LE, NUMBERS, gives_bool=True)
GT = _entry("gt", np.greater, NUMBERS, gives_bool=True)
GE = _entry("ge", np.greater_equal, NUMBERS, gives_bool=True)
AND = _entry("and", np.bitwise_and, BITS)
OR = _entry("or", np.bitwise_or, BITS)
XOR = _entry("xor", np.bitwise_xor, BITS)
NOT = _entry("not", np.invert, BITS)
SHL = _entry("shl", np.left_shift, INTEGERS)
SHR = _entry("shr", np.right_shift, INTEGERS)


def unify(name: str, arguments: Sequence[Any], takes: tuple[str, ...]) -> tuple[DType, list[Value]]:
    """Gives the arguments one dtype and one shape. Scalars stay scalars."""
    for argument in arguments:
        if not is_tensor(argument) and scalar_kind(argument) is None:
            raise CompileError(f"`{name}` takes tensors and numbers, not {describe(argument)}")
    tensors = [argument for argument in arguments if is_tensor(argument)]
    if tensors:
        dtype = same_dtype(tensors, f"`{name}`")
    else:  # scalars widen as in Python
        widest = max(ANY.index(scalar_kind(argument) or "") for argument in arguments)
        dtype = SCALAR_TYPES[next((kind for kind in ANY[widest:] if kind in takes), ANY[widest])]
    if dtype.kind not in takes:
        hint = f"convert it first, as in cast(t, {'DT_FP32' if 'float' in takes else 'DT_INT32'})"
        raise CompileError(f"`{name}` does not take {dtype}", hint)
    operands = [as_tensor(a, name) if is_tensor(a) else scalar_like(a, dtype) for a in arguments]
    return dtype, aligned(name, operands)


def _as_float(number: int) -> float:
    try:
        return float(number)
    except OverflowError:
        raise CompileError("the integer is too large for a float") from None


def scalar_like(scalar: Any, dtype: DType) -> Value:
    """A scalar in the type that a tensor of `dtype` is held in. It must not lose its meaning on the way."""
    kind = scalar_kind(scalar)
    if dtype.kind == "float" and type(scalar) is int:
        return constant(_as_float(scalar), dtype.held)
    if dtype.kind != "float" and kind == "float":
        raise CompileError(
            f"{describe(scalar)} is a float, which does not go with {dtype}",
            "cast the tensor to a float type, or the number with int(...)",
        )
    if dtype.kind != "float" and kind == "int" and dtype is not INT64:
        number = as_index(scalar, "the number")
        for low, high in ((int(dtype.lowest), number), (number, int(dtype.highest))):
            checks.check_at_most(low, high, f"{{}} is out of range for {dtype}", number, hint="cast() wraps it")
    return converted(as_scalar(scalar, "the value"), dtype.held)


def common_shape(name: str, shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    result = [ONE] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == ONE:
                result[axis] = size
            elif size != ONE:
                listed = " and ".join(str(list(shape)) for shape in shapes if shape)
                hint = "only an axis of size 1 broadcasts; ranks align on the last axis"
                current().require(size, "==", result[axis], f"the shapes {listed} do not match in `{name}`", hint)
    return tuple(result)


def aligned(name: str, operands: Sequence[Value]) -> list[Value]:
    shape = common_shape(name, [operand.shape for operand in operands])
    return [broadcast(operand, shape) if operand.rank else operand for operand in operands]


def kind_of(*arguments: Any) -> str | None:
    """The element kind of the first tensor; None if there are only scalars."""
    return next((argument.dtype.kind for argument in arguments if is_tensor(argument)), None)


def check_where_used(condition: Value, result: Value, template: str, *values: Value) -> None:
    checks.check(crop(condition, result.shape, result.valid) if condition.rank else condition, template, *values)


def checked_divisor(number: Any) -> Index:
    divisor = as_index(number, "the divisor")
    if not algebra.at_most(1, divisor):
        checks.check(as_scalar(NE(number, 0), "the test"), "integer division by zero")
    return divisor


def divide_whole(entry: Elementwise, a: Any, b: Any) -> Any:
    if scalar_kind(a) == scalar_kind(b) == "int":
        checked_divisor(b)
        return entry(a, b)
    dtype, operands = unify(entry.op.name, (a, b), NUMBERS)
    result = entry.of(operands, dtype)
    if dtype.kind == "int":
        check_where_used(NE.of([operands[1], constant(0, dtype)], dtype), result, "integer division by zero")
    return public(result)


def divide(a: Any, b: Any) -> Any:
    if kind_of(a, b) != "int":
        return DIV(a, b)
    _, operands = unify("div", (a, b), NUMBERS)
    return DIV.of([converted(operand, FP32) for operand in operands], FP32)


def power(base: Any, exponent: Any) -> Any:
    if scalar_kind(base) == "int" and type(exponent) is int and exponent < 0:
        exponent = _as_float(exponent)
    if isinstance(base, Index) and type(exponent) is int and exponent <= 4:
        return reduce(MUL, [base] * exponent, 1)
    dtype, (a, b) = unify("pow", (base, exponent), NUMBERS)
    if b.op is CONSTANT and b.attributes["number"] in (2, 3, 4):
        square = MUL.of([a, a], dtype)
        other = {2: None, 3: a, 4: square}[b.attributes["number"]]
        return public(square if other is None else MUL.of([square, other], dtype))
    result = POW.of([a, b], dtype)
    if dtype.kind == "int":
        check_where_used(GE.of([b, constant(0, dtype)], dtype), result, "an integer to the negative power {}", b)
    return public(result)


def shift(entry: Elementwise, a: Any, b: Any) -> Any:
    if isinstance(a, Index) and type(b) is int and 0 <= b < 63:  # stays an index expression, so it can size a tensor
        return (MUL if entry is SHL else FLOOR_DIV)(a, 1 << b)
    return entry(a, b)


def compare(entry: Elementwise, a: Any, b: Any) -> Any:
    if kind_of(a, b) == "bool" and "bool" not in entry.takes:
        _, operands = unify(entry.op.name, (a, b), ANY)
        return entry.of([converted(operand, INT32) for operand in operands], INT32)
    return entry(a, b)


def select(condition: Any, a: Any, b: Any) -> Any:
    test = as_tensor(condition, "the condition") if is_tensor(condition) else as_scalar(condition, "the condition")
    if test.dtype is not BOOL:
        raise CompileError(f"the condition must be bool, not {describe(condition)}", "compare it, as in t != 0")
    dtype, choices = unify("where", (a, b), ANY)
    if test.rank and kind_of(a, b) is None and dtype.kind == "float":  # as in PyTorch
        dtype, choices = FP32, [converted(choice, FP32) for choice in choices]
    return public(WHERE.of(aligned("where", [test, *choices]), dtype))


def cast(t: Any, dtype: Any) -> Any:
    """Converts a tensor or a number. Floats round to nearest even; float to integer truncates and saturates."""
    target = as_dtype(dtype)
    if is_tensor(t):
        return converted(as_tensor(t, "cast"), target)
    value = as_scalar(_as_float(t) if type(t) is int and abs(t) >> 63 and target.kind == "float" else t, "what is cast")
    return t if value.op is INDEX and target is INT64 else public(converted(value, target))
