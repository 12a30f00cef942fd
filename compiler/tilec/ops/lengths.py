"""The lengths of slices. Where a tile is cut to fit what it meets, a slice must match it, as in PyTorch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from tilec.diagnostics import CompileError
from tilec.ir.attributes import ArrangeAttrs
from tilec.ir.builder import current
from tilec.ir.index import ONE, Index, Shape, minimum
from tilec.ir.memory import Buffer
from tilec.ir.provenance import Slice
from tilec.ir.tile import Value
from tilec.ops.checks import check_at_most, check_equal, escape_braces
from tilec.ops.primitives import CAST, REARRANGE, broadcast, crop

_MAKE_A_TILE = "only tiles, from view() or t[i : i + 16], are cut to the shorter"


def is_slice(tensor: Value | Buffer, axis: int) -> bool:
    """Whether the axis is that of a slice, and may be shorter than its shape says."""
    return current().provenance.slice_of(tensor, axis) is not None


def is_tile(value: Value, axis: int) -> bool:
    """Whether the axis may have padding."""
    return value.valid[axis] != value.shape[axis] and not is_slice(value, axis)


def is_repeated(value: Value, axis: int) -> bool:
    """Whether the axis is a broadcast, which suits any length."""
    while value.op is CAST:
        value = value.operands[0]
    if value.op is not REARRANGE:
        return False
    axes, axis = value.attrs(ArrangeAttrs).axes, axis % value.rank
    return axis not in axes or is_repeated(value.operands[0], axes.index(axis))


def spread(value: Value, shape: Shape) -> Value:
    """`broadcast`, in which a slice such as `t[:1]` must have its element, and so gives an axis with no padding."""
    lead = len(shape) - value.rank
    repeated = [k for k in range(value.rank) if value.shape[k] == ONE != shape[lead + k] and is_slice(value, k)]
    for axis in repeated:
        check_at_most(minimum(1, shape[lead + axis]), value.valid[axis], "cannot broadcast a slice that is empty")
    return broadcast(value, shape, repeated)


def broadcast_exactly(value: Value, shape: Shape, name: str) -> Value:
    reason = f"`{name}` cannot broadcast {list(value.shape)} to {list(shape)}"
    if value.rank > len(shape):
        raise CompileError(reason)
    for size, wanted in zip(reversed(value.shape), reversed(shape), strict=False):
        if size != ONE:
            current().require(size, "==", wanted, reason)
    return spread(value, shape)


def check_paired(name: str, axes: Iterable[tuple[Value, int]]) -> None:
    """Axes that the op `name` pairs must be equally long if one is a slice's. A tile still cuts them all."""
    paired = [(value, axis) for value, axis in axes if not (is_tile(value, axis) or is_repeated(value, axis))]
    if any(is_slice(value, axis) for value, axis in paired):
        for a, b in pairwise(dict.fromkeys(value.valid[axis] for value, axis in paired)):
            check_equal(
                a, b, f"`{escape_braces(name)}` pairs an axis of {{}} elements with one of {{}}", hint=_MAKE_A_TILE
            )


def check_all_paired(name: str, values: Sequence[Value], axes: Iterable[int]) -> None:
    """`check_paired`, for the same axes of tensors of one rank."""
    for axis in axes if any(map(current().provenance.slices.get, values)) else ():
        check_paired(name, [(value, axis) for value in values])


def check_fits(name: str, needed: Index, tensor: Value, axis: int) -> None:
    """A slice must have as many elements as the op `name` takes from it."""
    if is_slice(tensor, axis):
        problem = f"`{name}` needs {{}} elements on axis {axis}, but the slice has {{}}"
        check_at_most(needed, tensor.valid[axis], problem, needed, tensor.valid[axis])


def length_of(tensor: Value | Buffer, axis: int) -> Index:
    """The size that the author sees in `.shape`. A constant one stays a constant, and is checked."""
    kind, size = current().provenance.slice_of(tensor, axis), tensor.shape[axis]
    if not kind or isinstance(tensor, Buffer):
        return size
    length = tensor.valid[axis]
    if kind is Slice.CLIPPED and size.constant is not None:
        problem = f"`.shape` would be {size}, but this slice passes the end of its tensor and has {{}} elements"
        check_at_most(size, length, problem, length, hint="ask for valid_shape")
        return size
    if not length.at_launch:
        current().provenance.bounds[length] = size
    return length


def bounded(sizes: Shape) -> Shape:
    """The sizes, with each variable length replaced by its bound, so that they can size memory."""
    return tuple(current().provenance.bounds.get(size, size) for size in sizes)


def with_lengths(value: Value, lengths: Shape) -> Value:
    """A value whose shape is `bounded(lengths)`, cut to those."""
    variable = [axis for axis, length in enumerate(lengths) if length in current().provenance.bounds]
    kinds = current().provenance.slices.get(value, {}) | dict.fromkeys(variable, Slice.VARIABLE)
    for axis in variable:
        problem = f"axis {axis} has {{}} valid elements, not {{}}"
        check_at_most(lengths[axis], value.valid[axis], problem, value.valid[axis], lengths[axis])
    value = crop(value, value.shape, tuple(lengths[k] if k in variable else e for k, e in enumerate(value.valid)))
    current().provenance.mark_slices(value, kinds.items())
    return value


def check_lengths(name: str, result: Value, lengths: Shape) -> Value:
    """Checks that a result made from a slice has the `lengths` that its op was told, but for -1."""
    for axis, length in enumerate(lengths):
        if length != -1 and is_slice(result, axis):
            problem = f"`{name}` of this slice gives {{}} elements on axis {axis}, not {{}}"
            check_equal(result.valid[axis], length, problem, hint="write -1 for the size that follows its length")
    return result
