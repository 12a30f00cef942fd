"""Arrays. Each is a view of a base: memory, a reshape or a part of another array, or one of several arrays.

Every array that a function makes gets a buffer, so all can be written. Where staging knows what a buffer holds, a read
gives that value. A temporary's buffer is then never read, and is dead code, so expressions fuse as they do in a kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tilec import limits
from tilec.diagnostics import CompileError
from tilec.frontend.numpy import layouts
from tilec.frontend.numpy.errors import check
from tilec.frontend.numpy.layouts import Order, Stride, Strides
from tilec.frontend.numpy.sizes import bounds, fitted
from tilec.frontend.numpy.staging import Cases, Place, in_each_case, now, staging
from tilec.frontend.numpy.views import Axis, View, counting_along, picked, spread, taken
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.dtypes import INT64, DType
from tilec.ir.index import ONE, ZERO, Shape
from tilec.ir.memory import Buffer, Window, dense_strides
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise import arithmetic, parts
from tilec.ops.emitting import at, counting
from tilec.ops.movement import layout
from tilec.ops.movement.windows import flipped
from tilec.ops.primitives import compute, from_index, read
from tilec.ops.tiles import allocate, write

ELEMENT = View((ZERO,), ())
"""That of an array of rank 0, in memory of one element."""


class Base:
    dtype: DType
    shape: Shape

    def read(self, view: View) -> Value:
        raise NotImplementedError

    def write(self, view: View, value: Value, combine: str | None) -> None:
        raise NotImplementedError

    @property
    def sources(self) -> list[Array]:
        return []

    def _write_by_loop(self, axis: int, view: View, value: Value, combine: str | None) -> None:
        with counting("element", view.shape[axis]) as position:
            self.write(view.at(axis, position), at(value, {axis: position}), combine)


@dataclass(frozen=True)
class Selection:
    """Says that an array is `full[mask]`. What only reduces it, or writes it back, can then do without compaction."""

    mask: Value
    full: Value
    place: Place


@dataclass(frozen=True)
class _Contents:
    values: Mapping[View, tuple[Value, Place]] = field(default_factory=dict)
    selection: Selection | None = None
    unread: tile.Write | None = None
    """The last write, if it was of the whole and nothing has read the buffer since."""


class Storage(Base):
    """Memory. That of an argument has a `path`, and that of a variable an `owner`."""

    def __init__(self, buffer: Buffer, shape: Shape, path: str | None = None, owner: object = None) -> None:
        self.buffer, self.dtype, self.shape, self.path, self.owner = buffer, buffer.dtype, shape, path, owner
        self.birth, self._home = now(), current().block if path is None and owner is None else None
        self.contents = _Contents()
        self.writes = self.written_at = 0
        self.twins = {self}
        """The storages that may stand for one and the same array of NumPy's. A write would tell them apart."""
        self.copies: list[Storage] = []
        """Those of the variables that it has been stored to."""
        self._originals: dict[Storage, int] = {}
        self._loop = staging().loop

    @staticmethod
    def new(dtype: DType, shape: Shape) -> Storage:
        if len(shape) > limits.RANK:
            raise CompileError(f"an array of rank {len(shape)} is past the limit of {limits.RANK}")
        buffer = allocate("", dtype, bounds(shape))
        buffer.may_stay_unwritten = True
        return Storage(buffer, shape)

    def known(self, view: View) -> Value | None:
        value, place = self.contents.values.get(view, (None, None))
        return value if place and place.is_current else None

    def change(self, **changes: Any) -> None:
        staging().state.set(self, "contents", replace(self.contents, **changes))

    def remember(self, view: View, value: Value) -> None:
        self.change(values={**self.contents.values, view: (value, staging().place)})

    def may_be_view_of(self, array: Array) -> None:
        """For a copy where NumPy may have a view. That does no harm if it is only read, and at once."""
        self._originals = {storage: storage.writes for storage in array.storages}

    def join_originals(self) -> None:
        if any(storage.writes > writes for storage, writes in self._originals.items()):
            raise _twin_written()
        if self._originals:
            make_twins(self, *self._originals)

    def read(self, view: View) -> Value:
        if self._loop is not staging().loop or any(each.writes > n for each, n in self._originals.items()):
            self.join_originals()
        if value := self.known(view):
            return value
        whole = self.known(View.whole(self.shape))
        whole = None if whole and tile.window_read(whole) else whole
        value = taken(whole or self.buffer, self.shape, view)
        if self.contents.unread and not whole:
            self.change(unread=None)
        if view.axes:
            self.remember(view, value)
        return value

    def note_write(self) -> None:
        self.join_originals()
        if len(self.twins) > 1:
            raise _twin_written()
        self.writes, self.written_at = self.writes + 1, now()

    def write(self, view: View, value: Value, combine: str | None) -> None:
        self.note_write()
        self.replace(view, value, combine)

    def forget(self) -> None:
        staging().state.set(self, "contents", _Contents())

    def replace(self, view: View, value: Value, combine: str | None = None) -> None:
        """A write that the function does not see as one: the first, or one that rebinds a variable."""
        unread = self.contents.unread
        self.forget()
        if hard := view.hard_axes():
            with counting("element", view.shape[hard[0]]) as position:
                self.replace(view.at(hard[0], position), at(value, {hard[0]: position}), combine)
            return
        window, stored = _as_window(self.buffer, view, value)
        builder = current()
        builder.emit(statement := tile.Write(window, stored, stored.valid, builder.span, builder.tiles, combine))
        is_whole = window == Window.at(self.buffer) and stored.valid == self.shape
        # In a loop, the value of an update would have to outlive the write, and so be stored twice.
        if is_whole and not combine and self._home is builder.block:
            if unread:
                staging().replacements[unread] = ()
                staging().state.on_roll_back(partial(staging().replacements.pop, unread))
            known = {} if tile.window_read(value) else {View.whole(self.shape): stored, view: value}
            self.change(values={key: (each, staging().place) for key, each in known.items()}, unread=statement)


