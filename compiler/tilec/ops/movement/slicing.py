"""Subscripts: `t[a:b, i]` as a view, and as the target of a write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from tilec.diagnostics import CompileError
from tilec.ir.builder import current
from tilec.ir.index import ONE, ZERO, Index, at_most, ceildiv, index, maximum, minimum
from tilec.ir.memory import Buffer, Window
from tilec.ir.provenance import Slice
from tilec.ir.tile import Value
from tilec.ops.checks import NEGATIVE_OFFSET, NEGATIVE_STOP, check_at_most, check_position
from tilec.ops.elementwise import scalar_like
from tilec.ops.lengths import is_repeated, is_tile
from tilec.ops.movement.indexing import subscripted
from tilec.ops.movement.windows import flipped
from tilec.ops.operands import (
    ZeroDimBuffer,
    as_index,
    as_integer,
    as_language_value,
    as_tensor,
    as_value_or_buffer,
    as_writable,
    assignable,
    describe,
    is_tensor,
    valid_of,
)
from tilec.ops.overflow import as_address, cannot_overflow, overflow_safe, rounded_up
from tilec.ops.primitives import arrange, as_zero_dim, crop, read, take
from tilec.ops.tiles import write
from tilec.ops.writes import (
    broadcasts_in_this_call,
    check_fills,
    check_lands,
    check_precision,
    check_tile_lands,
    check_within,
)


@dataclass
class _Selection:
    """A parsed subscript. `offsets` has an entry per axis of the tensor; the other lists have one per sliced axis."""

    offsets: list[Index] = field(default_factory=list)
    axes: list[int] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    shape: list[Index] = field(default_factory=list)
    valid: list[Index] = field(default_factory=list)
    kinds: list[Slice | None] = field(default_factory=list)  # None for a tile
    overshoots: list[Index] = field(default_factory=list)  # positive if the slice lies wholly past the end
    open_starts: list[Index | None] = field(default_factory=list)  # the start, if it has one and no stop
    new_axes: list[int] = field(default_factory=list)
    backwards: list[int] = field(default_factory=list)  # the sliced axes that are then flipped
    tensors: dict[int, Any] = field(default_factory=dict)  # subscripts, by the axis of the result that they pick from

    def add_position(self, item: Any, extent: Index) -> None:
        position = as_integer(item, "a subscript")
        if _counts_from_end(position):
            check_at_most(-position, extent, "index {} is out of range for {} valid elements", position, extent)
            position += extent
        else:
            check_position(overflow_safe(position), extent)
        self.offsets.append(as_address(position))

    def add_slice(self, item: slice, size: Index, extent: Index, kind: Slice | None, *, may_tile: bool) -> None:
        """Adds a slice of an axis of that `kind`. Unless it `may_tile`, the slice makes no tile of its own."""
        step = 1 if item.step is None else item.step
        if type(step) is not int or not 0 < abs(step) < 1 << 31:
            raise CompileError(f"a step must be a constant other than 0, not {describe(step)}")
        if step < 0:
            self._add_backwards(item, -step, size, extent, kind)
            return
        start = ZERO if item.start is None else as_integer(item.start, "the start of a slice")
        stop = size if item.stop is None else as_integer(item.stop, "the stop of a slice")
        is_from_start = item.start is not None and not _counts_from_end(start)
        has_both_ends = is_from_start and item.stop is not None and not _counts_from_end(stop)
        makes_a_tile = may_tile and has_both_ends and _has_tile_form(start, stop)
        is_a_tile = makes_a_tile or _stays_a_tile(item, size, extent, kind)
        if _counts_from_end(start):
            start, stop = extent + start, extent if item.stop is None else stop
            offset = maximum(0, start)
        else:
            check_at_most(0, overflow_safe(start), NEGATIVE_OFFSET, start)
            offset = start
        if _counts_from_end(stop):
            stop += extent
        elif not ((at_most(start, stop) or stop - start in current().sizes) and cannot_overflow(stop - start)):
            check_at_most(0, maximum(overflow_safe(stop), -extent), NEGATIVE_STOP, stop)
        length = rounded_up(maximum(0, _distance(start, stop)), index(step))
        is_variable = not (stop - start).at_launch or (item.stop is None and kind is Slice.VARIABLE)
        shape = size if is_variable else length
        self.axes.append(len(self.offsets))
        self.offsets.append(as_address(offset))
        self.steps.append(step)
        self.shape.append(shape)
        self.valid.append(ceildiv(maximum(0, minimum(_distance(offset, stop), extent - overflow_safe(offset))), step))
        self.kinds.append(None if is_a_tile else Slice.VARIABLE if is_variable else Slice.CLIPPED)
        # An empty slice may start at the very end, as `y[i + 1:]` does in a loop's last iteration.
        is_open, past = is_from_start and item.stop is None, overflow_safe(offset) - size
        self.overshoots.append(minimum(past + 1, length) if has_both_ends else past if is_open else ZERO)
        self.open_starts.append(overflow_safe(start) if is_open else None)

    def _add_backwards(self, item: slice, step: int, size: Index, extent: Index, kind: Slice | None) -> None:
        """Adds a slice with a negative step, as the one that takes the same elements forwards, to be flipped."""

        def bound(given: Any, default: Index) -> Index:
            position = default if given is None else as_index(given, "a bound of a slice")
            if given is not None and not _counts_from_end(position):
                check_at_most(0, position, "the bound {} is negative; only constants count from the end", position)
            elif given is not None:
                position += extent
            return maximum(-1, minimum(position, extent - 1))

        first, stop = bound(item.start, extent - 1), bound(item.stop, index(-1))
        count = ceildiv(maximum(0, first - stop), step)
        self.backwards.append(len(self.axes))
        self.axes.append(len(self.offsets))
        self.offsets.append(maximum(0, first - (count - 1) * step))
        self.steps.append(step)
        is_whole = item.start is None and item.stop is None  # It keeps the padding, as t[:] does.
        self.shape.append(count if count.at_launch and not is_whole else ceildiv(size, step))
        self.valid.append(count)
        self.kinds.append(None if _stays_a_tile(item, size, extent, kind) else (is_whole and kind) or Slice.VARIABLE)
        self.overshoots.append(ZERO)
        self.open_starts.append(None)


def _has_tile_form(start: Index, stop: Index) -> bool:
    """Whether a slice is like `t[i : i + 16]`: its length is a constant, or is fixed and it moves with a loop."""
    length = stop - start
    return length.constant is not None or (length.at_launch and not start.symbols.isdisjoint(current().tile_indices))


def _stays_a_tile(item: slice, size: Index, extent: Index, kind: Slice | None) -> bool:
    """Whether the slice takes a fixed part of a tile, and so is a tile too."""
    bounds = (as_integer(bound, "a bound of a slice") for bound in (item.start, item.stop) if bound is not None)
    return extent != size and kind is None and all(bound.at_launch for bound in bounds)


def _distance(start: Index, stop: Index) -> Index:
    """stop - start, of two that are not negative, so that it cannot overflow. Their formulas may cancel."""
    length = stop - start
    return (
        overflow_safe(length)
        if length.at_launch or cannot_overflow(length)
        else overflow_safe(stop) - overflow_safe(start)
    )


def _counts_from_end(position: Index) -> bool:
    if position.constant is not None and position.constant < -(1 << 62):  # distances from it would wrap around
        raise CompileError(f"index {position} is out of range for any tensor")
    return position.constant is not None and position.constant < 0


def _select(tensor: Value | Buffer, key: Any, literals: Sequence[slice] = ()) -> _Selection:
    items = list(key) if isinstance(key, tuple) else [key]
    given = sum(item is not None and item is not ... for item in items)
    ellipses = [k for k, item in enumerate(items) if item is ...]
    if given > tensor.rank or len(ellipses) > 1:
        raise CompileError(f"too many subscripts for {describe(tensor)}")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (tensor.rank - given)
    selection = _Selection()
    for item in items:
        axis = len(selection.offsets)
        if item is None:
            selection.new_axes.append(len(selection.axes) + len(selection.new_axes))
        elif isinstance(item, slice) or (is_tensor(item) and item.rank):
            if not isinstance(item, slice):
                selection.tensors[len(selection.axes) + len(selection.new_axes)], item = item, slice(None)
            kind = current().provenance.slice_of(tensor, axis)
            may_tile = all(item is not each for each in literals)
            selection.add_slice(item, tensor.shape[axis], valid_of(tensor)[axis], kind, may_tile=may_tile)
        else:
            selection.add_position(item, valid_of(tensor)[axis])
    return selection


def get_item(thing: Any, key: Any, literals: Sequence[slice] = ()) -> Any:
    """`thing[key]`. `literals` are the slices whose start is written as a number: `t[2:6]` is no tile of a grid."""
    tensor = as_value_or_buffer(thing, "what is subscripted")
    s = _select(tensor, key, literals)
    value = take(tensor, tuple(s.offsets), tuple(s.axes), tuple(s.steps), tuple(s.shape), tuple(s.valid))
    current().provenance.mark_slices(value, enumerate(s.kinds))
    value = reduce(flipped, s.backwards, value if tensor.rank else as_zero_dim(value))
    kept = [axis for axis in range(value.rank + len(s.new_axes)) if axis not in s.new_axes]
    shape = tuple(s.shape[kept.index(axis)] if axis in kept else ONE for axis in range(len(kept) + len(s.new_axes)))
    value = arrange(value, kept, shape)
    return subscripted(value, s.tensors) if s.tensors else as_language_value(value)


def _clips(selection: _Selection, axis: int, value: Value, own_axis: int) -> bool:
    """Whether this is `y[i:] = tile` at a loop's index. A `range` also reads as PyTorch, so there it takes padding."""
    start, indices = selection.open_starts[axis], current().tile_indices
    loops = [indices[symbol] for symbol in (start.symbols if start else ()) if symbol in indices]
    return any(loops) or (bool(loops) and is_tile(value, own_axis) and value.shape[own_axis] != ONE)


