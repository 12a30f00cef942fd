"""Lists whose length, or whose items, run-time control flow changes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import sizes
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.errors import fail
from tilec.frontend.numpy.identities import FROM_OUTSIDE, Identity
from tilec.frontend.numpy.numbers import number
from tilec.frontend.numpy.regions import Cell, Region, Slot, Transfer
from tilec.frontend.numpy.staging import now, staging
from tilec.frontend.numpy.variables import Variable
from tilec.frontend.staging.variables import UNBOUND
from tilec.ir.builder import current
from tilec.ir.dtypes import INT64
from tilec.ir.index import ZERO, Index, Symbol, index
from tilec.ops.emitting import counting, let
from tilec.ops.primitives import from_index


class RunTimeList:
    """Its items are one variable, with a slot for each. With a `count`, it has that length for good."""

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
        self.count, self._capacity = count, sizes.new_capacity() if count is None else sizes.bound(count)
        self.identity, self.owner, outer = Identity(), owner, owner.slots if owner else ()
        self._slot: Slot = ()
        self._length = Cell(Region("branch", outer, owner), "length", INT64)
        region = Region("list", (*outer, self._capacity), owner)
        self.birth, self._items = region.birth, Variable("item", region)
        self._least = 0 if may_shrink else len(items)
        if owner:
            return
        self._length.store(from_index(index(len(items))))
        sizes.check_capacity(index(len(items)), self._capacity)
        for position, item in enumerate(items):
            self.store(index(position), item)

    def at(self, slot: Slot) -> RunTimeList:
        """The one in a slot of its owner."""
        if not slot:
            return self
        inner = copy.copy(self)
        inner._slot, inner.birth = slot, now()
        return inner

    @property
    def length(self) -> Index:
        if self.count is not None:
            return self.count
        return let(Symbol("length", self._least, self._capacity), self._length.load(self._slot))

    @property
    def may_have_items(self) -> bool:
        return bool(self.kinds()[1] or self._items.alternatives)

    @property
    def is_inner(self) -> bool:
        return bool(self._slot)

    def kinds(self) -> tuple[list[Any], set[int]]:
        return self._items.as_arrays()

    def load(self, position: Index) -> Any:
        if (item := self._items.load((*self._slot, position))) is UNBOUND:
            raise fail(IndexError, "list index out of range")
        return item

    def store(self, position: Index, item: Any) -> None:
        self._items.store(item, transfer := Transfer(), (*self._slot, position))
        transfer.emit()

    @staticmethod
    def owned_by(region: Region, count: Index | None) -> RunTimeList:
        return RunTimeList(count=count, owner=region)

    def make_room_for(self, other: RunTimeList) -> None:
        """Has its items hold whatever those of the other may."""
        with current().inside([]):
            roll_back = staging().state.checkpoint()
            self.at((ZERO,) * len(self.owner.slots if self.owner else ())).copy_from(other)
            roll_back()

    def copy_from(self, other: RunTimeList) -> None:
        sizes.check_capacity(length := other.length, self._capacity)
        with counting("item", length) as position, staging().having("loop", object()):
            self.store(position, other.load(position)) if other.may_have_items else None
        self._length.store(from_index(length), self._slot)

    def replace(self, position: Index, item: Any) -> None:
        self.identity.note_change()
        self.store(position, item)
        self._refuse_views()

    def _refuse_views(self) -> None:
        """An earlier load of the slot is a view of its memory, which is about to be used again."""
        if any(variable.has_own_memory for variable in self._items.parts):
            raise CompileError("a list of arrays or lists whose length is not a constant can only be appended to")

    def _before_resizing(self) -> Index:
        self.identity.note_change()
        if self.count is not None:
            staging().evaluator.make_run_time(self)
        if any(place.loop and place.dominates for place in self.identity.gone_through_in):
            raise CompileError("a list cannot change its length in a `for` that goes through it", "use `while`")
        return self.length

    def append(self, item: Any) -> None:
        length = self._before_resizing()
        sizes.check_capacity(length + 1, self._capacity)
        self.store(length, item)
        self._length.store(from_index(length + 1), self._slot)

    def pop(self) -> Any:
        if self._least:
            raise ShrinksError
        length = self._before_resizing()
        sizes.check_at_most(1, length, IndexError, "pop from empty list")
        item = self.load(length - 1)
        self._refuse_views()
        self._length.store(from_index(length - 1), self._slot)
        return item


class GivenList(RunTimeList):
    """A long list of Python's numbers of one type, which the call has passed as an array."""

    def __init__(self, array: Array) -> None:
        self.array, self.count, self.birth = array, array.shape[0], now()
        self.identity, self._slot = Identity(), ()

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

    def pop(self) -> Any:
        raise CompileError(FROM_OUTSIDE)

    def append(self, item: Any) -> None:
        raise CompileError(FROM_OUTSIDE)


class ShrinksError(Exception):
    """Staging must start over, as it took lists to stay at least as long as they began."""
