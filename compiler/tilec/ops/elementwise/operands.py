"""Gives the operands of an elementwise op one dtype and one shape."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tilec.diagnostics import CompileError
from tilec.ir.builder import current
from tilec.ir.dtypes import FP32, FP64, INT64, KINDS, SCALAR_TYPES, UINT64, DType, promoted
from tilec.ir.index import ONE, Index, Shape
from tilec.ir.tile import Value
from tilec.ops import checks
from tilec.ops.lengths import check_all_paired, spread
from tilec.ops.operands import AS_ARRAY, as_index, as_scalar, as_tensor, describe, is_double, is_tensor, scalar_kind
from tilec.ops.primitives import constant, converted

FLOATS, INTEGERS, REALS = ("float",), ("int",), ("int", "float")
INEXACT, NUMBERS = ("float", "complex"), ("int", "float", "complex")
BITS, ANY = ("bool", "int"), KINDS
NO_ORDER = "complex numbers have no order; use real(t), imag(t) or abs(t)"


def unify(name: str, arguments: Sequence[Any], takes: tuple[str, ...]) -> tuple[DType, list[Value]]:
    """Gives the arguments one dtype and one shape. Scalars stay scalars."""
    for argument in arguments:
        if not is_tensor(argument) and scalar_kind(argument) is None:
            hint = (
                "on the command line, a file's name needs its suffix, such as .npy" if type(argument) is str else None
            )
            hint = AS_ARRAY if isinstance(argument, list | tuple) else hint
            raise CompileError(f"`{name}` takes tensors and numbers, not {describe(argument)}", hint)
    dtype = common_dtype(arguments, takes)
    if dtype.kind not in takes:
        hint = f"convert it first, as in cast(t, {'DT_FP32' if 'float' in takes else 'DT_INT32'})"
        if dtype.is_inexact and all(kind_of(each) != dtype.kind != scalar_kind(each) for each in arguments):
            hint = "uint64 and a signed integer have no common integer dtype; cast one to the other's"
        raise CompileError(f"`{name}` does not take {dtype}", NO_ORDER if dtype.kind == "complex" else hint)
    return dtype, aligned(name, [_in_dtype(argument, dtype) for argument in arguments])


def common_dtype(arguments: Sequence[Any], takes: tuple[str, ...] = ANY) -> DType:
    """The result's dtype, as in PyTorch: a number, or a 0-d tensor beside others, counts only if of a higher kind."""
    tensors = [argument for argument in arguments if is_tensor(argument)]
    if not tensors:  # scalars widen as in Python
        widest = max(ANY.index(scalar_kind(argument) or "bool") for argument in arguments)
        return SCALAR_TYPES[next((kind for kind in ANY[widest:] if kind in takes), ANY[widest])]
    dtype = reduce(promoted, (tensor.dtype for tensor in [t for t in tensors if t.rank] or tensors))
    others = [tensor.dtype for tensor in tensors if ANY.index(tensor.dtype.kind) > ANY.index(dtype.kind)]
    for other in others:
        dtype = dtype.complex if dtype.is_inexact and other.kind == "complex" else promoted(dtype, other)
    # An element of uint64 stands for a number, and those are computed in fp64.
    floats = FP64 if dtype is UINT64 and not any(t.rank for t in tensors) else FP32
    for number in arguments:
        kind = scalar_kind(number)
        is_a_truth = kind == "int" and "bool" in takes and (isinstance(number, Index) or number in (0, 1))
        if kind and not is_a_truth and ANY.index(kind) > ANY.index(dtype.kind):
            inexact = dtype if dtype.is_inexact else promoted(floats, default_float(arguments))
            dtype = INT64 if kind == "int" else inexact.complex if kind == "complex" else inexact
    return floats if takes[0] == "float" and not dtype.is_inexact else dtype


def default_float(numbers: Sequence[Any]) -> DType:
    """The dtype of a tensor that only these numbers make a float: PyTorch's default, unless one comes from fp64."""
    return FP64 if any(map(is_double, numbers)) else FP32


def _in_dtype(argument: Any, dtype: DType) -> Value:
    if not is_tensor(argument):
        return scalar_like(argument, dtype)
    value = as_tensor(argument, "the operand")
    return value if value.dtype is dtype else converted(value, dtype if value.rank else dtype.compute)


def as_float(number: int) -> float:
    try:
        return float(number)
    except OverflowError:
        raise CompileError("the integer is too large for a float") from None


def scalar_like(scalar: Any, dtype: DType) -> Value:
    """The scalar in the compute type of `dtype`. It is an error if its value would be lost on the way."""
    kind = scalar_kind(scalar)
    if dtype.is_inexact and type(scalar) is int:
        return constant(as_float(scalar), dtype.compute)
    if dtype is UINT64 and type(scalar) is int and 0 <= scalar <= dtype.highest:
        return constant(scalar, dtype)
    if kind == "complex" and dtype.kind != kind:
        raise CompileError(f"{describe(scalar)} does not go with {dtype}", "use real(z), or make the tensor complex")
    if not dtype.is_inexact and kind == "float":
        raise CompileError(
            f"{describe(scalar)} is a float, which does not go with {dtype}",
            "cast the tensor to a float type, or the number with int(...)",
        )
    if not dtype.is_inexact and kind == "int" and dtype is not INT64:
        number = as_index(scalar, "the number")
        for low, high in ((int(dtype.lowest), number), (number, int(min(dtype.highest, INT64.highest)))):
            checks.check_at_most(low, high, f"{{}} is out of range for {dtype}", number, hint="cast() wraps it")
    return converted(as_scalar(scalar, "the value"), dtype.compute)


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
                hint += ", so a reduction may need keepdim=True" * (len({len(shape) for shape in shapes if shape}) > 1)
                current().require(size, "==", result[axis], f"the shapes {listed} do not match in `{name}`", hint)
    return tuple(result)


def aligned(name: str, operands: Sequence[Value]) -> list[Value]:
    """The operands broadcast to one shape. Scalars stay scalars."""
    shape = common_shape(name, [operand.shape for operand in operands])
    results = [spread(operand, shape) if operand.rank else operand for operand in operands]
    check_all_paired(name, [result for result in results if result.rank], range(len(shape)))
    return results


def kind_of(*arguments: Any) -> str | None:
    """The kind of the dtype that they have together; None if there are only scalars."""
    return common_dtype(arguments).kind if any(map(is_tensor, arguments)) else None
