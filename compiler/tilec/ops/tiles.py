"""Making tensors, viewing tiles of them, and putting tiles back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from tilec.diagnostics import CompileError
from tilec.ir.builder import current
from tilec.ir.dtypes import FP32, INT64, DType
from tilec.ir.index import Shape, maximum, minimum
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Alloc, Loss, Op, Value, Write
from tilec.ops.checks import check_at_most
from tilec.ops.clipping import past_the_end
from tilec.ops.elementwise import cast, scalar_like
from tilec.ops.layout import broadcast_exactly
from tilec.ops.operands import (
    as_dtype,
    as_index,
    as_integers,
    as_scalar,
    as_shape,
    as_storage,
    as_tensor,
    as_writable,
    describe,
    is_tensor,
    same_dtype,
    valid_of,
)
from tilec.ops.primitives import Array, Extents, broadcast, converted, iota, take
from tilec.ops.sections import Section
from tilec.ops.wrapping import as_address, exact

TILES = Section("Tensors and tiles")


def _overlaid(_: Extents, __: DType, top: Array, ground: Array) -> Array:
    result = ground.copy()
    result[tuple(map(slice, top.shape))] = top
    return result


OVERLAY = Op("overlay", "pieces", _overlaid)


def overlay(top: Value, ground: Value) -> Value:
    """`top` where it is valid, and `ground` in the rest of the ground's valid box."""
    if top.valid == ground.valid:
        return top
    return current().value(OVERLAY, (top, ground), top.dtype, ground.shape, ground.valid)


def allocate(name: str, dtype: DType, shape: Shape, role: Any = "local") -> Buffer:
    buffer = Buffer(name, dtype, shape, role)
    current().emit(Alloc(buffer, current().span))
    return buffer


def write(window: Window, value: Value, extents: Shape | None = None, losses: Iterable[Loss] = ()) -> None:
    builder, extents = current(), value.valid if extents is None else extents
    builder.emit(Write(window, value, extents, builder.span, builder.tiles, losses=tuple(losses)))


def as_offsets(offsets: Any, rank: int) -> tuple[Shape, Shape]:
    """As addresses, and as exact numbers."""
    given = as_integers(offsets, "offsets", rank)
    starts = tuple(map(exact, given))
    for start in starts:
        check_at_most(0, start, "the offset {} is negative", start)
    return tuple(map(as_address, given)), starts


@TILES.entry
def tensor(shape: Any, dtype: Any = FP32) -> Any:
    """A local tensor that can be written. Its elements start out undefined."""
    return allocate("", as_dtype(dtype), as_shape(shape))


@TILES.entry
def full(shape: Any, value: Any, dtype: Any = FP32) -> Any:
    """A local tensor that can be written, filled with `value`."""
    buffer = tensor(shape, dtype)
    number = cast(value, dtype) if buffer.dtype.kind == "float" and not is_tensor(value) else value
    write(Window.at(buffer), broadcast(scalar_like(number, buffer.dtype), buffer.shape))
    return buffer


@TILES.entry
def zeros(shape: Any, dtype: Any = FP32) -> Any:
    """A local tensor that can be written, filled with 0."""
    return full(shape, 0, dtype)


@TILES.entry
def ones(shape: Any, dtype: Any = FP32) -> Any:
    """A local tensor that can be written, filled with 1."""
    return full(shape, 1, dtype)


@TILES.entry
def arange(n: Any, dtype: Any = INT64) -> Any:
    """0, 1, ..., n - 1."""
    (size,) = as_shape([n], "the length")
    return converted(iota(size, size), as_dtype(dtype))


@TILES.entry
def view(t: Any, shape: Any, offsets: Any, valid_shape: Any = None) -> Any:
    """The tile of `shape` at `offsets`. What runs past the end of t, or past `valid_shape`, is padding."""
    source = as_storage(t, "what is viewed")
    sizes = as_shape(shape, rank=source.rank)
    corner, starts = as_offsets(offsets, source.rank)
    caps = sizes if valid_shape is None else map(exact, as_integers(valid_shape, "valid_shape", source.rank))
    valid = tuple(
        maximum(0, minimum(size, cap, extent - start))
        for size, cap, extent, start in zip(sizes, caps, valid_of(source), starts, strict=True)
    )
    return take(source, corner, tuple(range(source.rank)), (1,) * source.rank, sizes, valid)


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
    """Writes the valid box of t into dst at `offsets`, clipped to dst."""
    target, tile = as_writable(dst, "the destination"), as_tensor(t, "what is assembled")
    same_dtype([target, tile], "assemble", target.dtype)
    if tile.rank != target.rank:
        raise CompileError(f"cannot assemble {describe(tile)} into {describe(target)}: the ranks differ")
    corner, starts = as_offsets(offsets, target.rank)
    room = (maximum(0, size - start) for size, start in zip(target.shape, starts, strict=True))
    window = Window.at(target, corner)
    write(window, tile, tuple(map(minimum, tile.valid, room)), past_the_end(window, tile))


def update(a: Value | Buffer, operation: Callable[[Any, Any], Any], b: Any) -> Value | Buffer:
    """`a += b` and its kin: changes `a` where `b` is valid, and keeps the rest."""
    old = as_tensor(a, "what is updated")
    if is_tensor(b):
        same_dtype([old, b], "an update in place", old.dtype)
    new = operation(old, broadcast_exactly(as_tensor(b, "the update"), old.shape, "+=") if is_tensor(b) else b)
    same_dtype([old, new], "an update in place")
    if isinstance(a, Value):
        return overlay(new, old)
    write(Window.at(a), new)
    return a


def _tile_size(size: Any) -> int | None:
    """A size that is known only at run time cannot shape a loop nest, so the compiler chooses."""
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
