"""The matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.ir.builder import current
from tilec.ir.dtypes import FP32, INT8, INT32, DType, holding_both
from tilec.ir.index import Index, minimum
from tilec.ir.tile import Op, Value
from tilec.ops.elementwise import common_shape
from tilec.ops.layout import swapped
from tilec.ops.operands import as_dtype, as_flag, as_tensor, describe, same_dtype
from tilec.ops.primitives import Array, Extents, broadcast, common_extent, converted
from tilec.ops.sections import Section

MATRICES = Section("Matrices")


def _multiplied(valid: Extents, _: DType, a: Array, b: Array) -> Array:
    batch, depth = tuple(map(slice, valid[:-2])), slice(min(a.shape[-1], b.shape[-2]))
    # Products of int8 are exact in fp64, which NumPy multiplies far faster than integers.
    result: Array = a[(*batch, slice(None), depth)].astype(np.float64) @ b[(*batch, depth)].astype(np.float64)
    return result if a.dtype.kind == "f" else result.astype(np.int64)


MATMUL = Op("matmul", "product", _multiplied)


def depth_of(product: Value) -> Index:
    a, b = product.operands
    return minimum(a.valid[-1], b.valid[-2])


def _operand(t: Any, transposed: Any, name: str) -> Value:
    value = as_tensor(t, f"matmul's operand {name}")
    if value.rank < 2:
        raise CompileError(f"matmul needs rank 2 or more, but {name} is {describe(value)}", "add an axis: t[None, :]")
    return swapped(value, value.rank - 2, value.rank - 1) if as_flag(transposed, f"{name}_trans") else value


@MATRICES.entry
def matmul(a: Any, b: Any, out_dtype: Any = None, a_trans: bool = False, b_trans: bool = False) -> Any:
    """The product of the last two axes; leading axes batch and broadcast. It sums in fp32, fp64 or (int8) int32."""
    left, right = _operand(a, a_trans, "a"), _operand(b, b_trans, "b")
    common = holding_both(a.dtype, b.dtype)
    usable = common if common.kind == "float" or common is INT8 else holding_both(common, FP32)
    dtype = same_dtype([a, b], "matmul", usable)
    if dtype is not usable:
        hint = f"convert both operands with cast(t, DT_{usable.name.upper()})"
        raise CompileError(f"matmul takes floats and int8, not {dtype}", hint)
    shapes = (f"{list(t.shape)}{' transposed' * bool(flip)}" for t, flip in ((a, a_trans), (b, b_trans)))
    reason = "the inner sizes differ in the product of {} and {}".format(*shapes)
    current().require(right.shape[-2], "==", left.shape[-1], reason, "a_trans and b_trans transpose an operand")
    batch = common_shape("matmul", [left.shape[:-2], right.shape[:-2]])
    left, right = (broadcast(converted(value, dtype), batch + value.shape[-2:]) for value in (left, right))
    shape = (*batch, left.shape[-2], right.shape[-1])
    valid = (*(common_extent([left, right], axis) for axis in range(len(batch))), left.valid[-2], right.valid[-1])
    natural = INT32 if dtype is INT8 else dtype
    wanted = natural if out_dtype is None else as_dtype(out_dtype)
    result = current().value(MATMUL, (left, right), wanted if wanted.held is natural.held else natural, shape, valid)
    return result if result.dtype is wanted else converted(result, wanted)
