"""Making tensors, viewing tiles of them, and putting tiles back."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tilec.diagnostics import CompileError
from tilec.ir.builder import current
from tilec.ir.dtypes import FP32, FP64, INT64, UINT64, DType
from tilec.ir.index import ONE, ZERO, Index, Shape, index, maximum, minimum
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Alloc, Op, Value, Write
from tilec.ops.checks import NEGATIVE_OFFSET, check_at_most
from tilec.ops.elementwise import ADD, MUL, cast, scalar_like
from tilec.ops.elementwise.operands import default_float
from tilec.ops.elementwise.parts import is_complex
from tilec.ops.lengths import bounded, broadcast_exactly, length_of, with_lengths
from tilec.ops.operands import (
    ZeroDimBuffer,
    as_dtype,
    as_index,
    as_integer,
    as_integers,
    as_number,
    as_scalar,
    as_shape,
    as_tensor,
    as_value_or_buffer,
    as_writable,
    assignable,
    describe,
    is_tensor,
    is_zero_dim,
    same_dtype,
    scalar_kind,
    valid_of,
)
from tilec.ops.overflow import as_address, overflow_safe, rounded_up
from tilec.ops.primitives import Array, Extents, broadcast, converted, iota, take
from tilec.ops.sections import Section, taking_loose_sizes
from tilec.ops.writes import check_precision, check_tile_lands

TILES = Section("Tensors and tiles")


def _overlaid(_: Extents, __: DType, top: Array, background: Array) -> Array:
    result = background.copy()
    result[tuple(map(slice, top.shape))] = top
    return result


INSERT_SLICE = Op("overlay", "pieces", _overlaid)


def overlay(top: Value, background: Value) -> Value:
    """`top` where it is valid, and `background` in the rest of the background's valid box."""
    if top.valid == background.valid:
        return top
    return current().value(INSERT_SLICE, (top, background), top.dtype, background.shape, background.valid)


def allocate(name: str, dtype: DType, shape: Shape, role: Any = "local") -> Buffer:
    buffer = Buffer(name, dtype, shape, role)
    current().emit(Alloc(buffer, current().span))
    return buffer


def write(window: Window, value: Value, extents: Shape | None = None) -> None:
    builder, extents = current(), value.valid if extents is None else extents
    builder.emit(Write(window, value, extents, builder.span, builder.tiles))


def as_offsets(offsets: Any, rank: int) -> tuple[Shape, Shape]:
    """The offsets of a tile, checked: as addresses, and as exact numbers."""
    given = as_integers(offsets, "offsets", rank)
    starts = tuple(map(overflow_safe, given))
    for start in starts:
        check_at_most(0, start, NEGATIVE_OFFSET, start)
    return tuple(map(as_address, given)), starts


@TILES.entry
@taking_loose_sizes(0)
def tensor(shape: Any, dtype: Any = None) -> Any:
    """A local tensor that can be written, fp32 by default. What is never written is 0, which `check` reports."""
    sizes = as_shape(shape)
    buffer = allocate("", FP32 if dtype is None else as_dtype(dtype), sizes or (ONE,))
    buffer.starts_at_zero = True
    current().provenance.default_dtype.update([buffer] if dtype is None else [])
    return buffer if sizes else ZeroDimBuffer(buffer)


@TILES.entry
def full(shape: Any, value: Any, dtype: Any = None) -> Any:
    """A local tensor that can be written, filled with `value`. By default it is fp32, or complex as `value` is."""
    lengths = as_integers([shape] if scalar_kind(shape) == "int" else shape, "the shape")
    value = value if is_zero_dim(value) and value.dtype is UINT64 else as_number(value)
    made = tensor(bounded(lengths), dtype or (default_float([value]).complex if is_complex(value) else None))
    buffer = made.buffer if isinstance(made, ZeroDimBuffer) else made
    check_precision(buffer, value)
    number = cast(value, buffer.dtype) if buffer.dtype.is_inexact and not is_tensor(value) else value
    filled = broadcast(scalar_like(number, buffer.dtype), buffer.shape)
    if bounded(lengths) != lengths:  # Memory has no padding, so the like of a slice is a value.
        return with_lengths(converted(filled, buffer.dtype), lengths)
    write(Window.at(buffer), filled)
    return made


@TILES.entry
@taking_loose_sizes(0)
def zeros(shape: Any, dtype: Any = None) -> Any:
    """full(shape, 0)."""
    return full(shape, 0, dtype)


@TILES.entry
@taking_loose_sizes(0)
def ones(shape: Any, dtype: Any = None) -> Any:
    """full(shape, 1)."""
    return full(shape, 1, dtype)


@TILES.entry
def full_like(t: Any, fill_value: Any, dtype: Any = None) -> Any:
    """full() with the shape of t, and by default its dtype. Of a tile's shape, all is valid."""
    model = as_value_or_buffer(t, "the model")
    stated = None if model in current().provenance.default_dtype else model.dtype
    return full([length_of(model, axis) for axis in range(model.rank)], fill_value, dtype or stated)


@TILES.entry
def zeros_like(t: Any, dtype: Any = None) -> Any:
    """full_like(t, 0)."""
    return full_like(t, 0, dtype)


@TILES.entry
def ones_like(t: Any, dtype: Any = None) -> Any:
    """full_like(t, 1)."""
    return full_like(t, 1, dtype)