def _fitted(value: Value, selection: _Selection, buffer: Buffer, *, updating: bool) -> Value:
    """The value with one axis per sliced axis, repeated where it broadcasts. Checks that it fits."""
    lead = len(selection.axes) - value.rank
    if any(size != ONE for size in value.shape[: max(0, -lead)]):
        raise CompileError(f"cannot write {describe(value)} into a slice of rank {len(selection.axes)}")
    if not selection.axes:
        for extent in value.valid:
            check_position(ZERO, extent)
    clipped = [k >= lead and _clips(selection, k, value, k - lead) for k in range(len(selection.axes))]
    axes: list[int | None] = [None] * -lead
    shape = list(selection.shape)
    for axis in range(max(0, lead), len(shape)):
        own, available = axis - lead, selection.valid[axis]
        if not (clipped[axis] or is_tile(value, own)) and broadcasts_in_this_call(value.valid[own], available):
            check_fills(value.valid[own], ONE, selection.axes[axis])
            value = crop(value, *((*box[:own], ONE, *box[own + 1 :]) for box in (value.shape, value.valid)))
        repeats = value.shape[own] == ONE and shape[axis] != ONE and (updating or not clipped[axis])
        axes.append(None if repeats else axis)
        shape[axis] = shape[axis] if repeats else value.shape[own]
    fitted = arrange(value, axes, tuple(shape))
    for axis, (along, extent, available) in enumerate(zip(selection.axes, fitted.valid, selection.valid, strict=True)):
        start, size = overflow_safe(selection.offsets[along]), buffer.shape[along]
        if clipped[axis] and axis in axes:
            check_tile_lands(value, along, start, size, extent)
        elif axis not in axes:
            check_lands(value, along, start, size, selection.overshoots[axis])
            check_at_most(available, extent, "the value that is written has no valid element")
        elif updating and is_tile(fitted, axis):  # What a tile lacks is kept, as in `acc += tile`.
            check_within(extent, available, along)
            check_within(available, shape[axis], along)
        else:
            check_fills(extent, available, along)
    return fitted


