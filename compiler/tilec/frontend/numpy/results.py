"""Turns what a function returns into a kernel's results, and into a description of how to put those together again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import interface, numbers, sizes
from tilec.frontend.numpy.arrays import Array, Base, Part, Reshaped, Selected, Storage
from tilec.frontend.numpy.conversion import describe
from tilec.frontend.numpy.iteration import Lazy
from tilec.frontend.numpy.lists import GivenList, RunTimeList
from tilec.frontend.numpy.numbers import Choice, Number, is_mixed, is_number
from tilec.frontend.numpy.regions import Region, Slot
from tilec.frontend.numpy.staging import Cases, staging
from tilec.frontend.numpy.views import View
from tilec.ir.builder import current
from tilec.ir.dtypes import INT64, SCALAR_TYPES, UINT64
from tilec.ir.index import Index
from tilec.ir.memory import Window
from tilec.ir.tile import Value
from tilec.ops.emitting import counting
from tilec.ops.primitives import CAST, as_zero_dim, constant, from_index
from tilec.ops.tiles import write

_CONSTANTS = (type(None), str, range, type, np.dtype, type(...))


def _as_scalar(value: Value) -> Value:
    """A new value, as the old one may count as a tensor of rank 0. No scalar result holds every uint64."""
    if value.dtype is UINT64:
        return as_zero_dim(value)
    return current().value(CAST, (value,), SCALAR_TYPES[value.dtype.kind], (), ())


class Describer:
    def __init__(self) -> None:
        self.results: list[Any] = []
        self._nodes: dict[Any, Any] = {}
        self._storages = Counter[Storage]()
        self._slot: tuple[Region, Slot] | None = None  # inside a list: where an item's numbers go
        self._columns: list[int] = []

    def describe(self, returned: Any) -> Any:
        for thing in _leaves(returned):
            self._storages.update(set(thing.storages) if isinstance(thing, Array) else ())
        node = self._node(returned)
        for storage in (storage for storage in self._nodes if isinstance(storage, Storage) and storage.path is None):
            if any(twin is not storage and (twin in self._nodes or twin.path) for twin in storage.twins):
                problem = "a result may or may not share memory with another, or with an argument"
                raise CompileError(problem, "return a .copy() of it, or store one")
        return node

    def _number(self, value: Value, kind: type = int) -> interface.Node:
        if self._slot:
            region, position = self._slot
            column = region.buffer("items", value.dtype)
            write(Window(column, position, (), ()), value)
            self._columns.append(len(self.results))
        self.results.append(column if self._slot else _as_scalar(value))
        return interface.Computed(len(self.results) - 1, kind)

    def _size(self, size: Index) -> Any:
        return self._number(from_index(size)) if size.constant is None else size.constant

    def _one_of(self, cases: Cases[Any]) -> interface.Node:
        position = constant(len(cases) - 1, INT64)
        for number, (test, _) in enumerate(cases[:-1]):
            position = numbers.where(test, constant(number, INT64), position)
        return interface.OneOf(self._number(position), [self._node(thing) for _, thing in cases])

    def _node(self, thing: Any) -> Any:
        if isinstance(thing, Choice) or is_mixed(thing):
            return self._one_of(thing.cases)
        if isinstance(thing, Number):
            return self._number(numbers.as_value(thing, numbers.supported(thing.types[0])), thing.types[0])
        if isinstance(thing, Array):
            return self._array(thing)
        if isinstance(thing, RunTimeList):
            return self._list(thing)
        if isinstance(thing, dict):
            return interface.Collection(dict, [self._node(item) for item in thing.values()], list(thing))
        if isinstance(thing, Lazy):
            raise CompileError("the function cannot return an iterator", "return list() of it")
        if isinstance(thing, list | tuple):
            is_ours = type(thing).__module__.startswith("tilec.")
            kind, fields = (tuple, getattr(thing, "_fields", ())) if is_ours else (type(thing), ())
            return interface.Collection(kind, [self._node(item) for item in thing], fields)
        if not (is_number(thing) or isinstance(thing, _CONSTANTS)):
            raise CompileError(f"the function cannot return {describe(thing)}")
        return thing

    def _list(self, items: RunTimeList) -> interface.Node:
        if isinstance(items, GivenList):
            raise CompileError("the function cannot return this list", "return np.array() of it")
        length, outer, outer_columns = items.length, self._slot, self._columns
        self._columns = columns = list[int]()
        around, slot = outer or (None, ())
        region = Region("list", (*(around.slots if around else ()), sizes.bound(length)), around)
        with counting("item", length) as position, staging().having("loop", object()):
            self._slot = region, (*slot, position)
            item = self._node(items.load(position)) if items.may_have_items else None
        self._slot, self._columns = outer, outer_columns
        outer_columns += columns
        return interface.Listed(self._size(length), item, columns)

    def _array(self, array: Array) -> Any:
        key = array.base, array.view, array.is_writeable, self._slot and self._slot[1]
        if key not in self._nodes:
            self._nodes[key] = self._viewed(array)
        return self._nodes[key]

    def _viewed(self, array: Array) -> Any:
        base, view = array.base, array.view
        if isinstance(base, Selected):
            return self._one_of(
                [(test, each.viewed(view, is_writeable=array.is_writeable)) for test, each in base.cases]
            )
        shape = base.buffer.shape if isinstance(base, Storage) else base.shape
        given = staging().evaluator.given.get(getattr(base, "path", None) or "")
        if (
            (given.view == view and given.is_writeable == array.is_writeable)
            if given
            else (view == View.whole(shape) and array.is_writeable)
        ):
            return self._base(base)
        offsets, lengths = ([self._size(size) for size in each] for each in (view.offsets, view.shape))
        steps = [[self._size(step) for step in axis.steps] for axis in view.axes]
        node = interface.Viewed(self._base(base), offsets, lengths, steps, array.is_writeable)
        has_gaps = not all(length.at_launch for length in view.shape[1:]) or (
            array.rank > 1 and array.order[0] and not view.shape[0].at_launch
        )
        is_alone = isinstance(base, Storage) and base.path is None and self._storages[base] <= 1 and array.is_writeable
        return interface.Derived("copy", node) if has_gaps and is_alone else node

    def _base(self, base: Base) -> Any:
        if isinstance(base, Reshaped):
            shape = interface.Collection(tuple, [self._size(length) for length in base.shape])
            return interface.Derived("reshape", self._array(base.source), [shape])
        if isinstance(base, Part):
            return interface.Derived(base.name, self._array(base.source))
        assert isinstance(base, Storage)
        if base not in self._nodes:
            base.join_originals()
            self._nodes[base] = interface.Given(base.path) if base.path else interface.Computed(len(self.results))
            self.results += [] if base.path else [base.buffer]
        return self._nodes[base]


def _leaves(thing: Any, *, opens_choices: bool = True) -> Iterator[Any]:
    if isinstance(thing, list | tuple | dict):
        for item in thing.values() if isinstance(thing, dict) else thing:
            yield from _leaves(item, opens_choices=opens_choices)
    elif opens_choices and isinstance(thing, Choice):
        yield from _leaves([each for _, each in thing.cases])
    else:
        yield thing


def plain(returned: Any) -> Any:
    """The arrays and numbers in it, as the tile language has them. That is what a gradient or an export takes."""
    if returned is None:
        return None
    results = []
    for thing in _leaves(returned, opens_choices=False):
        if isinstance(thing, RunTimeList):
            thing = staging().evaluator.call(np.array, [thing], {})
        if isinstance(thing, Array):
            base = thing.base
            is_whole = isinstance(base, Storage) and not base.path and thing.view == View.whole(base.buffer.shape)
            in_place = (
                isinstance(base, Storage) and is_whole and not base.known(thing.view) and base.buffer not in results
            )
            results.append(base.buffer if in_place else as_zero_dim(thing.read()))  # type: ignore[attr-defined]
        elif is_number(thing):
            dtype = numbers.supported(np.result_type(*(kind(0) for kind in numbers.types_of(thing))))
            results.append(_as_scalar(numbers.as_value(thing, dtype)))
        else:
            raise CompileError(
                "for a gradient or an export, the function must always return the same kinds of arrays and numbers"
            )
    return tuple(results) if isinstance(returned, list | tuple | dict) else results[0]