@TILES.entry
def arange(n: Any, end: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """From 0 up to n, or from n up to `end` by `step`. It is int64, or fp32 if a bound is a float."""
    if misplaced := next((each for each in (end, step) if isinstance(each, DType)), None):
        raise CompileError(f"{misplaced} is no bound or step", f"name it: dtype=DT_{misplaced.name.upper()}")
    start, stop = (0, n) if end is None else (n, end)
    is_float = "float" in map(scalar_kind, (start, stop, step))
    length = index(_count_of_floats(start, stop, step) if is_float else _count(start, stop, step))
    (size,) = as_shape(bounded((length,)), "the length")
    values = converted(with_lengths(iota(size, size), (length,)), FP64 if is_float else INT64)
    values = values if step == 1 else MUL(values, step)
    return converted(values if start == 0 else ADD(values, start), as_dtype(dtype or (FP32 if is_float else INT64)))


def _count(start: Any, stop: Any, step: Any) -> Index:
    distance, stride = as_integer(stop, "a bound") - as_integer(start, "a bound"), as_index(step, "the step")
    if stride == ONE:
        return distance
    if stride.at_launch:
        current().require(maximum(stride, -stride), ">=", ONE, "the step is zero")
    return rounded_up(overflow_safe(distance), stride)


def _count_of_floats(start: Any, stop: Any, step: Any) -> int:
    if not all(isinstance(bound, int | float) and abs(bound) < 1e300 for bound in (start, stop, step)) or not step:
        hint = "scale a range of integers: start + arange(n) * step"
        raise CompileError("a range of floats needs finite constants, and a step that is not zero", hint)
    count: int = math.ceil(max(-1, min((stop - start) / step, 1 << 63)))
    return count


@TILES.entry
def view(t: Any, shape: Any, offsets: Any, valid_shape: Any = None) -> Any:
    """The tile of `shape` at `offsets`. What runs past the end of t, or past `valid_shape`, is padding."""
    source = as_value_or_buffer(t, "what is viewed")
    sizes = as_shape(shape, rank=source.rank)
    corner, starts = as_offsets(offsets, source.rank)
    caps = sizes if valid_shape is None else map(overflow_safe, as_integers(valid_shape, "valid_shape", source.rank))
    valid = tuple(
        maximum(0, minimum(size, cap, extent - start))
        for size, cap, extent, start in zip(sizes, caps, valid_of(source), starts, strict=True)
    )
    tile = take(source, corner, tuple(range(source.rank)), (1,) * source.rank, sizes, valid)
    current().provenance.mark_slices(tile, ())
    current().provenance.tiles.add(tile)
    return tile


@TILES.entry
def fillpad(t: Any, mode: str = "constant", value: Any = 0) -> Any:
    """The same tile, fully valid, with its padding set to `value`."""
    tile = as_tensor(t, "what is padded")
    if not isinstance(mode, str) or mode != "constant":
        raise CompileError(f'the only mode is "constant", not {describe(mode)}', "give the value as value=...")
    filler = converted(as_scalar(cast(value, tile.dtype), "the value"), tile.dtype)
    return overlay(tile, broadcast(filler, tile.shape))


@TILES.entry
def assemble(t: Any, offsets: Any, dst: Any) -> None:
    """Writes the valid box of t into dst at `offsets`, clipped to dst. Some of it must land there."""
    target, tile = as_writable(dst, "the destination"), as_tensor(t, "what is assembled")
    same_dtype([target, tile], "assemble", target.dtype)
    if tile.rank != target.rank:
        raise CompileError(f"cannot assemble {describe(tile)} into {describe(target)}: the ranks differ")
    corner, starts = as_offsets(offsets, target.rank)
    available = (maximum(0, size - start) for size, start in zip(target.shape, starts, strict=True))
    for axis, (size, start) in enumerate(zip(target.shape, starts, strict=True)):
        check_tile_lands(tile, axis, start, size, tile.valid[axis])
    write(Window.at(target, corner), tile, tuple(map(minimum, tile.valid, available)))


def update(
    a: Value | Buffer | ZeroDimBuffer, operation: Callable[[Any, Any], Any], b: Any
) -> Value | Buffer | ZeroDimBuffer:
    """`a += b` and its kin: changes `a` where `b` is valid, and keeps the rest."""
    check_precision(a, b)
    old = as_tensor(a, "what is updated")
    if is_tensor(b) and b.rank:
        b = broadcast_exactly(as_tensor(b, "the update"), old.shape, "+=")
    new = assignable(operation(old, b), old.dtype, "an update in place")
    if isinstance(a, Value):
        return overlay(new, old)
    write(Window(a.buffer, (ZERO,), (), ()) if isinstance(a, ZeroDimBuffer) else Window.at(a), new)
    return a


def _tile_size(size: Any) -> int | None:
    """A constant tile size, or None for one known only at run time, which leaves the choice to the compiler."""
    constant = as_index(size, "a tile size").constant
    if constant is not None and constant < 1:
        raise CompileError(f"a tile size must be positive, not {constant}")
    return constant and min(constant, 1 << 30)


@TILES.entry
def set_tile_shapes(*sizes: Any) -> None:
    """Sets the blocking of the ops that follow, matched to their last axes. It never changes what they mean."""
    listed = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes
    current().tiles = replace(current().tiles, vector=tuple(map(_tile_size, listed)))


set_vec_tile_shapes = TILES.entry(set_tile_shapes, "set_vec_tile_shapes")


@TILES.entry
def set_cube_tile_shapes(m: Any, k: Any, n: Any) -> None:
    """Sets the blocking of the matrix products that follow. Each is a size or [inner, outer]."""
    outer = []
    for size in (m, k, n):
        levels = size if isinstance(size, list | tuple) else [size]
        if len(levels) not in (1, 2):
            raise CompileError("a cube tile is a size or [inner, outer]")
        outer.append([_tile_size(level) for level in levels][-1])
    rows, depth, columns = outer
    current().tiles = replace(current().tiles, cube=(rows, depth, columns) if rows and depth and columns else None)
