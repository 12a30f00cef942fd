"""Lists whose length, or whose items, run-time control flow changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import sizes
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.errors import fail
from tilec.frontend.numpy.numbers import number
from tilec.frontend.numpy.regions import Cell, Region, Transfer
from tilec.frontend.numpy.staging import Place, now, staging
from tilec.frontend.numpy.variables import Variable
from tilec.frontend.staging.control import UNBOUND
from tilec.ir.builder import current
from tilec.ir.dtypes import INT64
from tilec.ir.index import Index, Symbol, index
from tilec.ops.emitting import counting, let
from tilec.ops.primitives import from_index

FROM_OUTSIDE = "only a list or a dict that the function has made itself can be changed"


class RunTimeList:
    """Its items are one variable, with a slot for each. With a `count`, it has that length for good."""

    gone_through_in: Place | None = None
    owner: Region | None = None

    def __init__(
        self,
        items: Sequence[Any] = (),
        count: Index | None = None,
        *,
        may_shrink: bool = True,
        owner: Region | None = None,
    ) -> None:
        """With an `owner`, it is part of one of that region's variables."""
        self._count, self._capacity = count, sizes.new_capacity() if count is None else sizes.bound(count)
        self._length, self.owner = Cell(Region("branch", None, owner), "length", INT64), owner
        region = Region("list", self._capacity, owner)
        self.birth, self._items = region.birth, Variable("item", region)
        self._least = 0 if may_shrink else len(items)
        if owner:
            return
        self._length.store(from_index(index(len(items))))
        sizes.check_capacity(index(len(items)), self._capacity)
        for position, item in enumerate(items):
            self.store(index(position), item)

    @property
    def length(self) -> Index:
        if self._count is not None:
            return self._count
        return let(Symbol("length", self._least, self._capacity), self._length.load())

    @property
    def may_have_items(self) -> bool:
        return bool(self.kinds()[1] or self._items.alternatives)

    def kinds(self) -> tuple[list[Any], set[int]]:
        return self._items.as_arrays()

    def load(self, position: Index) -> Any:
        if (item := self._items.load(position)) is UNBOUND:
            raise fail(IndexError, "list index out of range")
        return item

    def store(self, position: Index, item: Any) -> None:
        self._items.store(item, transfer := Transfer(), position)
        transfer.emit()

    @staticmethod
    def owned_by(region: Region) -> RunTimeList:
        return RunTimeList(owner=region)

    def make_room_for(self, other: RunTimeList) -> None:
        """Has its items hold whatever those of the other may."""
        with current().inside([]):
            roll_back = staging().state.checkpoint()
            self.copy_from(other)
            roll_back()

    def copy_from(self, other: RunTimeList) -> None:
        sizes.check_capacity(length := other.length, self._capacity)
        with counting("item", length) as position, staging().having("loop", object()):
            self.store(position, other.load(position)) if other.may_have_items else None
        self._length.store(from_index(length))

    def replace(self, position: Index, item: Any) -> None:
        self.store(position, item)
        self._refuse_arrays()

    def _refuse_arrays(self) -> None:
        """An earlier load of the slot is a view of its memory, which is about to be used again."""
        if any(group.own for variable in self._items.parts for group in variable.groups):
            raise CompileError("in a run-time loop, a list of arrays can only be appended to")

    def _resize(self, length: Index) -> None:
        if self._count is not None:
            raise CompileError("this list cannot change its length", "start from [], and append to that")
        if (place := self.gone_through_in) and place.loop and place.dominates:
            raise CompileError("a list cannot change its length in a `for` that goes through it", "use `while`")
        self._length.store(from_index(length))

    def append(self, item: Any) -> None:
        length = self.length
        sizes.check_capacity(length + 1, self._capacity)
        self.store(length, item)
        self._resize(length + 1)

    def pop(self, position: Any = -1) -> Any:
        if type(position) is not int or position != -1:
            raise CompileError("in a run-time loop, pop() takes only the last item")
        if self._least:
            raise ShrinksError
        length = self.length
        sizes.check_at_most(1, length, IndexError, "pop from empty list")
        item = self.load(length - 1)
        self._refuse_arrays()
        self._resize(length - 1)
        return item


class GivenList(RunTimeList):
    """A long list of Python's numbers of one type, which the call has passed as an array."""

    def __init__(self, array: Array) -> None:
        self.array, self._count, self.birth = array, array.shape[0], now()

    def load(self, position: Index) -> Any:
        value = self.array.viewed(self.array.whole.at(0, position)).read()
        return number(value, type(value.dtype.numpy.type().item()))

    @property
    def may_have_items(self) -> bool:
        return True

    def kinds(self) -> tuple[list[Any], set[int]]:
        return [self.array.dtype.numpy], {0}

    def store(self, position: Index, item: Any) -> None:
        raise CompileError(FROM_OUTSIDE)

    def pop(self, position: Any = -1) -> Any:
        raise CompileError(FROM_OUTSIDE)

    def append(self, item: Any) -> None:
        raise CompileError(FROM_OUTSIDE)


class ShrinksError(Exception):
    """Staging must start over, as it took lists to stay at least as long as they began."""