def set_item(target: Any, key: Any, source: Any, operation: Callable[[Any, Any], Any] | None = None) -> None:
    """`target[key] = source`, or with `operation`, `target[key] += source` and its kin."""
    if isinstance(target, ZeroDimBuffer):
        _select(target.read(), key)
        target, key = target.buffer, 0
    buffer = as_writable(target, "the tensor")
    check_precision(buffer, source)
    selection = _select(buffer, key)
    if selection.new_axes:
        raise CompileError("None cannot be a subscript of a write")
    if selection.tensors:
        raise CompileError("a tensor cannot be a subscript of a write", "use scatter_() or index_add_(), or where()")
    window = Window(buffer, tuple(selection.offsets), tuple(selection.axes), tuple(selection.steps))
    if is_tensor(source):
        given = as_tensor(source, "the value") if operation else assignable(source, buffer.dtype, "a write")
        value = _fitted(given, selection, buffer, updating=operation is not None)
        value = reduce(partial(_against_the_slice, selection), selection.backwards, value)
    else:
        value = arrange(scalar_like(source, buffer.dtype), [], tuple(selection.shape))
    if operation is not None and not window.axes:
        # One element is updated as a tile of one, so that it keeps the tensor's arithmetic.
        window = Window(buffer, window.offsets, (buffer.rank - 1,), (1,))
        selection.valid, value = [ONE], arrange(value, [], (ONE,))
    extents = tuple(map(minimum, value.valid, selection.valid))
    if operation is not None:
        value = operation(read(window, value.shape, extents), value if is_tensor(source) else source)
        value = assignable(value, buffer.dtype, "an update in place")
    write(window, value, extents)


def _against_the_slice(selection: _Selection, value: Value, axis: int) -> Value:
    if is_repeated(value, axis):
        return value
    check_fills(value.valid[axis], selection.valid[axis], selection.axes[axis])  # At which end would a tile lie?
    return flipped(value, axis)
