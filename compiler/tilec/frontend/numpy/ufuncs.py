"""Calls of ufuncs. NumPy itself is asked for their dtypes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import arrays, conversion, layouts, numbers, sizes
from tilec.frontend.numpy.arrays import Array, Selection
from tilec.frontend.numpy.broadcasting import check_fits, common_shape, stretched
from tilec.frontend.numpy.conversion import as_array, as_dtype, scalar
from tilec.frontend.numpy.errors import as_at_run_time, check, fail
from tilec.frontend.numpy.formulas import FORMULAS, computed
from tilec.frontend.numpy.numbers import Number, is_number, supported, types_of
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.views import spread
from tilec.ir.dtypes import BOOL, INT64, UINT64, DType
from tilec.ir.index import ONE, ZERO, Index, Shape, maximum, minimum
from tilec.ir.tile import Value
from tilec.ops.operands import as_language_int

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_RING: dict[np.ufunc, Callable[..., Index]] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.negative: operator.neg,
}  # fmt: skip
_ORDERED: dict[np.ufunc, Callable[..., Index]] = {
    np.maximum: maximum, np.minimum: minimum, np.floor_divide: operator.floordiv, np.remainder: operator.mod,
}  # fmt: skip


def as_operand(thing: Any) -> Any:
    return thing if is_number(thing) else as_array(thing)


def weak_types(thing: Any) -> list[Any]:
    """What NumPy's promotion is to take it for: dtypes, or the types of Python's numbers, which give way to those."""
    if isinstance(thing, Array):
        return [thing.dtype.numpy]
    return [kind if kind in (int, float, complex) else np.dtype(kind) for kind in types_of(thing)]


def result_dtype(*things: Any) -> DType:
    def resolve(*kinds: Any) -> DType:
        return supported(np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds)))

    return numbers.for_any_types(resolve, [weak_types(thing) for thing in things], things)


def _loop(ufunc: np.ufunc, operands: Sequence[Any], out: Array | None, dtype: Any) -> list[DType]:
    """The dtypes that the operands are cast to, and then that of the result."""
    signature = {} if dtype is None else {"signature": (*[None] * ufunc.nin, as_dtype(dtype).numpy)}

    def resolve(*kinds: Any) -> list[DType]:
        if all(isinstance(kind, type) for kind in kinds):
            kinds = tuple(map(np.dtype, kinds))
        with as_at_run_time():
            dtypes = ufunc.resolve_dtypes((*kinds, out and out.dtype.numpy), **signature)  # type: ignore[arg-type]
        return list(map(supported, dtypes))

    loop = numbers.for_any_types(resolve, [weak_types(thing) for thing in operands], operands)
    if ufunc in _COMPARISONS and loop[0].kind == "int":  # Python's integers compare rightly, in range or not.
        for k, thing in enumerate(operands):
            if is_number(thing) and int in types_of(thing) and not _fits(thing, loop[k]):
                loop[k] = UINT64 if type(thing) is int and thing > INT64.highest else INT64
    return loop


def _fits(thing: Any, dtype: DType) -> bool:
    if type(thing) is int:
        return dtype.lowest <= thing <= dtype.highest
    value = numbers.raw_index(thing)
    return dtype is INT64 or (sizes.holds(value - int(dtype.lowest)) and sizes.holds(int(dtype.highest) - value))


def _value_of(thing: Any, dtype: DType, shape: Shape) -> Value:
    if not isinstance(thing, Array):
        return numbers.as_value(thing, dtype)
    value = numbers.cast(thing.read(), dtype)
    return stretched(value, thing.shape, shape) if thing.rank else value


def _selection(function: Callable[..., Value], operands: Sequence[Any], dtypes: Sequence[DType]) -> Selection | None:
    """The result before compaction, if the operands come from one mask, or do not vary along what that picks."""
    rank = max(thing.rank for thing in operands if isinstance(thing, Array))
    picked = [x.selection if isinstance(x, Array) and x.rank == rank else None for x in operands]
    if (first := next(filter(None, picked), None)) is None:
        return None
    lead, values = first.mask.rank, []
    rest = common_shape(x.shape[x.rank == rank :] for x in operands if isinstance(x, Array))
    shape = (*first.mask.valid, *rest)
    for thing, selection, dtype in zip(operands, picked, dtypes, strict=True):
        if selection and selection.mask is first.mask:
            own = (*shape[:lead], *thing.shape[1:])
            values.append(stretched(numbers.cast(selection.full, dtype), own, shape))
            continue
        if isinstance(thing, Array) and thing.rank == rank:
            if thing.shape[0] != ONE:
                return None
            thing = thing.viewed(thing.whole.at(0, ZERO))
        values.append(_value_of(thing, dtype, shape))
    return Selection(first.mask, function(*values), staging().place)


def elementwise(
    function: Callable[..., Value], operands: Sequence[Any], dtypes: Sequence[DType], *, may_fail: bool = False
) -> Array:
    """A new array: the function of the operands, once those are cast and broadcast."""
    given = [thing for thing in operands if isinstance(thing, Array)]
    shape = common_shape(array.shape for array in given)
    value = function(*(_value_of(thing, dtype, shape) for thing, dtype in zip(operands, dtypes, strict=True)))
    selection = _selection(function, operands, dtypes) if shape and not may_fail else None
    order = layouts.of_elementwise([array.layout for array in given])
    return arrays.holding(value if value.rank else spread(value, [], shape), shape, order, selection)


def _on_numbers(ufunc: np.ufunc, dtype: Any, *operands: Any) -> Any:
    if not any(isinstance(thing, Number) for thing in operands):
        with as_at_run_time():
            made = ufunc(*operands, dtype=dtype)
        supported(np.asarray(made).dtype)
        return made
    *inputs, output = _loop(ufunc, operands, None, dtype)
    for thing, each in zip(operands, inputs, strict=True):
        conversion.check_in_range(thing, each)
    if {*inputs, output} == {INT64} and (made := _on_indices(ufunc, operands)) is not None:
        return numbers.number(as_language_int(made), np.int64)
    return scalar(computed(FORMULAS[ufunc.__name__], output, *map(numbers.as_value, operands, inputs)))


def _on_indices(ufunc: np.ufunc, operands: Sequence[Any]) -> Index | None:
    if ufunc in _RING:
        return _RING[ufunc](*map(numbers.raw_index, operands))
    if ufunc not in _ORDERED or any(np.bool_ in types_of(thing) for thing in operands):
        return None
    a, b = map(numbers.as_index, operands)
    return _ORDERED[ufunc](a, b) if ufunc in (np.maximum, np.minimum) or sizes.holds(b - 1) else None


def apply(ufunc: np.ufunc, /, *arguments: Any, out: Any = None, where: Any = True, dtype: Any = None) -> Any:
    if ufunc.__name__ not in FORMULAS:
        raise CompileError(f"numpy.{ufunc.__name__} is not supported")
    operands, rest = [as_operand(thing) for thing in arguments[: ufunc.nin]], arguments[ufunc.nin :]
    if len(operands) < ufunc.nin or len(rest) > (out is None):
        raise fail(TypeError, f"{ufunc.__name__}() takes {ufunc.nin} operands")
    out = rest[0] if rest else out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if out is None and where is not True:
        raise CompileError("`where` without `out` leaves elements undefined", "pass out=, or use np.where")
    if out is None and all(map(is_number, operands)):
        return numbers.for_each_type(partial(_on_numbers, ufunc, dtype), *operands)
    check(isinstance(out, Array | None), TypeError, "return arrays must be of ArrayType")
    check(out is None or out.is_writeable, ValueError, "output array is read-only")
    *inputs, output = _loop(ufunc, operands, out, dtype)
    for thing, each in zip(operands, inputs, strict=True):
        conversion.check_in_range(thing, each) if is_number(thing) else None
    function = partial(computed, FORMULAS[ufunc.__name__], output)
    may_fail = ufunc is np.power and output.kind == "int" and not (type(operands[1]) is int and operands[1] >= 0)
    if out is None:
        return conversion.unboxed(elementwise(function, operands, inputs, may_fail=may_fail))
    _into(out, function, operands, inputs, where, may_fail=may_fail)
    return out


def _into(
    out: Array, function: Callable[..., Value], operands: list[Any], dtypes: list[DType], where: Any, *, may_fail: bool
) -> None:
    def cast(*values: Value) -> Value:
        return numbers.cast(function(*values), out.dtype)

    def masked(mask: Value, old: Value, *values: Value) -> Value:
        return numbers.where(mask, cast(*values), old)

    if where is not True:
        mask = as_array(where)
        check(mask.dtype is BOOL, TypeError, "`where` must hold bools")
        operands, dtypes = [mask, out, *operands], [BOOL, out.dtype, *dtypes]
    for thing in operands:
        check_fits(thing.shape if isinstance(thing, Array) else (), out.shape)
    formula = cast if where is True else masked
    value = formula(*(_value_of(thing, dtype, out.shape) for thing, dtype in zip(operands, dtypes, strict=True)))
    is_picked = out.selection and not may_fail and any(thing is out for thing in operands)
    selection = _selection(formula, operands, dtypes) if is_picked else None
    out.write(value if value.rank else spread(value, [], out.shape))
    if selection and isinstance(out.base, arrays.Storage):
        out.base.change(selection=selection)


def select(condition: Any, x: Any, y: Any) -> Array:
    """`np.where`."""
    operands = [as_operand(thing) for thing in (condition, x, y)]
    dtype = result_dtype(*operands[1:])
    return elementwise(numbers.where, operands, [BOOL, dtype, dtype])


def cast(array: Array, dtype: DType, order: tuple[int, ...] | None) -> Array:
    """A copy in another dtype or layout."""
    picked = array.selection
    selection = picked and Selection(picked.mask, numbers.cast(picked.full, dtype), staging().place)
    value = numbers.cast(array.read(), dtype)
    return arrays.holding(value, array.shape, order, selection)
