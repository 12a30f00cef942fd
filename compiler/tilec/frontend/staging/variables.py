"""Names that are rebound under run-time control flow. Each lives in a variable: a few buffers of a fixed form."""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from tilec.frontend.objects import Ended
from tilec.frontend.staging.operators import leaves
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, FP64, INT64, SCALAR_TYPES, DType
from tilec.ir.index import Index, Shape, Symbol, index
from tilec.ir.memory import Buffer, Window
from tilec.ir.provenance import Slice
from tilec.ir.tile import Let, Value
from tilec.ops.checks import check, literal
from tilec.ops.elementwise.choices import eq, logical_or
from tilec.ops.operands import (
    as_scalar,
    as_tensor,
    describe,
    is_double,
    is_tensor,
    is_zero_dim,
    public,
    scalar_kind,
    valid_of,
)
from tilec.ops.primitives import converted, from_index, read_whole
from tilec.ops.tiles import allocate, write


@dataclass(frozen=True)
class ScalarForm:
    dtype: DType
    is_double: bool = False  # whether it comes from fp64 on some path


@dataclass(frozen=True)
class TensorForm:
    dtype: DType
    shape: Shape
    valid: tuple[Index | None, ...]  # None where the extent varies, and so is stored too
    originals: frozenset[Value | Buffer] = frozenset()  # what the name stands for, or is a view of, on some path
    slices: frozenset[tuple[int, Slice]] = frozenset()  # the axes that are a slice's on some path


@dataclass(frozen=True)
class SequenceForm:
    kind: type
    items: tuple[Form, ...]


@dataclass(frozen=True)
class FixedForm:
    """A compile-time value, which must stay what it is."""

    value: Any


Form = ScalarForm | TensorForm | SequenceForm | FixedForm
_WIDENING = (BOOL, INT64, FP64)


def form_of(thing: Any) -> Form:
    if is_zero_dim(thing):  # so that it can take the place of a number, as in `total = 0.0; total += t`
        return ScalarForm(SCALAR_TYPES[thing.dtype.kind], thing.dtype is FP64)
    if is_tensor(thing):
        provenance = current().provenance
        originals = frozenset() if thing in provenance.tiles else provenance.aliases_of(thing)
        slices = frozenset(provenance.slices.get(thing, {}).items())
        return TensorForm(thing.dtype, thing.shape, valid_of(thing), originals, slices)
    if kind := scalar_kind(thing):
        return ScalarForm(SCALAR_TYPES[kind], is_double(thing))
    if isinstance(thing, list | tuple) and any(is_tensor(leaf) or scalar_kind(leaf) for leaf in leaves(thing)):
        return SequenceForm(list if isinstance(thing, list) else tuple, tuple(map(form_of, thing)))
    return FixedForm(thing)


def join(name: str, a: Form, b: Form) -> Form | Ended:
    """The form that holds values of either, or why there is none."""
    unless_equal: tuple[tuple[Index, Index], ...] = ()
    match a, b:
        case ScalarForm(), ScalarForm():
            return _widest(a, b)
        case TensorForm(), TensorForm() if a.dtype is b.dtype and len(a.shape) == len(b.shape):
            if a.shape == b.shape:
                valid = tuple(x if x == y else None for x, y in zip(a.valid, b.valid, strict=True))
                return replace(a, valid=valid, originals=a.originals | b.originals, slices=a.slices | b.slices)
            unless_equal = tuple(zip(a.shape, b.shape, strict=True))
        case SequenceForm(), SequenceForm() if len(a.items) == len(b.items):
            items = [join(name, x, y) for x, y in zip(a.items, b.items, strict=True)]
            forms = tuple(item for item in items if not isinstance(item, Ended))
            return next((item for item in items if isinstance(item, Ended)), SequenceForm(a.kind, forms))
        case FixedForm(), FixedForm() if a.value is b.value or (isinstance(a.value, str) and a.value == b.value):
            return a
    return Ended(
        f"`{name}` changes from {_describe(a)} to {_describe(b)} under run-time control flow",
        "a carried tensor keeps its dtype and shape, and a number stays a number; start from zeros() or full()",
        unless_equal,
    )


def _widest(a: ScalarForm, b: ScalarForm) -> ScalarForm:
    return ScalarForm(max(a.dtype, b.dtype, key=_WIDENING.index), a.is_double or b.is_double)


def _with_tensors(form: Form, change: Callable[[TensorForm], TensorForm]) -> Form:
    if isinstance(form, SequenceForm):
        return replace(form, items=tuple(_with_tensors(item, change) for item in form.items))
    return change(form) if isinstance(form, TensorForm) else form


