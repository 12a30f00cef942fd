"""What a write may do. A value must fit its slice, as in PyTorch; only the forms that are meant for tiles clip."""

from __future__ import annotations

from typing import Any

from tilec.diagnostics import CompileError
from tilec.ir.builder import current
from tilec.ir.dtypes import FP64
from tilec.ir.index import Index, at_most, maximum, minimum
from tilec.ir.memory import Buffer
from tilec.ir.tile import Value
from tilec.ops.checks import check_at_most, check_equal
from tilec.ops.operands import ZeroDimBuffer, is_double, is_tensor

_WRITE_A_TILE = "to write a tile, or just what fits, use assemble(), or y[i:] = tile in a loop()"


def check_lands(value: Value, axis: int, start: Index, size: Index, overshoot: Index) -> None:
    """Checks that a value with data does not lie wholly outside its tensor, as it does if `overshoot` is positive."""
    problem = f"this write starts at {{}} on axis {axis}, which has {{}} elements, so all of it would be lost"
    if not at_most(overshoot, 0):
        check_at_most(minimum(overshoot, *value.valid), 0, problem, start, size)


def check_tile_lands(tile: Value, axis: int, start: Index, size: Index, extent: Index) -> None:
    """`check_lands` for a form that clips. The tile has `extent` elements along that axis."""
    if not (start == 0 and at_most(extent, size)):
        check_lands(tile, axis, start, size, start - size + 1)


def check_fills(extent: Index, available: Index, axis: int) -> None:
    """Checks that a value's `extent` is what its slice has `available` on an axis of the tensor."""
    problem = f"cannot write {{}} elements into a slice of {{}} on axis {axis}"
    check_equal(extent, available, problem, hint=_WRITE_A_TILE)


def check_within(extent: Index, available: Index, axis: int) -> None:
    problem = f"cannot fit {{}} elements into {{}} on axis {axis}"
    check_at_most(extent, available, problem, extent, available, hint=_WRITE_A_TILE)


def broadcasts_in_this_call(extent: Index, available: Index) -> bool:
    """Whether a dynamic axis has one element, and must be repeated. A call with the other answer gets another build."""
    builder = current()
    axes = builder.axes & builder.sizes_of_call.keys()
    if extent == available or not extent.symbols or not extent.symbols <= axes or at_most(2, extent):
        return False
    is_one = minimum(extent, maximum(0, 2 - extent))
    answer = minimum(is_one, maximum(available - 1, 1 - available)) if available.symbols <= axes else is_one
    builder.specialised[answer] = answer.evaluate(builder.sizes_of_call)
    return bool(builder.specialised[answer])


def check_precision(target: Value | Buffer | ZeroDimBuffer, source: Any) -> None:
    """Refuses to write fp64 to a local tensor that is fp32 only by default, which would round it unasked."""
    buffer = target.buffer if isinstance(target, ZeroDimBuffer) else target
    is_fp64 = source.dtype.real is FP64 if is_tensor(source) else is_double(source)
    if is_fp64 and buffer in current().provenance.default_dtype:
        name = f"`{buffer.name}`" if buffer.name else "a tensor"
        raise CompileError(
            f"this rounds fp64 to fp32, as {name} was made with no dtype",
            "state one, as in zeros(shape, x.dtype), or zeros(shape, DT_FP32) if the rounding is meant",
        )
