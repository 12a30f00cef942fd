"""The ops that the others are built from: constants, reads, casts, windows and rearrangements."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tilec import limits
from tilec.diagnostics import CompileError
from tilec.ir.attributes import ArrangeAttrs, ConstantAttrs, IndexAttrs, ReadAttrs, ViewAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import BF16, FP16, FP64, INT64, DType
from tilec.ir.index import ONE, ZERO, Index, Shape, minimum, product
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import INDEX, Op, Value

Array = np.ndarray[Any, Any]
Extents = tuple[int, ...]
Key = tuple[Any, ...]


def _rounded_to_odd(wide: Array) -> Array:
    """Rounds to fp32 so that a second rounding adds no error. Some releases of ml_dtypes round twice."""
    near = wide.astype(np.float32)
    other = np.nextafter(near, np.where(wide > near, np.float32(np.inf), np.float32(-np.inf)))
    return np.where((near != wide) & (near.view(np.uint32) % 2 == 0), other, near)


def convert(array: Array, dtype: DType) -> Array:
    """The reference of `cast`."""
    if dtype.kind == "int" and array.dtype.kind == "f":
        wide = np.nan_to_num(array.astype(np.float64), nan=0.0, posinf=np.inf, neginf=-np.inf)
        high, low = wide >= dtype.highest, wide <= dtype.lowest
        inside = np.where(high | low, 0.0, wide).astype(dtype.numpy)
        return np.where(high, dtype.numpy.type(dtype.highest), np.where(low, dtype.numpy.type(dtype.lowest), inside))
    if dtype in (FP16, BF16):
        return _rounded_to_odd(array.astype(np.float64)).astype(dtype.numpy).astype(np.float32)
    return array.astype(dtype.numpy)


def in_double(array: Array) -> Array:
    """In double precision, unless it holds integers."""
    return array.astype(np.promote_types(array.dtype, np.float64)) if array.dtype.kind in "fc" else array


def window_key(valid: Extents, offsets: Extents, axes: Extents, steps: Extents) -> Key:
    """The NumPy subscript of a window that is not empty."""
    key: list[Any] = list(offsets)
    for axis, step, extent in zip(axes, steps, valid, strict=True):
        key[axis] = slice(offsets[axis], offsets[axis] + extent * step, step)
    return (*key, ...)


def counting_along(axis: int, extents: Extents) -> Array:
    """0, 1, 2 and so on, shaped to broadcast along one axis."""
    return np.arange(extents[axis]).reshape([-1 if k == axis else 1 for k in range(len(extents))])


def _viewed(valid: Extents, _: DType, array: Array, offsets: Extents, axes: Extents, steps: Extents) -> Any:
    """The reference of `view`. Unlike a `Window`, a view may step backwards, and along one axis twice."""
    if len(set(axes)) == len(axes) and min(steps, default=1) > 0:
        return array[window_key(valid, offsets, axes, steps)]
    position: list[Any] = list(offsets)
    for k, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        position[axis] = position[axis] + counting_along(k, valid) * step
    return array[tuple(position)]


def _view_source(value: Value, element: Shape) -> Shape:
    view = value.attrs(ViewAttrs)
    position = list(view.offsets)
    for axis, step, at in zip(view.axes, view.steps, element, strict=True):
        position[axis] += at * step
    return tuple(position)


def _arrange_source(value: Value, element: Shape) -> Shape:
    return tuple(ZERO if axis is None else element[axis] for axis in value.attrs(ArrangeAttrs).axes)


def _arranged(valid: Extents, _: DType, array: Array, axes: tuple[int | None, ...]) -> Array:
    targets = [axis for axis in axes if axis is not None]
    kept = array[(*(0 if axis is None else slice(None) for axis in axes), ...)].transpose(np.argsort(targets))
    spread = kept[(*(slice(None) if axis in targets else None for axis in range(len(valid))), ...)]
    return np.broadcast_to(spread, valid)


CONSTANT = Op("constant", "leaf", lambda _, dtype, number: np.array(number, dtype.compute.numpy))
IOTA = Op("iota", "leaf", lambda valid, _: np.arange(valid[0], dtype=np.int64))
READ = Op("read", "leaf", lambda _, dtype, window: window.astype(dtype.compute.numpy))
CAST = Op("cast", "elementwise", lambda _, dtype, array: convert(array, dtype), cost=1)
VIEW = Op("view", "layout", _viewed, index_map=_view_source)
REARRANGE = Op("arrange", "layout", _arranged, index_map=_arrange_source)


def constant(number: complex, dtype: DType) -> Value:
    with np.errstate(all="ignore"):
        exact = np.array(number, dtype.compute.numpy).item()
    return current().value(CONSTANT, (), dtype, (), (), ConstantAttrs(exact))


def from_index(index: Index) -> Value:
    index = index.modulo_64_bits()
    if index.constant is not None:
        return constant(index.constant, INT64)
    return current().value(INDEX, (), INT64, (), (), IndexAttrs(index))


def iota(shape: Index, valid: Index) -> Value:
    return current().value(IOTA, (), INT64, (shape,), (valid,))


def read(window: Window, shape: Shape, valid: Shape) -> Value:
    return current().value(READ, (), window.buffer.dtype, shape, valid, ReadAttrs(window))


def read_whole(buffer: Buffer, dtype: DType | None = None, valid: Shape | None = None) -> Value:
    """Reads all of a buffer. `dtype` is for a variable that keeps a 16-bit value unrounded in fp32."""
    valid = buffer.shape if valid is None else valid
    return current().value(READ, (), dtype or buffer.dtype, buffer.shape, valid, ReadAttrs(Window.at(buffer)))


def compute(op: Op, operands: Sequence[Value], dtype: DType) -> Value:
    """An elementwise op on operands that are scalars or have one shape. Constants are folded."""
    if all(operand.op is CONSTANT for operand in operands):
        arrays = [np.array(operand.attrs(ConstantAttrs).number, operand.dtype.compute.numpy) for operand in operands]
        with np.errstate(all="ignore"):
            folded = constant(np.asarray(op.reference((), dtype, *arrays)).item(), dtype)
        doubles = current().provenance.fp64_scalars
        doubles.update([folded] if dtype.real is FP64 and not doubles.isdisjoint(operands) else [])
        return folded
    tensors = [operand for operand in operands if operand.rank]
    shape = tensors[0].shape if tensors else ()
    valid = tuple(common_extent(tensors, axis) for axis in range(len(shape)))
    return like(operands, current().value(op, tuple(operands), dtype, shape, valid))


def as_zero_dim(value: Value) -> Value:
    """Marks a value of rank 0 as a 0-d tensor, as opposed to a number."""
    current().zero_dim_tensors.update([] if value.rank else [value])
    return value


def like(operands: Sequence[Value], result: Value) -> Value:
    """The result, marked as a 0-d tensor if it has rank 0 and an operand is one."""
    return result if result.rank or current().zero_dim_tensors.isdisjoint(operands) else as_zero_dim(result)


def common_extent(values: Sequence[Value], axis: int) -> Index:
    partial = [value.valid[axis] for value in values if value.valid[axis] != value.shape[axis]]
    return minimum(*partial) if partial else values[0].shape[axis]


def is_rounded(value: Value) -> bool:
    """Whether the value is known to be exact in its own dtype, which matters for the 16-bit floats."""
    while value.op.kind in ("layout", "gather"):
        value = value.operands[0]
    if value.op.kind == "unpack":
        return True
    if value.op is READ:
        return value.attrs(ReadAttrs).window.buffer.dtype is value.dtype
    return not value.dtype.is_half or value.op is CAST


def converted(value: Value, dtype: DType) -> Value:
    """The value cast to `dtype`, and rounded to it."""
    if value.dtype.kind == "complex" and dtype.kind not in ("complex", "bool"):
        raise CompileError(f"a cast to {dtype} would drop the imaginary part", "take real(t) or abs(t) first")
    return value if value.dtype is dtype and is_rounded(value) else compute(CAST, [value], dtype)


def take(
    source: Value | Buffer, offsets: Shape, axes: tuple[int, ...], steps: tuple[int, ...], shape: Shape, valid: Shape
) -> Value:
    """Emits a strided view of a value or a buffer. Its valid box must lie inside the source's."""
    if isinstance(source, Buffer):
        return read(Window(source, offsets, axes, steps), shape, valid)
    if source.op.kind == "unpack" and axes[-1:] == (source.rank - 1,) and len(set(axes)) == len(axes):
        source, offsets, axes, steps = _fewer_rows(source, offsets, axes, steps, shape, valid)
    return current().value(VIEW, (source,), source.dtype, shape, valid, ViewAttrs(offsets, axes, steps))


