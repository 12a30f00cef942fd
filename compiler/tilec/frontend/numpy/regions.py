"""The memory of the variables of one loop, branch, function or list, and of the arrays that they hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tilec.frontend.numpy import layouts, sizes
from tilec.frontend.numpy.arrays import ELEMENT, Array, Base, Part, Reshaped, Selected, Storage, make_twins
from tilec.frontend.numpy.staging import is_older, now, staging
from tilec.frontend.numpy.views import Axis, View
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, INT64, DType
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, maximum, nonnegative
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Value
from tilec.ops.emitting import let
from tilec.ops.primitives import from_index, read
from tilec.ops.tiles import allocate

Slot = tuple[Index, ...]
"""The position of an item, in the variables of a list. It has an index for each list that the item is in."""


class Region:
    """Its buffers are declared where it begins, though they are found to be needed only later."""

    def __init__(
        self,
        kind: Literal["loop", "branch", "function", "list"],
        slots: Shape = (),
        within: Region | None = None,
    ) -> None:
        """One that is `within` another begins where that does."""
        self.kind, self.slots = kind, slots
        self.birth: int = within.birth if within else now()
        self._declarations: list[tile.Statement] = within._declarations if within else []
        if not within:
            allocate("", BOOL, ())
            staging().replacements[current().block[-1]] = self._declarations

    def buffer(self, name: str, dtype: DType, shape: Shape = ()) -> Buffer:
        shape = (*self.slots, *shape)
        buffer = Buffer(name, dtype, shape, "local" if shape else "variable", may_stay_unwritten=True)
        self._declarations.append(tile.Alloc(buffer, current().span))
        return buffer

    def predates(self, base: Base) -> bool:
        """Whether the base means the same all through the region, and after it."""
        if isinstance(base, Storage | Selected):
            return base.birth < self.birth
        (source,) = base.sources
        return self.predates(source.base) and all(is_older(x, self.birth) for x in (*base.shape, *source.view.indices))


class Cell:
    """A number in memory."""

    def __init__(self, region: Region, name: str, dtype: DType) -> None:
        self._buffer, self._dtype = region.buffer(name, dtype.compute), dtype

    def _window(self, slot: Slot) -> Window:
        return Window(self._buffer, slot, (), ())

    def load(self, slot: Slot = ()) -> Value:
        value = read(self._window(slot), (), ())
        value.dtype = self._dtype
        return value

    def store(self, value: Value, slot: Slot = (), combine: str | None = None) -> None:
        builder = current()
        builder.emit(tile.Write(self._window(slot), value, (), builder.span, builder.tiles, combine))


class Size:
    """A length, an offset or a step. It is read from memory only if it varies."""

    def __init__(self, region: Region, name: str, first: Index, *, is_length: bool = False) -> None:
        self._region, self._name, self._cell = region, name, Cell(region, name, INT64)
        self._known = first if is_older(first, region.birth) else None
        self._least: int | None = 1
        self.most = sizes.bound(first) if is_length else None
        self._growths, self._is_capacity = 0, False
        self.absorb(first)

    def absorb(self, size: Index) -> bool:
        """Makes room for another value, and returns whether a load would now say less of it."""
        before = self._known, self._least, self.most
        if self._known is not None and not (self._known == size or sizes.equal(self._known, size)):
            self._known = None
        least = 1 if nonnegative(size - 1) else 0 if self.most is not None or nonnegative(size) else None
        self._least = None if least is None or self._least is None else min(least, self._least)
        if self._known is not None:
            return False
        if self.most is not None and not self._is_capacity and not sizes.holds(self.most - size):
            self._growths += not size.at_launch and self._region.kind in ("loop", "list")
            self._is_capacity = self._growths > 1  # It grows with each iteration.
            self.most = sizes.new_capacity() if self._is_capacity else maximum(self.most, sizes.bound(size))
        return before != (self._known, self._least, self.most)

    def store(self, size: Index, slot: Slot) -> None:
        if self._is_capacity and self.most is not None:
            sizes.check_capacity(size, self.most)
        self._cell.store(from_index(size), slot)

    def load(self, slot: Slot) -> Index:
        if self._known is not None:
            return self._known
        return let(Symbol(self._name, self._least, self.most), self._cell.load(slot))


def is_same_base(a: Base, b: Base) -> bool:
    if a is b or type(a) is not type(b) or not isinstance(a, Reshaped | Part):
        return a is b
    (x,), (y,) = a.sources, b.sources
    is_alike = (a.shape, getattr(a, "name", "")) == (b.shape, getattr(b, "name", "")) and x.view == y.view
    return is_alike and is_same_base(x.base, y.base)


class Group:
    """The arrays of one dtype and rank that a variable may hold. They share the memory of their lengths.

    One that was made within the region is copied to the group's own storage. Of any other, only the view is kept.
    """

    def __init__(self, region: Region, name: str, first: Array) -> None:
        self._region, self._name = region, name
        self.key = first.dtype, first.rank, first.is_writeable
        self._lengths = [Size(region, f"{name}_size{k}", n, is_length=True) for k, n in enumerate(first.shape)]
        self._order = first.order
        self._strides = first.strides if all(is_older(s.exact, region.birth) for s in first.strides) else None
        self._is_dense = True
        self.own: Storage | None = None
        self.is_mirrored = False
        """Whether its own storage also has a copy of any view, so that reads need not branch."""

    def absorb(self, array: Array, *, is_own: bool) -> bool:
        changes = [size.absorb(length) for size, length in zip(self._lengths, array.shape, strict=True)]
        before = self._strides, self._is_dense
        self._strides = self._strides if self._strides == array.strides else None
        self._is_dense = self._is_dense and bool(layouts.is_contiguous(*array.permuted(self._order).layout))
        shape = tuple(self._lengths[axis].most or ZERO for axis in self._order)
        if is_own and not self.own:
            self.own = Storage(self._region.buffer(self._name, array.dtype, (ONE,)), (), owner=self._region)
        if self.own:
            self.own.shape = self.own.buffer.shape = (*self._region.slots, *shape) or (ONE,)
        return any(changes) or (before != (self._strides, self._is_dense) and not (before[1] and self._is_dense))

    def store_lengths(self, array: Array, slot: Slot) -> None:
        for size, length in zip(self._lengths, array.shape, strict=True):
            size.store(length, slot)

    def load_lengths(self, slot: Slot) -> Shape:
        return tuple(size.load(slot) for size in self._lengths)

    def own_view(self, lengths: Shape, slot: Slot) -> View:
        if not slot and not lengths:
            return ELEMENT
        view = View.whole((*[ONE] * len(slot), *(lengths[axis] for axis in self._order)))
        for position in slot:
            view = view.at(0, position)
        return view.permuted(map(self._order.index, range(len(lengths))))

    def array(self, base: Base, view: View) -> Array:
        dense = self._is_dense and layouts.dense(view.shape, self._order)
        return Array(base, view, dense or self._strides or layouts.unknown(self._order), self.key[2])


class KeptView:
    """A view of an array from outside the region."""

    def __init__(self, region: Region, name: str, group: Group, first: Array) -> None:
        self.group, self.base, self._along = group, first.base, [axis.along for axis in first.view.axes]
        self._sizes = [Size(region, f"{name}_place", size) for size in self._parts(first.view)]

    def matches(self, array: Array) -> bool:
        return is_same_base(self.base, array.base) and self._along == [axis.along for axis in array.view.axes]

    def _parts(self, view: View) -> list[Index]:
        return [*view.offsets, *(axis.steps[k] for axis in view.axes for k in axis.along)]

    def absorb(self, array: Array) -> bool:
        changes = [size.absorb(part) for size, part in zip(self._sizes, self._parts(array.view), strict=True)]
        return any(changes)

    def store(self, array: Array, slot: Slot) -> None:
        for size, part in zip(self._sizes, self._parts(array.view), strict=True):
            size.store(part, slot)

    def load(self, lengths: Shape, slot: Slot) -> View:
        parts, rank = (size.load(slot) for size in self._sizes), len(self.base.shape)
        offsets = tuple(next(parts) for _ in range(rank))
        steps = [tuple([next(parts) if k in along else ZERO for k in range(rank)]) for along in self._along]
        return View(offsets, tuple(map(Axis, lengths, steps)))


@dataclass
class Transfer:
    """The stores to a region's variables at one point. They act as one, so all is read before any is written."""

    writes: list[Callable[[], None]] = field(default_factory=list)
    copies: dict[Storage, list[Storage]] = field(default_factory=dict)
    lists: dict[object, object] = field(default_factory=dict)  # the copy of each that has one

    def note_copy(self, source: Storage, copy: Storage) -> None:
        self.copies.setdefault(source, []).append(copy)

    def emit(self) -> None:
        for source, copies in self.copies.items():
            source.copies += [copy for copy in copies if copy is not source]
            if len(source.twins) > 1 or len(set(copies)) > 1:
                make_twins(source)
        for write in self.writes:
            write()