def form_outside(form: Form, inner_symbols: set[Symbol]) -> Form:
    """The form once `inner_symbols` are out of scope."""
    return _with_tensors(
        form, lambda t: replace(t, valid=tuple(None if e and e.symbols & inner_symbols else e for e in t.valid))
    )


def without_originals(form: Form, but: Collection[Value | Buffer] = ()) -> Form:
    return _with_tensors(form, lambda t: replace(t, originals=t.originals.intersection(but)))


def _as_stored(form: Form) -> Form:
    """Without all that is known of where its contents come from."""
    if isinstance(form, SequenceForm):
        return replace(form, items=tuple(map(_as_stored, form.items)))
    if isinstance(form, TensorForm):
        return TensorForm(form.dtype, form.shape, form.valid)
    return ScalarForm(form.dtype) if isinstance(form, ScalarForm) else form


def as_wide_as(form: Form, model: Form) -> Form:
    """`model` is from an earlier staging of the same code, whose symbols and tensors are gone."""
    match form, model:
        case ScalarForm(), ScalarForm():
            return _widest(form, model)
        case TensorForm(), TensorForm() if len(form.valid) == len(model.valid):
            valid = tuple(wide and extent for extent, wide in zip(form.valid, model.valid, strict=True))
            parameters = {each for each in model.originals if isinstance(each, Buffer) and each.role == "parameter"}
            return replace(form, valid=valid, originals=form.originals | parameters, slices=form.slices | model.slices)
        case SequenceForm(), SequenceForm() if len(form.items) == len(model.items):
            return replace(form, items=tuple(map(as_wide_as, form.items, model.items)))
    return form


def _describe(form: Form) -> str:
    match form:
        case ScalarForm():
            return "a number"
        case TensorForm():
            return f"a tensor of {form.dtype} {list(form.shape)}"
        case SequenceForm():
            return f"a {form.kind.__name__} of {len(form.items)}"
    return describe(form.value)


class Variable:
    def __init__(self, name: str, form: Form) -> None:
        self.name, self.form = name, form
        self._items = [Variable(name, item) for item in form.items] if isinstance(form, SequenceForm) else []
        self._extents: dict[int, Buffer] = {}
        if isinstance(form, ScalarForm):
            self._buffer = allocate(name, form.dtype, (), "variable")
        elif isinstance(form, TensorForm):
            self._buffer = allocate(name, form.dtype.compute, form.shape, "variable")
            varying = [axis for axis, extent in enumerate(form.valid) if extent is None]
            self._extents = {axis: allocate(f"{name}_valid{axis}", INT64, (), "variable") for axis in varying}

    def holding(self, form: Form) -> Variable | None:
        """The same memory, if it suits the form."""
        if self.varies_in_extent or _as_stored(form) != _as_stored(self.form):
            return None
        twin = copy(self)
        twin.form = form
        if isinstance(form, SequenceForm):
            twin._items = [item.holding(part) or item for item, part in zip(self._items, form.items, strict=True)]
        return twin

    @property
    def varies_in_extent(self) -> bool:
        return bool(self._extents) or any(item.varies_in_extent for item in self._items)

    def load(self) -> Any:
        match self.form:
            case ScalarForm():
                value = public(read_whole(self._buffer))
                current().provenance.fp64_scalars.update([value] if self.form.is_double else [])
                give_name(value, self.name)
                return value
            case TensorForm(dtype, shape, valid, originals, slices):
                extents = (self._extent(axis, shape[axis]) if e is None else e for axis, e in enumerate(valid))
                value = read_whole(self._buffer, dtype, tuple(extents))
                current().rebound.add(value)
                current().provenance.aliases[value] = originals
                current().provenance.mark_slices(value, sorted(slices))
                return value
            case SequenceForm(kind):
                return kind(item.load() for item in self._items)
        return self.form.value

    def _extent(self, axis: int, size: Index) -> Index:
        symbol = Symbol(f"{self.name}_extent{axis}", 0, size)
        current().emit(Let(symbol, read_whole(self._extents[axis]), current().span))
        return index(symbol)

    def store(self, thing: Any) -> None:
        if isinstance(self.form, ScalarForm):
            write(Window.at(self._buffer), converted(as_scalar(thing, self.name), self.form.dtype))
        elif isinstance(self.form, TensorForm):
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
                f"the valid extent of `{literal(self.name)}` on axis {axis} changes from {{}} to {{}} after the first "
                "iteration, which would drop data; accumulate with +=, or fillpad() the ragged tile"
            )
            check(kept, problem, old, new)


def give_name(thing: Any, name: str) -> None:
    """The first name that the author binds to something is its name in the IR and in the C."""
    named = thing.atom if isinstance(thing, Index) else thing
    if isinstance(named, Value | Buffer | Symbol) and not named.name:
        named.name = name
