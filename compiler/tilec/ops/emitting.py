"""Helpers that emit the statements of derived code, such as a gradient. They check nothing, as staging has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tilec.ir import tile
from tilec.ir.attributes import ArrangeAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import DType
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, at_most, counter, index, minimum
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Statement, Value
from tilec.ops.primitives import REARRANGE, arrange, broadcast, constant, crop, read_whole, take
from tilec.ops.tiles import allocate, overlay, write


@contextmanager
def looping(
    variable: Symbol, start: Index, stop: Index, step: Index = ONE, *, assumed_parallel: bool = False
) -> Iterator[Index]:
    builder, span = current(), current().span
    body: list[Statement] = []
    with builder.inside(body):
        yield index(variable)
    builder.emit(tile.Loop(variable, start, stop, step, tuple(body), span, assumed_parallel))


@contextmanager
def counting(name: str, stop: Index, start: Index = ZERO) -> Iterator[Index]:
    """Emits a loop from `start` to `stop` around the block, and yields its variable."""
    with looping(counter(name, stop, start), start, stop) as position:
        yield position


@contextmanager
def only_if(condition: Value) -> Iterator[None]:
    body: list[Statement] = []
    with current().inside(body):
        yield
    current().emit(tile.If(condition, tuple(body), (), current().span))


def let(symbol: Symbol, value: Value) -> Index:
    current().emit(tile.Let(symbol, value, current().span))
    return index(symbol)


def memory(name: str, dtype: DType, shape: Shape) -> Buffer:
    """Allocates a local tensor, or a variable if the shape is empty."""
    return allocate(name, dtype, shape, "local" if shape else "variable")


def copy_of(buffer: Buffer) -> Buffer:
    copy = memory(f"{buffer.name}_saved", buffer.dtype, buffer.shape)
    write(Window.at(copy), read_whole(buffer))
    return copy


def accumulate(window: Window, value: Value) -> None:
    builder = current()
    builder.emit(tile.Write(window, value, value.valid, builder.span, builder.tiles, "add"))


def filled(number: float, dtype: DType, shape: Shape, valid: Shape | None = None) -> Value:
    return crop(broadcast(constant(number, dtype.compute), shape), shape, shape if valid is None else valid)


def at(value: Value, places: dict[int, Index]) -> Value:
    """The slice of a value at the given `places` on some of its axes."""
    kept = tuple(axis for axis in range(value.rank) if axis not in places)
    offsets = tuple(places.get(axis, ZERO) for axis in range(value.rank))
    shape, valid = (tuple(sizes[axis] for axis in kept) for sizes in (value.shape, value.valid))
    return take(value, offsets, kept, (1,) * len(kept), shape, valid)


def within(value: Value, valid: Shape) -> Value:
    """The value, cropped to the box `valid`."""
    extents = (
        limit if extent == size else extent if at_most(extent, limit) else minimum(extent, limit)
        for size, extent, limit in zip(value.shape, value.valid, valid, strict=True)
    )
    return crop(value, value.shape, tuple(extents))


def widened(value: Value, valid: Shape) -> Value:
    """The value, padded with zeros to the larger box `valid`."""
    return value if value.valid == valid else overlay(value, filled(0, value.dtype, value.shape, valid))


def rearranged(value: Value, axes: Sequence[int | None], shape: Shape) -> Value:
    """`arrange`, joined with one before it that repeats nothing. Gradients undo many of those."""
    if value.op is REARRANGE and None not in (inner := value.attrs(ArrangeAttrs).axes):
        added = {box[k] for box in (value.shape, value.valid) for k in range(value.rank) if k not in inner}
        if added <= {ONE}:
            return arrange(value.operands[0], [axes[k] for k in inner if k is not None], shape)
    return arrange(value, axes, shape)


def is_whole(window: Window, extents: Shape) -> bool:
    return window == Window.at(window.buffer) and extents == window.buffer.shape
