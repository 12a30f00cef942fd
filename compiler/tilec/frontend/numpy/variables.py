"""Variables: the memory of a name that run-time control flow rebinds.

In Python the name may come to stand for anything, so a variable has a list of alternatives, and a tag that says which
it holds. The list grows as things are stored. A loop is staged again if it has grown since the loop loaded it.
"""

from __future__ import annotations

import ast
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import numbers
from tilec.frontend.numpy.arrays import Array, Selected, Storage, empty, make_twins
from tilec.frontend.numpy.errors import both, either
from tilec.frontend.numpy.identities import identity_of
from tilec.frontend.numpy.numbers import Choice, Number, is_mixed, is_number, types_of
from tilec.frontend.numpy.regions import Cell, Group, KeptView, Region, Slot, Transfer
from tilec.frontend.numpy.sizes import fitted
from tilec.frontend.numpy.staging import Cases, in_each_case, is_older, staging
from tilec.frontend.numpy.tags import tag_for
from tilec.frontend.objects import Function, Namespace, Unavailable
from tilec.frontend.staging.variables import UNBOUND
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, INT64, DType
from tilec.ir.index import Index, Symbol, nonnegative
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.emitting import let, only_if
from tilec.ops.primitives import constant

_TIMELESS = (
    types.NoneType, types.EllipsisType, types.ModuleType, types.BuiltinFunctionType, str, type, range, np.ufunc,
    np.dtype, type(np.sum), types.FunctionType, Function, Namespace,
)  # fmt: skip
"""What means the same outside the region that it was made in."""
_Leaves = list[tuple[Value | None, Any]]


@dataclass(eq=False)
class _Constant:
    value: Any


@dataclass(eq=False)
class _Numeric:
    type: type


@dataclass(eq=False)
class _Items:
    kind: Any
    keys: tuple[Any, ...]
    variables: list[Variable]
    makers: set[ast.expr] = field(default_factory=set)


@dataclass(eq=False)
class _Own:
    group: Group


@dataclass(eq=False)
class _OwnList:
    """A copy of a list of run-time length that was made within the region."""

    value: Any


_Alternative = _OwnList | _Constant | _Numeric | _Items | _Own | KeptView


def _entries(thing: Any) -> dict[Any, Any]:
    return thing if isinstance(thing, dict) else dict(enumerate(thing))


