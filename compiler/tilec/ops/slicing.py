"""Subscripts: `t[a:b, i]` as a view, and as the target of a write."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from tilec.diagnostics import CompileError
from tilec.ir.builder import current
from tilec.ir.index import ONE, ZERO, Index, at_most, ceildiv, index, maximum, minimum
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Loss, Value
from tilec.ops.checks import NEGATIVE_OFFSET, check_at_most, check_position
from tilec.ops.clipping import beside_the_slice, past_the_end
from tilec.ops.elementwise import scalar_like
from tilec.ops.indexing import subscripted
from tilec.ops.operands import (
    Cell,
    as_index,
    as_integer,
    as_storage,
    as_tensor,
    as_writable,
    assignable,
    describe,
    is_tensor,
    public,
    valid_of,
)
from tilec.ops.primitives import ARRANGE, arrange, point, read, take
from tilec.ops.tiles import write
from tilec.ops.windows import flipped
from tilec.ops.wrapping import as_address, exact, is_tame, rounded_up


@dataclass
class _Selection:
    """`offsets` has an entry per axis of the tensor; the other lists have one per sliced axis."""

    offsets: list[Index] = field(default_factory=list)
    axes: list[int] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    shape: list[Index] = field(default_factory=list)
    valid: list[Index] = field(default_factory=list)
    lengths: list[Index] = field(default_factory=list)  # as written, not clipped to the tensor
    open_ended: list[bool] = field(default_factory=list)
    new_axes: list[int] = field(default_factory=list)
    backwards: list[int] = field(default_factory=list)  # the sliced axes that are then flipped
    tensors: dict[int, Any] = field(default_factory=dict)  # subscripts, by the axis of the result that they pick from

    def add_position(self, item: Any, extent: Index) -> None:
        position = as_integer(item, "a subscript")
        if _counts_from_end(position):
            check_at_most(-position, extent, "index {} is out of range for {} valid elements", position, extent)
            position += extent
        else:
            check_position(exact(position), extent)
        self.offsets.append(as_address(position))

    def add_slice(self, item: slice, size: Index, extent: Index) -> None:
        step = 1 if item.step is None else item.step
        if type(step) is not int or not 0 < abs(step) < 1 << 31:
            raise CompileError(f"a step must be a constant other than 0, not {describe(step)}")
        if step < 0:
            self._add_backwards(item, -step, size, extent)
            return
        start = ZERO if item.start is None else as_integer(item.start, "the start of a slice")
        stop = size if item.stop is None else as_integer(item.stop, "the stop of a slice")
        if _counts_from_end(start):
            start, stop = extent + start, extent if item.stop is None else stop
            offset = maximum(0, start)
        else:
            check_at_most(0, exact(start), NEGATIVE_OFFSET, start)
            offset = start
        if _counts_from_end(stop):
            stop += extent
        elif not ((at_most(start, stop) or stop - start in current().sizes) and is_tame(stop - start)):
            problem = "the stop {} is negative; only constants count from the end"
            check_at_most(0, maximum(exact(stop), -extent), problem, stop)
        length = rounded_up(maximum(0, _distance(start, stop)), index(step))
        shape = length if (stop - start).at_launch else size
        self.axes.append(len(self.offsets))
        self.offsets.append(as_address(offset))
        self.lengths.append(length)
        self.steps.append(step)
        self.shape.append(shape)
        self.valid.append(ceildiv(maximum(0, minimum(_distance(offset, stop), extent - exact(offset))), step))
        self.open_ended.append(item.start is not None and item.stop is None)

    def _add_backwards(self, item: slice, step: int, size: Index, extent: Index) -> None:
        """As the slice that takes the same elements forwards."""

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
        self.lengths.append(count)
        self.steps.append(step)
        is_whole = item.start is None and item.stop is None  # It keeps the padding, as t[:] does.
        self.shape.append(count if count.at_launch and not is_whole else ceildiv(size, step))
        self.valid.append(count)
        self.open_ended.append(False)


def _distance(start: Index, stop: Index) -> Index:
    """Neither is negative, so the difference of their exact values fits. That of their formulas may cancel more."""
    length = stop - start
    return exact(length) if length.at_launch or is_tame(length) else exact(stop) - exact(start)


def _counts_from_end(position: Index) -> bool:
    if position.constant is not None and position.constant < -(1 << 62):  # distances from it would wrap around
        raise CompileError(f"index {position} is out of range for any tensor")
    return position.constant is not None and position.constant < 0


def _select(tensor: Value | Buffer, key: Any) -> _Selection:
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
        elif is_tensor(item) and item.rank:
            selection.tensors[len(selection.axes) + len(selection.new_axes)] = item
            selection.add_slice(slice(None), tensor.shape[axis], valid_of(tensor)[axis])
        elif isinstance(item, slice):
            selection.add_slice(item, tensor.shape[axis], valid_of(tensor)[axis])
        else:
            selection.add_position(item, valid_of(tensor)[axis])
    return selection


def get_item(thing: Any, key: Any) -> Any:
    tensor = as_storage(thing, "what is subscripted")
    s = _select(tensor, key)
    value = take(tensor, tuple(s.offsets), tuple(s.axes), tuple(s.steps), tuple(s.shape), tuple(s.valid))
    value = reduce(flipped, s.backwards, value if tensor.rank else point(value))
    kept = [axis for axis in range(value.rank + len(s.new_axes)) if axis not in s.new_axes]
    shape = tuple(s.shape[kept.index(axis)] if axis in kept else ONE for axis in range(len(kept) + len(s.new_axes)))
    value = arrange(value, kept, shape)
    return subscripted(value, s.tensors) if s.tensors else public(value)


def _fitted(value: Value, selection: _Selection, *, updating: bool) -> Value:
    """The value with one axis per sliced axis, repeated where it broadcasts."""
    lead = len(selection.axes) - value.rank
    if any(size != ONE for size in value.shape[: max(0, -lead)]):
        raise CompileError(f"cannot write {describe(value)} into a slice of rank {len(selection.axes)}")
    if not selection.axes:
        for extent in value.valid:
            check_position(ZERO, extent)
    axes: list[int | None] = []
    shape = list(selection.shape)
    for axis, size in enumerate(value.shape, lead):
        repeats = axis < 0 or (size == ONE and shape[axis] != ONE and (updating or not selection.open_ended[axis]))
        axes.append(None if repeats else axis)
        if not repeats:
            shape[axis] = size
    return arrange(value, axes, tuple(shape))


def set_item(target: Any, key: Any, source: Any, operation: Callable[[Any, Any], Any] | None = None) -> None:
    """`target[key] = source`, or with `operation`, `target[key] += source` and its kin."""
    if isinstance(target, Cell):
        _select(target.read(), key)
        target, key = target.buffer, 0
    buffer = as_writable(target, "the tensor")
    selection = _select(buffer, key)
    if selection.new_axes:
        raise CompileError("None cannot be a subscript of a write")
    if selection.tensors:
        raise CompileError("a tensor cannot be a subscript of a write", "use scatter_() or index_add_(), or where()")
    window = Window(buffer, tuple(selection.offsets), tuple(selection.axes), tuple(selection.steps))
    if operation is not None and not window.axes:
        # One element is updated as a tile of one, so that it keeps the tensor's arithmetic.
        window = Window(buffer, window.offsets, (buffer.rank - 1,), (1,))
        selection = _Selection(axes=[0], shape=[ONE], valid=[ONE], lengths=[ONE], open_ended=[False])
    if is_tensor(source):
        given = as_tensor(source, "the value") if operation else assignable(source, buffer.dtype, "a write")
        value = _fitted(given, selection, updating=operation is not None)
        value = reduce(partial(_against_the_slice, selection), selection.backwards, value)
    else:
        value = _fitted(scalar_like(source, buffer.dtype), selection, updating=True)
    extents = tuple(map(minimum, value.valid, selection.valid))
    losses = list(_losses(window, value, selection, source))
    if operation is not None:
        value = operation(read(window, value.shape, extents), value if is_tensor(source) else source)
        value = assignable(value, buffer.dtype, "an update in place")
    write(window, value, extents, losses)


def _against_the_slice(selection: _Selection, value: Value, axis: int) -> Value:
    """Nothing is clipped here, as it would be unclear at which end."""
    extent, room = value.valid[axis], selection.valid[axis]
    if value.op is ARRANGE and axis not in value.attributes["axes"]:
        return value
    for low, high in ((extent, room), (room, extent)):
        check_at_most(low, high, "cannot write {} elements into a backward slice of {}", extent, room)
    return flipped(value, axis)


def _losses(window: Window, value: Value, selection: _Selection, source: Any) -> Iterator[Loss]:
    """A number has no size of its own, and so fills whatever room there is."""
    if is_tensor(source) and source.rank:
        yield from past_the_end(window, value)
        for axis, (length, room) in enumerate(zip(selection.lengths, selection.valid, strict=True)):
            is_repeated = value is not source and value.valid[axis] == selection.shape[axis]
            if not selection.open_ended[axis] and not is_repeated:
                yield from beside_the_slice(value, axis, length, room)
