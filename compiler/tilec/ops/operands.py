"""Turns what an author passes into what an op needs, or says what is wrong with it.

Inside a kernel a run-time integer is an `Index`, any other run-time number is a `Value` of rank 0, a tensor that can be
written is a `Buffer`, and any other tensor is a `Value`. A 0-d tensor is a `ZeroDimBuffer` if it can be written,
and else a `Value` in the builder's `zero_dim_tensors`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tilec import limits
from tilec.diagnostics import CompileError
from tilec.ir.attributes import ConstantAttrs, IndexAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import (
    BOOL,
    COMPLEX128,
    FP64,
    INT64,
    KINDS,
    SCALAR_TYPES,
    UINT64,
    DType,
    lossless_common_dtype,
    promoted,
)
from tilec.ir.index import ZERO, Index, Shape, Symbol, index, wrap
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import INDEX, Let, Value
from tilec.ops.checks import LE, check
from tilec.ops.overflow import cannot_overflow, overflow_safe
from tilec.ops.primitives import CAST, CONSTANT, as_zero_dim, compute, constant, converted, from_index, read, read_whole

# Past this an integer becomes one opaque symbol, as expressions must stay small.
AS_ARRAY = "a list is a constant, not a tensor; if it is an argument, pass np.asarray() of it"
_LARGEST_EXPRESSION = 60


@dataclass(frozen=True, eq=False)
class ZeroDimBuffer:
    """A tensor of rank 0 in memory. Its buffer has one element, as one of rank 0 would be a C variable."""

    buffer: Buffer
    shape: Shape = ()
    rank: int = 0

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def read(self) -> Value:
        return as_zero_dim(read(Window(self.buffer, (ZERO,), (), ()), (), ()))


def is_zero_dim(thing: object) -> bool:
    """Whether it is a tensor of rank 0."""
    is_marked = isinstance(thing, Value) and not thing.rank and thing in current().zero_dim_tensors
    return is_marked or isinstance(thing, ZeroDimBuffer)


def is_tensor(thing: object) -> bool:
    return (isinstance(thing, Value | Buffer) and thing.rank > 0) or is_zero_dim(thing)


def as_number(thing: Any) -> Any:
    """The number in a tensor of rank 0. Anything else stays as it is."""
    if not is_zero_dim(thing):
        return thing
    value = as_tensor(thing, "it")
    if value.dtype.real is FP64:
        return as_double(value)
    if value.dtype is UINT64:
        signed = current().value(CAST, (value,), INT64, (), ())
        check(compute(LE, [constant(0, INT64), signed], BOOL), "a uint64 is too large to be used as a number")
        return as_language_value(signed)
    return as_language_value(current().value(CAST, (value,), value.dtype.compute, (), ()))


def is_double(thing: object) -> bool:
    """Whether it is a number that comes from fp64, and so must not pass through fp32."""
    return isinstance(thing, Value) and thing in current().provenance.fp64_scalars


def as_double(number: Any) -> Value:
    """A number as one that is fp64 by its origin. It is a value of its own, as the old one may have other uses."""
    source = number if isinstance(number, Value) else as_scalar(number, "it")
    value = current().value(CAST, (source,), COMPLEX128 if source.dtype.kind == "complex" else FP64, (), ())
    current().provenance.fp64_scalars.add(value)
    return value


def is_run_time(thing: object) -> bool:
    return isinstance(thing, Value | Buffer | ZeroDimBuffer | Index)


def scalar_kind(thing: object) -> str | None:
    """The kind of a number, constant or not: "bool", "int", "float" or "complex". None for anything else."""
    if isinstance(thing, Value):
        return None if is_tensor(thing) else thing.dtype.kind
    return {bool: "bool", int: "int", Index: "int", float: "float", complex: "complex"}.get(type(thing))


def describe(thing: object) -> str:
    if hasattr(thing, "__array__"):
        current()  # No array gets into a kernel, so the mistake is that an op was called outside one.
    if isinstance(thing, Value | Buffer | ZeroDimBuffer) and is_tensor(thing):
        return f"a tensor of {thing.dtype} {list(thing.shape)}"
    if is_run_time(thing):
        return f"a run-time {scalar_kind(thing)}"
    if thing is None or isinstance(thing, bool | int | float | complex | DType):
        return repr(thing)
    if isinstance(thing, str):
        return f"the string {thing[:40]!r}"
    kinds = (f"a {kind.__name__}" for kind in (list, tuple, dict, range) if isinstance(thing, kind))
    return next(kinds, "a function or module")


def as_value_or_buffer(thing: Any, what: str) -> Value | Buffer:
    """The thing as a tensor, left as a `Buffer` if it is one. `what` names it in an error."""
    if isinstance(thing, ZeroDimBuffer):
        return thing.read()
    if not isinstance(thing, Value | Buffer) or not is_tensor(thing):
        raise CompileError(f"{what} must be a tensor, not {describe(thing)}")
    return thing


def as_tensor(thing: Any, what: str) -> Value:
    tensor = as_value_or_buffer(thing, what)
    return read_whole(tensor) if isinstance(tensor, Buffer) else tensor


class ReboundError(CompileError):
    """A write to a name that control flow has rebound, and so stands for a copy. Staging may retry without copies."""


def as_writable(thing: Any, what: str) -> Buffer:
    if isinstance(thing, ZeroDimBuffer):
        raise CompileError(f"{what} has rank 0", "write it whole: t[...] = value")
    tensor = as_value_or_buffer(thing, what)
    if not isinstance(tensor, Buffer):
        if tensor in current().rebound:
            raise ReboundError(
                f"{what} was rebound under run-time control flow, so it is a copy and cannot be written",
                "a loop may swap tensors that were made before it, outside any `if`; otherwise copy with a[:] = b",
            )
        raise CompileError(
            f"{what} is a view or a computed value, which cannot be written",
            "write to a parameter or to a tensor made by clone(), tensor(), zeros() or full(); index it once: y[i, j]",
        )
    return tensor


def valid_of(tensor: Value | Buffer | ZeroDimBuffer) -> Shape:
    return tensor.valid if isinstance(tensor, Value) else tensor.shape


def as_scalar(thing: Any, what: str) -> Value:
    if is_zero_dim(thing) and thing.dtype is UINT64:
        return as_tensor(thing, what)
    kind = scalar_kind(thing := as_number(thing))
    if kind is None:
        raise CompileError(f"{what} must be a number, not {describe(thing)}")
    if isinstance(thing, Value):
        return thing
    return from_index(as_integer(thing, what)) if kind == "int" else constant(thing, SCALAR_TYPES[kind])


def as_index(thing: Any, what: str) -> Index:
    """The thing as an integer that may be compared and divided."""
    return overflow_safe(as_integer(thing, what))


def as_integer(thing: Any, what: str) -> Index:
    """The thing as an integer that may have overflowed, and so is good only for sums and products."""
    if isinstance(thing := as_number(thing), Index):
        return thing
    if type(thing) is not int:
        hint = "use // for whole division, or int(...)" if scalar_kind(thing) == "float" else None
        raise CompileError(f"{what} must be an integer, not {describe(thing)}", hint)
    if not INT64.lowest <= thing <= INT64.highest:
        raise CompileError(f"{what} does not fit in 64 bits")
    return index(thing)


def as_integers(things: Any, what: str, rank: int | None = None) -> Shape:
    if not isinstance(things, list | tuple):
        raise CompileError(f"{what} must be a list of integers, not {describe(things)}")
    if rank is not None and len(things) != rank:
        raise CompileError(f"{what} has {len(things)} entries, but the tensor has rank {rank}")
    return tuple(as_integer(thing, f"each entry of {what}") for thing in things)


def as_shape(things: Any, what: str = "the shape", rank: int | None = None) -> Shape:
    shape = as_integers([things] if scalar_kind(things) == "int" else things, what, rank)
    if len(shape) > limits.RANK:
        raise CompileError(f"{what} has {len(shape)} axes, but a tensor has at most {limits.RANK}")
    for size in shape:
        if not size.at_launch:
            raise CompileError(
                f"{what} depends on a loop index or on data ({size}), but memory is sized before the launch",
                "give the largest size as the shape, and the real extent as valid_shape; offsets follow the shape",
            )
        current().require(size, ">=", ZERO, f"a size in {what} is negative")
        current().sizes.add(require_fit(size, what))
    return shape


def require_fit(size: Index, what: str) -> Index:
    """Returns the size, and has each call refused in which it would overflow."""
    if not size.atom and not cannot_overflow(size):
        current().require(index(int(INT64.highest)), ">=", size, f"a size in {what} does not fit in 64 bits")
        current().checked_sizes.add(size)
    return size


def as_constant(thing: Any, kind: type, what: str) -> Any:
    if type(thing) is not kind:
        raise CompileError(f"{what} must be a compile-time {kind.__name__}, not {describe(thing)}")
    return thing


def as_flag(thing: Any, what: str) -> bool:
    return bool(thing if type(thing) is int else as_constant(thing, bool, what))


def as_axis(thing: Any, rank: int, what: str = "dim", *, allow_zero_dim: bool = False) -> int:
    """The thing as an axis from 0. With `allow_zero_dim`, a 0-d tensor has one, as in PyTorch's reductions."""
    axis: int = as_constant(thing, int, what)
    rank = max(rank, 1) if allow_zero_dim else rank
    if not -rank <= axis < rank:
        raise CompileError(f"{what} is {axis}, but must be in [{-rank}, {rank - 1}]")
    return axis % rank


