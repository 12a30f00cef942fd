"""The product of two tensors. Its rows, its columns and its depth may each be several axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.ir.attributes import MatmulAttrs, PackedRowsAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import FP32, INT8, INT32, DType
from tilec.ir.index import Shape, minimum
from tilec.ir.tile import Op, Value
from tilec.ops import elementwise as ew
from tilec.ops.lengths import check_all_paired, check_paired
from tilec.ops.movement.layout import squeeze, swapped, unsqueeze
from tilec.ops.operands import as_dtype, as_flag, as_language_value, as_tensor, describe, with_one_dtype
from tilec.ops.primitives import Array, Extents, broadcast, common_extent, converted
from tilec.ops.products import packed
from tilec.ops.reductions import reduce
from tilec.ops.sections import Section

MATRICES = Section("Matrices")
Groups = tuple[int, int, int]  # how many axes are rows, columns and depth


def as_matrices(valid: Extents, a: Array, b: Array, groups: Groups) -> tuple[Array, Array]:
    """The parts of the operands that take part, each group as one axis."""
    rows, columns, depth = groups
    batch = valid[: len(valid) - rows - columns]
    deep = tuple(map(min, a.shape[a.ndim - depth :], b.shape[len(batch) :]))
    tall, wide = valid[len(batch) : len(batch) + rows], valid[len(batch) + rows :]
    a, b = a[tuple(map(slice, batch + tall + deep))], b[tuple(map(slice, batch + deep + wide))]
    return a.reshape(*batch, math.prod(tall), math.prod(deep)), b.reshape(*batch, math.prod(deep), math.prod(wide))


def _multiplied(valid: Extents, _: DType, a: Array, b: Array, groups: Groups) -> Array:
    # Products of int8 are exact in fp64, which NumPy multiplies far faster than integers.
    wide = np.complex128 if a.dtype.kind == "c" else np.float64 if a.dtype.kind == "f" or a.itemsize == 1 else np.int64
    left, right = as_matrices(valid, a, b, groups)
    result: Array = (left.astype(wide) @ right.astype(wide)).reshape(valid)
    return result if a.dtype.kind in "fc" else result.astype(np.int64)


MATMUL = Op("matmul", "product", _multiplied)


def depth_of(product: Value) -> Shape:
    (a, b), (_, columns, depth) = product.operands, product.attrs(MatmulAttrs).groups
    return tuple(map(minimum, a.valid[-depth:], b.valid[-depth - columns :]))


def summed_in(dtype: DType) -> DType:
    if dtype.kind == "bool":
        raise CompileError("a product takes numbers, not bool", "convert an operand with cast(t, DT_FP32)")
    return INT32 if dtype is INT8 else dtype


def multiplied(left: Value, right: Value, groups: Groups, out_dtype: DType | None = None) -> Value:
    """[batch, rows, depth] by [batch, depth, columns] gives [batch, rows, columns]. The operands have one dtype."""
    (rows, columns, depth), natural = groups, summed_in(left.dtype)
    batch, wanted = left.rank - rows - depth, out_dtype or natural
    left, right = converted(left, left.dtype), converted(right, right.dtype)
    shape = (*left.shape[:-depth], *right.shape[-columns:])
    batches = (common_extent([left, right], k) for k in range(batch))
    valid = (*batches, *left.valid[batch:-depth], *right.valid[-columns:])
    dtype = wanted if wanted.compute is natural.compute else natural
    # Narrow integers are summed in wider lanes, and so wrap only in the cast that follows.
    summed = dtype.lane if dtype.kind == "int" else dtype
    result = current().value(MATMUL, (left, right), summed, shape, valid, MatmulAttrs(groups))
    for step in (dtype, wanted):
        result = result if result.dtype is step else converted(result, step)
    return result


def dotted(left: Value, right: Value, axes: tuple[int, ...]) -> Value:
    """A product with no rows or no columns, as a plain sum: it reuses too little to be worth packing."""
    dtype = summed_in(left.dtype)
    return reduce(ew.MUL(converted(left, dtype), converted(right, dtype)), "add", axes)


def _operand(t: Any, transposed: Any, name: str) -> Value:
    value = as_tensor(t, f"matmul's operand {name}")
    if not value.rank:
        raise CompileError(f"matmul needs rank 1 or more, but {name} is {describe(value)}", "multiply with *")
    is_transposed = as_flag(transposed, f"{name}_trans") and value.rank > 1
    return swapped(value, value.rank - 2, value.rank - 1) if is_transposed else value


def _by_packed(left: Value, matrix: Value, dtype: DType, *, down_columns: bool, rounds: bool) -> Value:
    """The product of `left` and a packed matrix. A vector counts as a matrix of one row."""
    packing = matrix.attrs(PackedRowsAttrs).packing
    rows = converted(left if left.rank > 1 else unsqueeze(left, 0), left.dtype)
    rows = packed.quantised(rows, packing) if rounds else rows
    natural = dtype if dtype.compute is FP32 else left.dtype
    result = packed.packed_product(rows, matrix.operands[0], packing, natural, down_columns=down_columns)
    result = result if left.rank > 1 else squeeze(result, 0)
    return result if natural is dtype else converted(result, dtype)


@MATRICES.entry
def matmul(
    a: Any, b: Any, out_dtype: Any = None, a_trans: bool = False, b_trans: bool = False, round_to_int8: bool = False
) -> Any:
    """The product of the last two axes, or with a vector; leading axes batch and broadcast. int8 gives int32.

    `round_to_int8` rounds the activations that meet a [quantised matrix](packed.md#rounding-the-activations).
    """
    left, right = with_one_dtype([_operand(a, a_trans, "a"), _operand(b, b_trans, "b")])
    wanted = None if out_dtype is None else as_dtype(out_dtype)
    shapes = (f"{list(t.shape)}{' transposed' * bool(flip)}" for t, flip in ((a, a_trans), (b, b_trans)))
    reason = "the inner sizes differ in the product of {} and {}".format(*shapes)
    current().require(right.shape[-2:][0], "==", left.shape[-1], reason, ".mT transposes an operand, as b_trans does")
    check_paired("matmul", [(left, -1), (right, -min(2, right.rank))])
    on_left, on_right = (packed.under(side) if left.dtype.compute is FP32 else None for side in (left, right))
    along_left = on_left and not on_left[1] and packed.is_quantised(left)
    along_groups = on_right[1] and packed.is_quantised(right) if on_right else along_left
    if (rounds := as_flag(round_to_int8, "round_to_int8")) and not along_groups:
        raise CompileError(
            "round_to_int8 needs a packed matrix of codes, and a product that sums along its rows, in fp32",
            "write matmul(x, w, b_trans=True, round_to_int8=w.is_quantized)",
        )
    if on_right:
        return _by_packed(left, on_right[0], wanted or left.dtype, down_columns=not on_right[1], rounds=rounds)
    if on_left:
        rows = swapped(right, right.rank - 2, right.rank - 1) if right.rank > 1 else right
        result = _by_packed(rows, on_left[0], wanted or left.dtype, down_columns=on_left[1], rounds=rounds)
        return swapped(result, result.rank - 2, result.rank - 1) if result.rank > 1 else result
    if left.rank == 1 or right.rank == 1:
        axis = left.rank - 1 if right.rank == 1 else right.rank - 2
        result = dotted(left if right.rank == 1 else unsqueeze(left, 1), right, (axis,))
        return as_language_value(result if wanted in (None, result.dtype) else converted(result, wanted))
    batch = ew.common_shape("matmul", [left.shape[:-2], right.shape[:-2]])
    left, right = (broadcast(converted(value, value.dtype), batch + value.shape[-2:]) for value in (left, right))
    check_all_paired("matmul", [left, right], range(len(batch)))
    return multiplied(left, right, (1, 1, 1), wanted)