def make_twins(*storages: Storage) -> None:
    twins = set[Storage]()
    pending = list(storages)
    while pending:
        if (storage := pending.pop()) not in twins:
            twins.add(storage)
            pending += [*storage.twins, *storage.copies]
    for storage in twins:
        if (storage.owner and storage.writes) or staging().recurs(storage.written_at, storage.birth):
            raise _twin_written()
        storage.twins = twins


def _twin_written() -> CompileError:
    return CompileError(
        "this writes to an array that may or may not have another name, depending on the path taken",
        "bind the other name to a .copy()",
    )


def _as_window(buffer: Buffer, view: View, value: Value) -> tuple[Window, Value]:
    """For a view with no hard axes: its window, and the value with its axes in that window's order and direction."""
    moving = sorted((axis.along[0], k) for k, axis in enumerate(view.axes) if axis.along)
    order, offsets = [k for _, k in moving], list(view.offsets)
    places = [order.index(k) if k in order else None for k in range(value.rank)]
    value, steps = spread(value, places, tuple(view.shape[k] for k in order)), []
    for place, (axis, k) in enumerate(moving):
        step = view.axes[k].steps[axis].constant or 1
        if step < 0:
            offsets[axis], value = offsets[axis] + (view.shape[k] - 1) * step, flipped(value, place)
        steps.append(abs(step))
    return Window(buffer, tuple(offsets), tuple(axis for axis, _ in moving), tuple(steps)), value


@dataclass(frozen=True, eq=False)
class Array:
    base: Base
    view: View
    strides: Strides
    is_writeable: bool = True

    @staticmethod
    def of(base: Base, strides: Strides | None = None, is_writeable: bool = True) -> Array:
        return Array(base, View.whole(base.shape), strides or layouts.dense(base.shape), is_writeable)

    @property
    def dtype(self) -> DType:
        return self.base.dtype

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def rank(self) -> int:
        return len(self.view.axes)

    @property
    def layout(self) -> tuple[Shape, Strides]:
        return self.shape, self.strides

    @property
    def order(self) -> Order:
        return layouts.order_of(*self.layout)

    @property
    def whole(self) -> View:
        """The view of all of it, from which `viewed` takes others."""
        return View.whole(self.shape)

    @property
    def storages(self) -> Iterator[Storage]:
        """All the memory that it may lie in."""
        if isinstance(self.base, Storage):
            yield self.base
        for source in self.base.sources:
            yield from source.storages

    @property
    def selection(self) -> Selection | None:
        base = self.base
        found = base.contents.selection if isinstance(base, Storage) and self.view == View.whole(base.shape) else None
        return found if found and found.place.is_current else None

    def viewed(self, view: View, *, is_writeable: bool = True) -> Array:
        strides = (sum((a * b for a, b in zip(self.strides, axis.steps, strict=True)), Stride()) for axis in view.axes)
        return Array(self.base, self.view.then(view), tuple(strides), self.is_writeable and is_writeable)

    def permuted(self, order: Order | list[int]) -> Array:
        return self.viewed(self.whole.permuted(order))

    def is_same(self, other: Array) -> bool:
        return self.base is other.base and self.view == other.view

    def read(self) -> Value:
        return self.base.read(self.view)

    def write(self, value: Value, combine: str | None = None) -> None:
        """The value has the array's dtype and lengths."""
        check(self.is_writeable, ValueError, "assignment destination is read-only")
        self.base.write(self.view, value, combine)


def empty(dtype: DType, shape: Shape, order: Order | None = None) -> Array:
    """A new array, whose memory has its axes in the `order` that NumPy's would."""
    order = tuple(range(len(shape))) if order is None else order
    storage = Storage.new(dtype, tuple(shape[axis] for axis in order) or (ONE,))
    view = View.whole(storage.shape).permuted(map(order.index, range(len(shape)))) if shape else ELEMENT
    return Array(storage, view, layouts.dense(shape, order))