def _fewer_rows(
    rows: Value, offsets: Shape, axes: tuple[int, ...], steps: tuple[int, ...], shape: Shape, valid: Shape
) -> tuple[Value, Shape, tuple[int, ...], tuple[int, ...]]:
    """Only the rows of a packed matrix that a window takes are unpacked. Also gives the window within those."""
    data, positions = rows.operands
    window = offsets[:-1], axes[:-1], steps[:-1], shape[:-1], valid[:-1]
    chosen = take(positions, *window) if positions.rank else positions
    sizes, extents = (*chosen.shape, rows.shape[-1]), (*chosen.valid, rows.valid[-1])
    fewer = current().value(rows.op, (data, chosen), rows.dtype, sizes, extents, rows.attributes)
    return fewer, (*(ZERO,) * chosen.rank, offsets[-1]), tuple(range(fewer.rank)), (*(1,) * chosen.rank, steps[-1])


def crop(value: Value, shape: Shape, valid: Shape) -> Value:
    if (shape, valid) == (value.shape, value.valid):
        return value
    return take(value, (ZERO,) * value.rank, tuple(range(value.rank)), (1,) * value.rank, shape, valid)


def arrange(value: Value, axes: Sequence[int | None], shape: Shape, checked: Collection[int] = ()) -> Value:
    """Sends the operand's axis k to `axes[k]`, or drops it (size 1 only), and repeats along the remaining axes.

    The `checked` axes of the operand are known to hold their element, unless the result is empty.
    """
    if list(axes) == list(range(len(shape))):
        return value
    if len(shape) > limits.RANK:
        raise CompileError(f"a tensor of rank {len(shape)} is past the limit of {limits.RANK}")
    valid = [value.valid[axes.index(axis)] if axis in axes else size for axis, size in enumerate(shape)]
    # A dropped axis holds one element or none; none leaves nothing to repeat.
    for source_axis in (k for k, axis in enumerate(axes) if axis is None and shape and k not in checked):
        aligned = source_axis + len(shape) - value.rank
        empty_axis = aligned if aligned >= 0 and aligned not in axes else 0
        valid[empty_axis] = minimum(valid[empty_axis], shape[empty_axis] * value.valid[source_axis])
    return current().value(REARRANGE, (value,), value.dtype, shape, tuple(valid), ArrangeAttrs(tuple(axes)))


def broadcast(value: Value, shape: Shape, checked: Collection[int] = ()) -> Value:
    """Aligns on the last axis and repeats the axes whose size is the constant 1."""
    lead = len(shape) - value.rank
    axes = [None if size == ONE and shape[lead + k] != ONE else lead + k for k, size in enumerate(value.shape)]
    return arrange(value, axes, shape, checked)


def has_windows(value: Value) -> bool:
    """Whether the value is a view of sliding windows, as `unfold` makes."""
    return value.op is VIEW and len(set(value.attrs(ViewAttrs).axes)) < value.rank


def repeats_elements(value: Value) -> bool:
    if value.op is not REARRANGE:
        return False
    return product(size for axis, size in enumerate(value.shape) if axis not in value.attrs(ArrangeAttrs).axes) != ONE
