"""Variables: the buffers that hold a name which is rebound in a run-time loop or branch, in place of phi nodes.

A variable's buffers follow from its *abstract value* (`aval`): what is known of it while compiling, on every path.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from tilec.frontend.objects import Unavailable
from tilec.frontend.staging.operators import leaves
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, COMPLEX128, FP64, INT64, SCALAR_TYPES, UINT64, DType
from tilec.ir.index import Index, Shape, Symbol, index
from tilec.ir.memory import Buffer, Window
from tilec.ir.provenance import Slice
from tilec.ir.tile import Let, Value
from tilec.ops.checks import check, escape_braces
from tilec.ops.elementwise.choices import eq, logical_or
from tilec.ops.operands import (
    as_language_value,
    as_scalar,
    as_tensor,
    describe,
    is_double,
    is_tensor,
    is_zero_dim,
    scalar_kind,
    valid_of,
)
from tilec.ops.primitives import converted, from_index, read_whole
from tilec.ops.tiles import allocate, write

UNBOUND = object()


@dataclass(frozen=True)
class AbstractScalar:
    dtype: DType
    is_double: bool = False  # whether it comes from fp64 on some path


@dataclass(frozen=True)
class AbstractTensor:
    dtype: DType
    shape: Shape
    valid: tuple[Index | None, ...]  # None where the extent varies, and so is stored too
    aliases: frozenset[Value | Buffer] = frozenset()  # what the name stands for, or is a view of, on some path
    slices: frozenset[tuple[int, Slice]] = frozenset()  # the axes that are a slice's on some path


@dataclass(frozen=True)
class AbstractSequence:
    kind: type
    items: tuple[AbstractValue, ...]


@dataclass(frozen=True)
class AbstractConstant:
    """A compile-time value, which must stay what it is."""

    value: Any


AbstractValue = AbstractScalar | AbstractTensor | AbstractSequence | AbstractConstant
_WIDENING = (BOOL, INT64, UINT64, FP64, COMPLEX128)


def abstract_value(thing: Any) -> AbstractValue:
    if is_zero_dim(thing):  # so that it can take the place of a number, as in `total = 0.0; total += t`
        dtype = UINT64 if thing.dtype is UINT64 else SCALAR_TYPES[thing.dtype.kind]
        return AbstractScalar(dtype, thing.dtype.real is FP64)
    if is_tensor(thing):
        provenance = current().provenance
        aliases = frozenset() if thing in provenance.tiles else provenance.aliases_of(thing)
        slices = frozenset(provenance.slices.get(thing, {}).items())
        return AbstractTensor(thing.dtype, thing.shape, valid_of(thing), aliases, slices)
    if kind := scalar_kind(thing):
        return AbstractScalar(SCALAR_TYPES[kind], is_double(thing))
    if isinstance(thing, list | tuple) and any(is_tensor(leaf) or scalar_kind(leaf) for leaf in leaves(thing)):
        return AbstractSequence(list if isinstance(thing, list) else tuple, tuple(map(abstract_value, thing)))
    return AbstractConstant(thing)


def join(name: str, a: AbstractValue, b: AbstractValue) -> AbstractValue | Unavailable:
    """The least abstract value that covers both, or why there is none."""
    unless_equal: tuple[tuple[Index, Index], ...] = ()
    match a, b:
        case AbstractScalar(), AbstractScalar():
            return _widest(a, b)
        case AbstractTensor(), AbstractTensor() if a.dtype is b.dtype and len(a.shape) == len(b.shape):
            if a.shape == b.shape:
                valid = tuple(x if x == y else None for x, y in zip(a.valid, b.valid, strict=True))
                return replace(a, valid=valid, aliases=a.aliases | b.aliases, slices=a.slices | b.slices)
            unless_equal = tuple(zip(a.shape, b.shape, strict=True))
        case AbstractSequence(), AbstractSequence() if len(a.items) == len(b.items):
            items = [join(name, x, y) for x, y in zip(a.items, b.items, strict=True)]
            avals = tuple(item for item in items if not isinstance(item, Unavailable))
            return next((item for item in items if isinstance(item, Unavailable)), AbstractSequence(a.kind, avals))
        case AbstractConstant(), AbstractConstant() if a.value is b.value or (
            isinstance(a.value, str) and a.value == b.value
        ):
            return a
    return Unavailable(
        f"`{name}` changes from {_describe(a)} to {_describe(b)} under run-time control flow",
        "a carried tensor keeps its dtype and shape, and a number stays a number; start from zeros() or full()",
        unless_equal,
    )


def _widest(a: AbstractScalar, b: AbstractScalar) -> AbstractScalar:
    return AbstractScalar(max(a.dtype, b.dtype, key=_WIDENING.index), a.is_double or b.is_double)


def _with_tensors(aval: AbstractValue, change: Callable[[AbstractTensor], AbstractTensor]) -> AbstractValue:
    if isinstance(aval, AbstractSequence):
        return replace(aval, items=tuple(_with_tensors(item, change) for item in aval.items))
    return change(aval) if isinstance(aval, AbstractTensor) else aval


def out_of_scope(aval: AbstractValue, is_inner: Callable[[Symbol], bool]) -> AbstractValue:
    """The abstract value once the inner symbols are out of scope."""
    return _with_tensors(
        aval, lambda t: replace(t, valid=tuple(None if e and any(map(is_inner, e.symbols)) else e for e in t.valid))
    )


def without_aliases(aval: AbstractValue, but: Collection[Value | Buffer] = ()) -> AbstractValue:
    return _with_tensors(aval, lambda t: replace(t, aliases=t.aliases.intersection(but)))


def _as_stored(aval: AbstractValue) -> AbstractValue:
    """Without all that is known of where its contents come from."""
    if isinstance(aval, AbstractSequence):
        return replace(aval, items=tuple(map(_as_stored, aval.items)))
    if isinstance(aval, AbstractTensor):
        return AbstractTensor(aval.dtype, aval.shape, aval.valid)
    return AbstractScalar(aval.dtype) if isinstance(aval, AbstractScalar) else aval


def as_wide_as(aval: AbstractValue, earlier: AbstractValue) -> AbstractValue:
    """`earlier` is from an earlier staging of the same code, whose symbols and tensors are gone."""
    match aval, earlier:
        case AbstractScalar(), AbstractScalar():
            return _widest(aval, earlier)
        case AbstractTensor(), AbstractTensor() if len(aval.valid) == len(earlier.valid):
            valid = tuple(wide and extent for extent, wide in zip(aval.valid, earlier.valid, strict=True))
            parameters = {each for each in earlier.aliases if isinstance(each, Buffer) and each.role == "parameter"}
            return replace(aval, valid=valid, aliases=aval.aliases | parameters, slices=aval.slices | earlier.slices)
        case AbstractSequence(), AbstractSequence() if len(aval.items) == len(earlier.items):
            return replace(aval, items=tuple(map(as_wide_as, aval.items, earlier.items)))
    return aval


def _describe(aval: AbstractValue) -> str:
    match aval:
        case AbstractScalar():
            return "a number"
        case AbstractTensor():
            return f"a tensor of {aval.dtype} {list(aval.shape)}"
        case AbstractSequence():
            return f"a {aval.kind.__name__} of {len(aval.items)}"
    return describe(aval.value)


class Variable:
    def __init__(self, name: str, aval: AbstractValue) -> None:
        self.name, self.aval = name, aval
        self._items = [Variable(name, item) for item in aval.items] if isinstance(aval, AbstractSequence) else []
        self._extents: dict[int, Buffer] = {}
        if isinstance(aval, AbstractScalar):
            self._buffer = allocate(name, aval.dtype, (), "variable")
        elif isinstance(aval, AbstractTensor):
            self._buffer = allocate(name, aval.dtype.compute, aval.shape, "variable")
            varying = [axis for axis, extent in enumerate(aval.valid) if extent is None]
            self._extents = {axis: allocate(f"{name}_valid{axis}", INT64, (), "variable") for axis in varying}

    def reused_for(self, aval: AbstractValue) -> Variable | None:
        """The same memory, if it can hold values like `aval`."""
        if self.varies_in_extent or _as_stored(aval) != _as_stored(self.aval):
            return None
        alias = copy(self)
        alias.aval = aval
        if isinstance(aval, AbstractSequence):
            alias._items = [item.reused_for(part) or item for item, part in zip(self._items, aval.items, strict=True)]
        return alias

    @property
    def varies_in_extent(self) -> bool:
        return bool(self._extents) or any(item.varies_in_extent for item in self._items)

    def load(self) -> Any:
        match self.aval:
            case AbstractScalar():
                value = as_language_value(read_whole(self._buffer))
                current().provenance.fp64_scalars.update([value] if self.aval.is_double else [])
                give_name(value, self.name)
                return value
            case AbstractTensor(dtype, shape, valid, aliases, slices):
                extents = (self._extent(axis, shape[axis]) if e is None else e for axis, e in enumerate(valid))
                value = read_whole(self._buffer, dtype, tuple(extents))
                current().rebound.add(value)
                current().provenance.aliases[value] = aliases
                current().provenance.mark_slices(value, sorted(slices))
                return value
            case AbstractSequence(kind):
                return kind(item.load() for item in self._items)
        return self.aval.value

    def _extent(self, axis: int, size: Index) -> Index:
        symbol = Symbol(f"{self.name}_extent{axis}", 0, size)
        current().emit(Let(symbol, read_whole(self._extents[axis]), current().span))
        return index(symbol)

    def store(self, thing: Any) -> None:
        if isinstance(self.aval, AbstractScalar):
            write(Window.at(self._buffer), converted(as_scalar(thing, self.name), self.aval.dtype))
        elif isinstance(self.aval, AbstractTensor):
            write(Window.at(self._buffer), as_tensor(thing, self.name))
            for axis, buffer in self._extents.items():
                write(Window.at(buffer), from_index(valid_of(thing)[axis]))
        for item, part in zip(self._items, thing if self._items else (), strict=True):
            item.store(part)

    def check_extents_kept(self, thing: Any, first_iteration: Value) -> None:
        for item, part in zip(self._items, thing if self._items else (), strict=True):
            item.check_extents_kept(part, first_iteration)
        for axis, buffer in self._extents.items():
            old, new = read_whole(buffer), from_index(valid_of(thing)[axis])
            kept = logical_or(first_iteration, eq(old, new))
            problem = (
                f"the valid extent of `{escape_braces(self.name)}` on axis {axis} changes from {{}} to {{}} "
                "after the first iteration, which would drop data; accumulate with +=, or fillpad() the ragged tile"
            )
            check(kept, problem, old, new)


def give_name(thing: Any, name: str) -> None:
    """The first name that the author binds to something is its name in the IR and in the C."""
    named = thing.atom if isinstance(thing, Index) else thing
    if isinstance(named, Value | Buffer | Symbol) and not named.name:
        named.name = name


def merged_aval(name: str, values: list[Any]) -> AbstractValue | Unavailable:
    if any(value is UNBOUND for value in values):
        return Unavailable(
            f"`{name}` is bound in just one branch of a run-time `if`", "bind it before the `if`, or in both"
        )
    if ended := next((value for value in values if isinstance(value, Unavailable)), None):
        return ended
    return join(name, abstract_value(values[0]), abstract_value(values[-1]))


def widened_aval(variable: Variable, thing: Any, outside: set[Value | Buffer]) -> AbstractValue | Unavailable:
    """A tensor that is made in the loop is a new one in each attempt, so it cannot be among the aliases."""
    if isinstance(thing, Unavailable):
        return thing
    return join(variable.name, variable.aval, without_aliases(abstract_value(thing), but=outside))