def holding(value: Value, shape: Shape, order: Order | None = None, selection: Selection | None = None) -> Array:
    """A new array with these contents."""
    array = empty(value.dtype, shape, order)
    assert isinstance(array.base, Storage)
    array.base.replace(array.view, fitted(value, shape))
    if selection:
        array.base.change(selection=selection)
    return array


def reshape_value(value: Value, old: Shape, new: Shape) -> Value:
    """The same elements, row by row, with other lengths."""
    if all(length.at_launch for length in (*old, *new)):
        return layout.reshaped(value, new)
    if len(new) == 1 and old and all(length.at_launch for length in old[1:]):
        return fitted(layout.flatten(value), new)
    flat = spread(from_index(ZERO), [], new)
    for axis, stride in enumerate(dense_strides(new)):
        flat = ew.ADD.of([flat, ew.MUL.of([counting_along(axis, new), from_index(stride)], INT64)], INT64)
    positions = []
    for length in reversed(old[1:]):
        positions.append(arithmetic.REMAINDER.of([flat, from_index(length)], INT64))
        flat = arithmetic.FLOOR_DIV.of([flat, from_index(length)], INT64)
    return picked(value, [None] * len(old), [flat, *reversed(positions)], new) if old else spread(value, [], new)


class Reshaped(Base):
    def __init__(self, source: Array, shape: Shape) -> None:
        self.source, self.dtype, self.shape = source, source.dtype, shape

    @property
    def sources(self) -> list[Array]:
        return [self.source]

    def _directly(self, view: View) -> Array | None:
        """The same elements as a plain view of the source, if they are one element, or a slice of a vector."""
        strides, source = dense_strides(self.shape), self.source
        flat = View((ZERO,), tuple(Axis(length, (stride,)) for length, stride in zip(self.shape, strides, strict=True)))
        within = flat.then(view)
        if source.rank == 1:
            return None if within.hard_axes() else source.viewed(within)
        if view.axes:
            return None
        pairs = enumerate(zip(dense_strides(source.shape), source.shape, strict=True))
        position = (within.offsets[0] // step % size if k else within.offsets[0] // step for k, (step, size) in pairs)
        return source.viewed(View(tuple(position), ()))

    def read(self, view: View) -> Value:
        if direct := self._directly(view):
            return direct.read()
        return taken(reshape_value(self.source.read(), self.source.shape, self.shape), self.shape, view)

    def write(self, view: View, value: Value, combine: str | None) -> None:
        if direct := self._directly(view):
            direct.write(value, combine)
        elif view == View.whole(self.shape):
            self.source.write(reshape_value(value, self.shape, self.source.shape), combine)
        else:
            self._write_by_loop(0, view, value, combine)


class Part(Base):
    """The real or the imaginary parts of a complex array."""

    def __init__(self, source: Array, name: str) -> None:
        self.source, self.name, self.dtype, self.shape = source, name, source.dtype.real, source.shape

    @property
    def sources(self) -> list[Array]:
        return [self.source]

    def read(self, view: View, name: str | None = None) -> Value:
        op = parts.REAL if (name or self.name) == "real" else parts.IMAG
        return compute(op, [self.source.viewed(view).read()], self.dtype)

    def write(self, view: View, value: Value, combine: str | None) -> None:
        if combine:
            value = {"add": ew.ADD, "maximum": ew.MAXIMUM, "minimum": ew.MINIMUM}[combine].of(
                [self.read(view), value], self.dtype
            )
        real, imaginary = (value if name == self.name else self.read(view, name) for name in ("real", "imag"))
        self.source.viewed(view).write(parts.joined(real, imaginary))


class Selected(Base):
    """One of several arrays of one shape. Reads can use a `mirror`, which has the same contents in every case."""

    def __init__(self, cases: Cases[Array], mirror: Array | None = None) -> None:
        self.cases, self.mirror, self.birth = cases, mirror, now()
        self.dtype, self.shape = cases[0][1].dtype, cases[0][1].shape

    @property
    def sources(self) -> list[Array]:
        return [array for _, array in self.cases]

    def read(self, view: View) -> Value:
        if self.mirror:
            return self.mirror.viewed(view).read()
        copy = allocate("chosen", self.dtype.compute, bounds(view.shape), "variable")
        in_each_case(self.cases, lambda array: write(Window.at(copy), array.viewed(view).read(), view.shape))
        value = read(Window.at(copy), copy.shape, view.shape)
        value.dtype = self.dtype
        return value

    def write(self, view: View, value: Value, combine: str | None) -> None:
        in_each_case([(test, array.viewed(view)) for test, array in self.cases], partial(_written, value, combine))


def _written(value: Value, combine: str | None, array: Array) -> None:
    array.base.write(array.view, value, combine)