def as_dtype(thing: Any) -> DType:
    if not isinstance(thing, DType):
        raise CompileError(f"expected a dtype, not {describe(thing)}", "write DT_FP32, DT_INT64 and so on, or t.dtype")
    return thing


def same_dtype(values: Sequence[Value | Buffer], what: str, fixed: DType | None = None) -> DType:
    """The one dtype of the values, or an error that suggests a cast: to `fixed`, or to a dtype that loses nothing."""
    first = values[0].dtype
    if other := next((value for value in values if value.dtype is not first), None):
        floats = [value.dtype for value in values if value.dtype.is_inexact]
        wanted = fixed or reduce(lossless_common_dtype, floats or [value.dtype for value in values])
        wanted = wanted.compute if len(floats) < len(values) and not fixed else wanted
        others = " and the ".join(dict.fromkeys(value.dtype.name for value in values if value.dtype is not wanted))
        raise CompileError(
            f"{what} needs one dtype, but got {describe(values[0])} and {describe(other)}",
            f"convert the {others} tensor with cast(t, DT_{wanted.name.upper()})",
        )
    return first


def with_one_dtype(values: Sequence[Value]) -> list[Value]:
    dtype = reduce(promoted, (value.dtype for value in values))
    return [value if value.dtype is dtype else converted(value, dtype) for value in values]