class Variable:
    def __init__(self, name: str, region: Region, *, keeps_constants: bool = True) -> None:
        """With `keeps_constants`, a number that is always the same stays a constant."""
        self.name, self._region = name, region
        self.alternatives: list[_Alternative] = []
        self.groups: list[Group] = []
        self._tag = Cell(region, f"{name}_tag", INT64)
        self._cells: dict[DType, Cell] = {}
        self._dtype: DType | None = None  # the one that holds all of its numbers, if they share a cell
        self._numbers: dict[Any, Any] = {}  # the constants and dtypes among them
        self._constants: list[Any] | None = [] if keeps_constants else None
        self._is_natural = True
        self._is_loaded, self._content = False, UNBOUND
        self._tags: dict[Value, tuple[Value, int]] = {}  # for each condition that a load made, the tag that it tests

    @property
    def is_numeric(self) -> bool:
        return all(isinstance(each, _Numeric) for each in self.alternatives)

    @property
    def is_costly(self) -> bool:
        """Whether each use must branch on the tag. Being None or unbound costs only a check."""
        groups = [(getattr(each, "group", None), each) for each in self.alternatives if not isinstance(each, _Constant)]
        return len({g if g and g.is_mirrored else _Numeric if isinstance(a, _Numeric) else a for g, a in groups}) > 1

    @property
    def has_own_memory(self) -> bool:
        """Whether a load may give a view of it."""
        return any(isinstance(each, _Own | _OwnList) for each in self.alternatives)

    @property
    def parts(self) -> Iterator[Variable]:
        """Itself, and the variables of any items."""
        yield self
        for alternative in self.alternatives:
            for variable in alternative.variables if isinstance(alternative, _Items) else ():
                yield from variable.parts

    def storages(self, group: Group) -> list[Storage]:
        """All the memory that an array of the group may lie in."""
        views = [each.base for each in self.alternatives if isinstance(each, KeptView) and each.group is group]
        return [*filter(None, [group.own]), *(storage for base in views for storage in Array.of(base).storages)]

    def as_arrays(self) -> tuple[list[Any], set[int]]:
        """The dtypes and the ranks that `np.array` may give for it."""
        self._is_loaded = True
        dtypes = [group.key[0].numpy for group in self.groups]
        ranks = {group.key[1] for group in self.groups}
        for each in self.alternatives:
            if isinstance(each, _Numeric):
                dtypes, ranks = [*dtypes, np.dtype(each.type)], ranks | {0}
            nested = [item.as_arrays() for item in each.variables] if isinstance(each, _Items) else []
            if hasattr(getattr(each, "value", None), "kinds"):
                inner, deeper = each.value.kinds()  # type: ignore[union-attr]
                nested = [(inner, deeper or {0})]
            for inner, deeper in nested:
                dtypes, ranks = dtypes + inner, ranks | {rank + 1 for rank in deeper}
        return dtypes, ranks

    # Making room

    def _leaves(self, thing: Any, condition: Value | None = None) -> _Leaves:
        if isinstance(thing, Choice):
            return [leaf for test, each in thing.cases for leaf in self._leaves(each, both(condition, test))]
        if isinstance(thing, Array) and isinstance(base := thing.base, Selected) and not self._region.predates(base):
            views = ((test, each.viewed(thing.view)) for test, each in base.cases)
            cases = [(test, Array(a.base, a.view, thing.strides, thing.is_writeable)) for test, a in views]
            return self._leaves(Choice(cases), condition)
        return [(condition, thing)]

    def absorb(self, thing: Any) -> None:
        self.position(thing)

    def position(self, thing: Any) -> int | None:
        """That of the alternative for it, if that is known while compiling."""
        with current().inside([]):  # What it refers to need not be in scope here.
            leaves = [leaf for _, leaf in self._leaves(thing)]
            first, *others = map(self._position_of, leaves)
        return None if others or is_mixed(leaves[0]) else first

    def _widen(self, has_widened: bool = True) -> None:
        if has_widened and self._is_loaded:
            staging().widened.append(self._region.birth)

    def _find(self, matches: Callable[[Any], bool], make: Callable[[], _Alternative]) -> int:
        if (found := next((k for k, each in enumerate(self.alternatives) if matches(each)), None)) is not None:
            return found
        self.alternatives.append(make())
        self._widen()
        return len(self.alternatives) - 1

    def _position_of(self, leaf: Any) -> int:
        """That of the alternative for it, which this makes wide enough."""
        if is_number(leaf):
            self._absorb_number(leaf)
            return [self._position_of_type(kind) for kind in types_of(leaf)][-1]
        if isinstance(leaf, Array):
            return self._absorb_array(leaf)
        if isinstance(leaf, list | tuple | dict):
            kind, entries = type(leaf), _entries(leaf)
            position = self._find(
                lambda each: isinstance(each, _Items) and (each.kind, each.keys) == (kind, tuple(entries)),
                lambda: _Items(kind, tuple(entries), [Variable(self.name, self._region) for _ in entries]),
            )
            if len(self.alternatives) > 16:
                raise CompileError(f"`{self.name}` gets another length in each iteration", "append to a list in place")
            items = self.alternatives[position]
            assert isinstance(items, _Items)
            if not isinstance(leaf, tuple):
                items.makers |= identity_of(leaf).makers
                identity_of(leaf).share(counts_past_changes=False)
            for variable, item in zip(items.variables, entries.values(), strict=True):
                variable.absorb(item)
            return position
        if isinstance(leaf, Unavailable):
            raise CompileError(leaf.reason, leaf.hint)
        if (birth := getattr(leaf, "birth", None)) and birth >= self._region.birth:
            return self._absorb_list(leaf)
        if not (leaf is UNBOUND or isinstance(leaf, _TIMELESS) or birth):
            raise CompileError(
                "an iterator, a slice or a method cannot outlast the run-time loop or branch that made it"
            )
        is_text = isinstance(leaf, str)
        return self._find(
            lambda each: isinstance(each, _Constant) and (each.value is leaf or (is_text and each.value == leaf)),
            lambda: _Constant(leaf),
        )

    def _absorb_list(self, items: Any) -> int:
        region = self._region
        is_inner = region.kind == "list"
        count = items.count if is_inner and items.count is not None and is_older(items.count, region.birth) else None
        position = self._find(
            lambda each: isinstance(each, _OwnList) and each.value.count == count,
            lambda: _OwnList(items.owned_by(region, count)),
        )
        own = self.alternatives[position]
        assert isinstance(own, _OwnList)
        if own.value is not items:
            own.value.make_room_for(items)
        own.value.identity.makers |= items.identity.makers
        # At the end of a loop or a branch, the list that was made there is gone. Elsewhere it lives on.
        if items.is_inner or items.identity.is_shared or (is_inner and items.birth < staging().short_lived_since):
            items.identity.share(counts_past_changes=items.owner is not None)
            own.value.identity.share(counts_past_changes=True)
        return position

    def _position_of_type(self, kind: type) -> int:
        return self._find(lambda each: isinstance(each, _Numeric) and each.type is kind, lambda: _Numeric(kind))

    def _absorb_number(self, leaf: Any) -> None:
        before = self._dtype, self._constants is None, self._is_natural
        held = leaf.held if isinstance(leaf, Number) else None
        if self._constants is not None:
            is_fixed = held is None or (isinstance(held, Index) and is_older(held, self._region.birth))
            self._constants = self._constants or [leaf]
            if is_mixed(leaf) or not is_fixed or _identity(leaf) != _identity(self._constants[0]):
                self._constants = None
        self._is_natural &= types_of(leaf) == (int,) and nonnegative(numbers.raw_index(leaf))
        sample = leaf if held is None else INT64 if isinstance(held, Index) else held.dtype
        self._numbers[repr(sample)] = sample
        # One cell for all lets the compiler see a sum. Only a loop or a branch knows all types before it stores any.
        self._dtype = numbers.holding(self._numbers.values()) if self._region.kind in ("loop", "branch") else None
        self._widen(before != (self._dtype, self._constants is None, self._is_natural))

    def _absorb_array(self, array: Array) -> int:
        key, region = (array.dtype, array.rank, array.is_writeable), self._region
        if (group := next((each for each in self.groups if each.key == key), None)) is None:
            self.groups.append(group := Group(region, self.name, array))
        is_own = not region.predates(array.base)
        self._widen(group.absorb(array, is_own=is_own))
        if is_own:
            return self._find(lambda each: isinstance(each, _Own) and each.group is group, partial(_Own, group))
        position = self._find(
            lambda each: isinstance(each, KeptView) and each.group is group and each.matches(array),
            partial(KeptView, region, self.name, group, array),
        )
        kept = self.alternatives[position]
        assert isinstance(kept, KeptView)
        self._widen(kept.absorb(array))
        return position

    # Storing

    def store(
        self,
        thing: Any,
        transfer: Transfer,
        slot: Slot = (),
        condition: Value | None = None,
        *,
        is_first: bool = True,
    ) -> None:
        leaves = self._leaves(thing)
        positions = [self._position_of(leaf) for _, leaf in leaves]
        base = thing.base if isinstance(thing, Array) else None
        mirror = base.mirror.viewed(thing.view) if isinstance(base, Selected) and base.mirror else None
        writes = []
        for (test, leaf), position in zip(leaves, positions, strict=True):
            inner, within = Transfer([], transfer.copies, transfer.lists), both(condition, test) if test else condition
            self._prepare(leaf, position, inner, slot, within, mirror)
            inner.writes.append(partial(self._store_tag, leaf, position, slot, is_first=is_first))
            writes.append((test or constant(True, BOOL), inner.writes))
        if thing is not self._content or is_first:
            transfer.writes.append(partial(in_each_case, writes, lambda each: [write() for write in each]))

    def _prepare(
        self, leaf: Any, position: int, transfer: Transfer, slot: Slot, condition: Value | None, mirror: Array | None
    ) -> None:
        match alternative := self.alternatives[position]:
            case _Numeric():
                transfer.writes.append(partial(self._store_number, leaf, slot))
            case _OwnList():
                own, copy = alternative.value, partial(alternative.value.at(slot).copy_from, leaf)
                if transfer.lists.setdefault(leaf, own) is not own or (leaf.owner is self._region and leaf is not own):
                    raise CompileError("a list that grows cannot pass between two names in a run-time loop or branch")
                transfer.writes += [] if leaf is own else [copy]
            case _Items(variables=variables):
                for variable, item in zip(variables, _entries(leaf).values(), strict=True):
                    variable.store(item, transfer, slot, condition)
            case _Own(group) | KeptView(group=group):
                transfer.writes.append(partial(group.store_lengths, leaf, slot))
                if isinstance(alternative, KeptView):
                    transfer.writes.append(partial(alternative.store, leaf, slot))
                else:
                    self._note_copy(leaf, group, transfer)
                if isinstance(alternative, _Own) or group.is_mirrored:
                    self._copy(mirror or leaf, group, transfer, slot, None if mirror else condition)

    def _note_copy(self, array: Array, group: Group, transfer: Transfer) -> None:
        assert group.own
        for source in array.storages:
            source.join_originals()
            is_gone = source.birth > staging().short_lived_since and not source.copies
            if source.birth < self._region.birth or (self._region.kind == "list" and not is_gone):
                make_twins(source, group.own)
            transfer.note_copy(source, group.own)

    def _copy(self, array: Array, group: Group, transfer: Transfer, slot: Slot, condition: Value | None) -> None:
        own, view = group.own, group.own_view(array.shape, slot)
        assert own
        if array.base is own and array.view == view:
            return
        contents = array.read
        if any(each.owner is self._region and each is not own for each in array.storages):  # It may be written first.
            contents = partial(fitted, _read_if(array, condition), array.shape)
        transfer.writes.append(lambda: own.replace(view, contents()))

    def _store_number(self, leaf: Any, slot: Slot) -> None:
        if self._dtype:
            self._cell(self._dtype).store(numbers.held_in(leaf, self._dtype), slot)
        for dtype in () if self._dtype else dict.fromkeys(map(numbers.supported, types_of(leaf))):
            self._cell(dtype).store(numbers.as_value(leaf, dtype), slot)

    def _cell(self, dtype: DType) -> Cell:
        if dtype not in self._cells:
            self._cells[dtype] = Cell(self._region, self.name, dtype)
        return self._cells[dtype]

    def _store_tag(self, leaf: Any, position: int, slot: Slot, *, is_first: bool) -> None:
        if not is_mixed(leaf):
            # As a running maximum, it does not keep a loop that sums from its threads and lanes.
            is_last = not is_first and 0 < position == len(self.alternatives) - 1
            self._tag.store(constant(position, INT64), slot, "maximum" if is_last else None)
            return
        positions = [self._position_of_type(kind) for kind in leaf.types]
        cases = dict(zip(positions, leaf.conditions, strict=True))
        self._tag.store(tag_for(cases, self._tags, len(self.alternatives)), slot)

    # Loading

    def holds(self, position: int, tag: Value | None = None) -> Value:
        tag = tag or self._tag.load()
        condition = ew.EQ.of([tag, constant(position, INT64)], INT64)
        self._tags[condition] = tag, position
        return condition

    def load(self, slot: Slot = (), only: int | None = None, *, use_mirrors: bool = False) -> Any:
        """With `only`, the alternative is known. UNBOUND if nothing has been stored."""
        self._is_loaded, tag = True, self._tag.load(slot)
        present = [(self.holds(k, tag), each) for k, each in enumerate(self.alternatives) if only in (None, k)]
        cases: list[tuple[Value, Any]] = []
        if numeric := [(test, each.type) for test, each in present if isinstance(each, _Numeric)]:
            cases.append((_any(numeric), self._load_number(numeric, slot)))
        for group in self.groups:
            if arrays := [(test, each) for test, each in present if getattr(each, "group", None) is group]:
                cases.append((_any(arrays), _load_array(group, arrays, slot, use_mirrors and group.is_mirrored)))
        for test, each in present:
            if isinstance(each, _Constant | _OwnList):
                cases.append((test, each.value.at(slot) if isinstance(each, _OwnList) else each.value))
            elif isinstance(each, _Items):
                items = [variable.load(slot, use_mirrors=use_mirrors) for variable in each.variables]
                make = getattr(each.kind, "_make", each.kind)
                cases.append((test, made := make(zip(each.keys, items, strict=True) if each.kind is dict else items)))
                if not isinstance(made, tuple):
                    identity_of(made).makers, identity_of(made).is_shared = each.makers, True
        self._content = Choice(cases) if len(cases) > 1 else cases[0][1] if cases else UNBOUND
        return self._content

    def _load_number(self, cases: Cases[type], slot: Slot) -> Any:
        if self._constants:
            return self._constants[0]
        dtypes = {kind: self._dtype or numbers.supported(kind) for _, kind in cases}
        helds: dict[DType, Value | Index] = {}
        for dtype in dict.fromkeys(dtypes.values()):
            value = self._cell(dtype).load(slot)
            value.name = self.name
            symbol = Symbol(self.name, 0 if self._is_natural else None)
            helds[dtype] = let(symbol, value) if dtype is INT64 else value
        if len(helds) == 1 < len(cases):
            return Number(next(iter(helds.values())), tuple(dtypes), tuple(test for test, _ in cases))
        return numbers.selected([(test, Number(helds[dtypes[kind]], (kind,))) for test, kind in cases])


def _identity(thing: Any) -> Any:
    return (thing.held, thing.types) if isinstance(thing, Number) else (type(thing), repr(thing))


def _any(cases: Cases[Any]) -> Value:
    return reduce(either, (test for test, _ in cases))


def _load_array(group: Group, cases: Sequence[tuple[Value, Any]], slot: Slot, use_mirror: bool) -> Array:
    lengths = group.load_lengths(slot)
    own = group.own and group.array(group.own, group.own_view(lengths, slot))
    arrays = [
        (test, group.array(each.base, each.load(lengths, slot)) if isinstance(each, KeptView) else own)
        for test, each in cases
    ]
    if len(arrays) == 1:
        return arrays[0][1]  # type: ignore[return-value]
    base = Selected(arrays, own if use_mirror else None)  # type: ignore[arg-type]
    return group.array(base, Array.of(base).view)


def _read_if(array: Array, condition: Value | None) -> Value:
    """The lengths of an array that is not the one in use may lie outside its memory."""
    if condition is None:
        return array.read()
    copy = empty(array.dtype, array.shape)
    with only_if(condition):
        copy.write(array.read())
    return copy.read()
