"""The routines that the tile language has whole: products, sorts, Fourier transforms and linear algebra."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.names import OPS
from tilec.frontend.numpy import arrays, conversion, numbers, sizes
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.broadcasting import common_length, common_shape, stretched
from tilec.frontend.numpy.conversion import as_array, as_index
from tilec.frontend.numpy.errors import as_at_run_time, check
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.views import Axis, View, spread
from tilec.ir.attributes import FourierAttrs
from tilec.ir.dtypes import INT32, INT64, DType
from tilec.ir.index import ONE, ZERO, Index, spliced
from tilec.ir.tile import Value
from tilec.ops import fourier
from tilec.ops.movement.indexing import argsort
from tilec.ops.operands import as_scalar, as_tensor, is_tensor
from tilec.ops.primitives import as_zero_dim, converted
from tilec.ops.products import einsum as contractions
from tilec.ops.products.matrix import dotted, multiplied


def _summed_in(dtype: DType) -> DType:
    return dtype.compute if dtype.is_inexact else INT32 if dtype.size <= 4 else INT64


def _factor(array: Array, dtype: DType) -> Value:
    return numbers.cast(numbers.cast(array.read(), dtype), _summed_in(dtype))


def matmul(x1: Any, x2: Any, /) -> Any:
    a, b = as_array(x1), as_array(x2)
    check(a.rank > 0 and b.rank > 0, ValueError, "matmul: an operand does not have enough dimensions")
    depth, other = a.shape[-1], b.shape[-min(2, b.rank)]
    sizes.check_equal(depth, other, ValueError, "matmul: the inner sizes {} and {} differ")
    dtype, batch = conversion.common_dtype([a, b]), common_shape([a.shape[:-2], b.shape[:-2]])
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]
    own = (*a.shape[:-2], *rows, depth), (*b.shape[:-2], depth, *columns)
    left, right = (sizes.fitted(_factor(x, dtype), shape) for x, shape in zip((a, b), own, strict=True))
    if rows and columns:
        left, right = (
            stretched(left, own[0], (*batch, *rows, depth)),
            stretched(right, own[1], (*batch, depth, *columns)),
        )
        value = multiplied(left, right, (1, 1, 1))
    elif columns:
        value = dotted(spread(left, [b.rank - 2], own[1]), right, (b.rank - 2,))
    else:
        value = dotted(left, spread(right, [a.rank - 1], own[0]), (a.rank - 1,))
    return conversion.result(converted(value, dtype), (*batch, *rows, *columns))


def einsum(subscripts: Any, /, *operands: Any, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        raise CompileError("einsum() takes its subscripts as a string")
    given = [as_array(operand) for operand in operands]
    with as_at_run_time():
        np.einsum(subscripts, *(np.zeros((1,) * each.rank) for each in given))
    dtype = conversion.common_dtype(given)
    terms, wanted = contractions.parsed(subscripts, [as_zero_dim(_factor(each, dtype)) for each in given])
    lengths: dict[str, Index] = {}
    for term, array in zip(terms, given, strict=True):
        own: dict[str, Index] = {}
        for label, length in zip(term.labels, array.shape, strict=True):
            sizes.check_equal(own.setdefault(label, length), length, ValueError, "a diagonal has axes of {} and {}")
            lengths[label] = common_length(lengths.get(label, ONE), length)
    shape = tuple(lengths[label] for label in wanted)
    if len(given) == 1 and set(wanted) == set(lengths):  # NumPy gives a view.
        steps = [tuple(ONE if each == label else ZERO for each in terms[0].labels) for label in wanted]
        return conversion.unboxed(given[0].viewed(View(given[0].whole.offsets, tuple(map(Axis, shape, steps)))))
    values = [
        as_zero_dim(stretched(term.value, array.shape, tuple(lengths[label] for label in term.labels)))
        for term, array in zip(terms, given, strict=True)
    ]
    made = contractions.einsum(subscripts, *values)
    return conversion.result(converted(made if isinstance(made, Value) else as_scalar(made, "it"), dtype), shape)


def order(array: Array, axis: int) -> Array:
    """A stable `argsort`."""
    return arrays.holding(argsort(array.read(), axis), array.shape)


def transform(array: Array, axis: int, points: Any, form: Any) -> Array:
    """An unscaled Fourier transform of so many points, for which the axis has the right length and dtype."""
    count = sizes.as_length(as_index(points))
    shape = spliced(array.shape, axis, count // 2 + 1 if form == "from_real" else count)
    given = sizes.fitted(array.read(), spliced(array.shape, axis, count // 2 + 1 if form == "to_real" else count))
    value = fourier.transformed(given, FourierAttrs(axis, form), (sizes.bound(count), count))
    return arrays.holding(value, shape, array.order)


def standard(name: str, *arguments: Any) -> Any:
    """Calls a function of the tile language's standard library."""
    if not all(length.at_launch for x in arguments if isinstance(x, Array) for length in x.shape):
        raise CompileError(f"the sizes of the matrices of `{name}` must not depend on a loop or on data")
    made = staging().evaluator.call_tile(OPS[name], *(x.read() if isinstance(x, Array) else x for x in arguments))
    dtype = next(x.dtype for x in arguments if isinstance(x, Array))

    def ours(thing: Any) -> Any:
        value = as_tensor(thing, "it") if is_tensor(thing) else as_scalar(thing, "it")
        return conversion.result(converted(value, dtype if value.dtype.kind == dtype.kind else dtype.real), value.shape)

    return tuple(map(ours, made)) if isinstance(made, tuple) else ours(made)