def assignable(value: Any, dtype: DType, what: str) -> Value:
    """The tensor in its destination's dtype. It is an error if that would drop fractions or magnitudes."""
    tensor = as_tensor(value, "the value")
    if KINDS.index(tensor.dtype.kind) > KINDS.index(dtype.kind):
        hint = f"convert it with cast(t, DT_{dtype.name.upper()})"
        hint = "write real(t), or make the tensor complex" if tensor.dtype.kind == "complex" else hint
        raise CompileError(f"{what} cannot put {describe(tensor)} into a tensor of {dtype}", hint)
    return tensor if tensor.dtype is dtype else converted(tensor, dtype)


def as_language_int(value: Index) -> Index | int:
    """An integer as the author sees it."""
    if value.constant is not None:
        return wrap(value.constant)
    if value.size > _LARGEST_EXPRESSION:
        return current().named(overflow_safe(value)) if value.at_launch else opaque(from_index(value))
    return value if value.atom else value.modulo_64_bits()


def as_language_value(value: Value) -> Any:
    """A result as the author sees it: a scalar is as wide as Python's, and a constant is a number.

    No number holds every uint64, so that stays a 0-d tensor.
    """
    if is_tensor(value) or is_double(value):
        return value
    if value.dtype is UINT64:
        return as_zero_dim(value)
    if value.op is CONSTANT:
        return value.attrs(ConstantAttrs).number
    if value.op is INDEX:
        return value.attrs(IndexAttrs).index
    if value.dtype.kind == "int":
        return opaque(converted(value, INT64))
    return converted(value, SCALAR_TYPES[value.dtype.kind])


def opaque(value: Value) -> Index:
    """An index for an int64 value, of which the prover knows nothing."""
    symbol = Symbol("")
    current().emit(Let(symbol, value, current().span))
    return index(symbol)
