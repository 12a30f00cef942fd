"""Windows, borders and parts of a tensor. They only say where each element is, so nothing is copied for them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec import limits
from tilec.diagnostics import CompileError
from tilec.ir.attributes import PadAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import DType
from tilec.ir.index import ZERO, Index, Shape, at_most, ceildiv, index, maximum, minimum, spliced
from tilec.ir.tile import Op, Value
from tilec.ops.checks import check_at_most, escape_braces
from tilec.ops.elementwise import cast
from tilec.ops.lengths import check_fits
from tilec.ops.movement.layout import flatten, reshaped
from tilec.ops.operands import as_axis, as_index, as_integers, as_scalar, as_shape, as_tensor, describe
from tilec.ops.overflow import overflow_safe
from tilec.ops.primitives import Array, Extents, converted, counting_along, take
from tilec.ops.sections import Section, taking_loose_sizes

WINDOWS = Section("Windows and parts")
_MODES = ("constant", "reflect", "replicate", "circular")
_MOST_PARTS = 1024


def _mapped_inside(at: Any, extent: Any, mode: str, least: Any, most: Any) -> Any:
    """The position inside the tensor that one in its border repeats. It takes indices and arrays alike."""
    under, over = most(0, -at), most(0, at - extent + 1)
    if mode == "circular":
        return at + extent * (least(1, under) - least(1, over))
    return at + (under - over) * (2 if mode == "reflect" else 1)


def _extended(valid: Extents, _: DType, array: Array, axis: int, before: int, mode: str) -> Any:
    positions = _mapped_inside(np.arange(valid[axis]) - before, array.shape[axis], mode, np.minimum, np.maximum)
    return array.take(positions, axis)


def _extended_source(value: Value, element: Shape) -> Shape:
    pad = value.attrs(PadAttrs)
    extent = value.operands[0].valid[pad.axis]
    inside = _mapped_inside(element[pad.axis] - pad.before, extent, pad.mode, minimum, maximum)
    return spliced(element, pad.axis, inside)


def _padded(valid: Extents, _: DType, array: Array, filler: Array, axis: int, before: int, mode: str) -> Array:
    if not array.shape[axis]:
        return np.broadcast_to(filler, valid)
    positions = counting_along(axis, valid) - before
    inside = (positions >= 0) & (positions < array.shape[axis])
    return np.where(inside, array.take(positions.ravel(), axis, mode="clip"), filler)


PAD_BY_MODE = Op("extend", "layout", _extended, index_map=_extended_source)
PAD = Op("pad", "layout", _padded)


def _as_step(thing: Any, what: str) -> int:
    if type(thing) is not int or not 0 < thing < 1 << 31:
        raise CompileError(f"{what} must be a positive constant, not {describe(thing)}")
    return thing


def _as_axes(dims: Any, rank: int) -> list[int]:
    return [as_axis(dim, rank, "dims") for dim in (dims if isinstance(dims, list | tuple) else [dims])]


def slice_axis(value: Value, axis: int, start: Index, size: Index, step: int = 1, extent: Index | None = None) -> Value:
    extent = maximum(0, minimum(size, value.valid[axis] - start)) if extent is None else extent
    axes, steps = tuple(range(value.rank)), tuple(step if k == axis else 1 for k in range(value.rank))
    offsets = spliced((ZERO,) * value.rank, axis, start)
    return take(value, offsets, axes, steps, spliced(value.shape, axis, size), spliced(value.valid, axis, extent))


@WINDOWS.entry
def unfold(t: Any, dim: int, size: Any, step: int = 1, dilation: int = 1) -> Any:
    """The windows of `size` along `dim`, `step` apart. `dim` then counts them, and a last axis runs through each."""
    value = as_tensor(t, "what is unfolded")
    axis, (width,) = as_axis(dim, value.rank), as_shape([size], "the size of a window")
    if value.rank == limits.RANK:
        raise CompileError(f"a tensor of rank {value.rank + 1} is past the limit of {limits.RANK}")
    steps = (*(_as_step(step, "step") if k == axis else 1 for k in range(value.rank)), _as_step(dilation, "dilation"))
    span, length, extent = (width - 1) * dilation + 1, value.shape[axis], value.valid[axis]
    current().require(length, ">=", span, f"a window of {span} does not fit axis {axis} of {list(value.shape)}")
    check_fits("unfold", span, value, axis)
    count = (length - span) // step + 1
    whole = count if extent == length else maximum(0, (extent - span) // step + 1)
    shape, valid = (*spliced(value.shape, axis, count), width), (*spliced(value.valid, axis, whole), width)
    return take(value, (ZERO,) * value.rank, (*range(value.rank), axis), steps, shape, valid)


@WINDOWS.entry
def pad(t: Any, pads: Any, mode: str = "constant", value: Any = None) -> Any:
    """Adds `pads` before and after each axis, from the last axis backwards. A negative pad crops.

    The mode is "constant", which fills in `value` or 0, "reflect", "replicate" or "circular".
    """
    result, widths = as_tensor(t, "what is padded"), tuple(map(overflow_safe, as_integers(pads, "pads")))
    if not isinstance(mode, str) or mode not in _MODES:
        raise CompileError(f"the mode is {describe(mode)}, but must be one of {', '.join(map(repr, _MODES))}")
    if len(widths) % 2 or len(widths) > 2 * result.rank:
        hint = "give a pair for each axis that is padded, starting with the last"
        raise CompileError(f"{len(widths)} pads do not suit {describe(result)}", hint)
    if mode != "constant" and not (value is None or (type(value) in (int, float) and value == 0)):
        raise CompileError(f'the mode "{mode}" takes no value')
    filler = converted(as_scalar(cast(0 if value is None else value, result.dtype), "the value"), result.dtype)
    given = result.shape
    for axis, before, after in zip(reversed(range(result.rank)), widths[::2], widths[1::2], strict=False):
        if (before, after) != (ZERO, ZERO):
            result = pad_axis(result, axis, before, after, mode, filler, given)
    return result


def pad_axis(
    value: Value, axis: int, before: Index, after: Index, mode: str, filler: Value, given: Shape | None = None
) -> Value:
    """Pads one axis. An error shows the shape that the author has `given`, from before other axes were padded."""
    length, extent = value.shape[axis], value.valid[axis]
    problem = f"cannot pad axis {axis} of {list(given or value.shape)} by {before} and {after}"
    uncropped = length + minimum(0, before) + minimum(0, after)
    current().require(uncropped, ">=", ZERO, f"{problem}: that crops more than all")
    (size,) = as_shape([length + before + after], "the padded shape")
    grown = size if extent == length else maximum(0, extent + before + after)
    shape, valid = spliced(value.shape, axis, size), spliced(value.valid, axis, grown)
    if mode == "constant":
        return current().value(PAD, (value, filler), value.dtype, shape, valid, PadAttrs(axis, before))
    if mode == "circular" and (crops := (maximum(0, -before), maximum(0, -after))) != (ZERO, ZERO):
        kept = length - crops[0] - crops[1]
        whole = kept if extent == length else maximum(0, extent - crops[0] - crops[1])
        value, before, after = slice_axis(value, axis, crops[0], kept, 1, whole), before + crops[0], after + crops[1]
        length, extent = kept, whole
        valid = spliced(valid, axis, size if whole == kept else whole + before + after)
    widest = maximum(before, after)
    needed = {"reflect": widest + 1, "replicate": index(1), "circular": widest}[mode]
    hint = "" if mode == "replicate" else 'pad by less, in several steps, or with the mode "replicate" or "constant"'
    current().require(length, ">=", needed, f'{problem}: "{mode}" needs {needed} or more elements', hint)
    if extent != length:
        template = f'{escape_braces(problem)}: "{mode}" needs {{}} valid elements, not {{}}'
        check_at_most(needed, extent, template, needed, extent)
    return current().value(PAD_BY_MODE, (value,), value.dtype, shape, valid, PadAttrs(axis, before, mode))


def flipped(value: Value, axis: int) -> Value:
    return slice_axis(value, axis, value.valid[axis] - 1, value.shape[axis], -1, value.valid[axis])


@WINDOWS.entry
@taking_loose_sizes(1)
def flip(t: Any, dims: Any) -> Any:
    """Reverses the order of the elements along `dims`."""
    value = as_tensor(t, "what is flipped")
    axes = _as_axes(dims, value.rank)
    if len(set(axes)) < len(axes):
        raise CompileError(f"dims must name each axis at most once; got {dims}")
    for axis in axes:
        value = flipped(value, axis)
    return value


@WINDOWS.entry
def roll(t: Any, shifts: Any, dims: Any = None) -> Any:
    """Moves the elements on by `shifts` along `dims`, and round to the start. Without `dims`, row by row."""
    value = as_tensor(t, "what is rolled")
    if dims is None:
        return reshaped(roll(flatten(value), shifts, 0), value.shape)
    axes, amounts = _as_axes(dims, value.rank), shifts if isinstance(shifts, list | tuple) else [shifts]
    if len(axes) != len(amounts):
        raise CompileError(f"`roll` got {len(amounts)} shifts for {len(axes)} dims")
    for axis, amount in zip(axes, amounts, strict=True):
        value = rolled(value, axis, as_index(amount, "a shift"), value.valid[axis])
    return value


def rolled(value: Value, axis: int, shift: Index, modulus: Index) -> Value:
    # A shift backwards stays one, so that a short one has a short border.
    extent, sign = value.valid[axis], -1 if at_most(shift, -1) else 1
    distance = maximum(0, minimum(shift * sign % modulus, extent))  # tells the prover its range
    attributes = PadAttrs(axis, current().compact(distance, extent, 1) * sign, "circular")
    return current().value(PAD_BY_MODE, (value,), value.dtype, value.shape, value.valid, attributes)


def _parts(value: Value, axis: int, sizes: Shape) -> tuple[Value, ...]:
    check_fits("split", value.shape[axis], value, axis)
    starts = [sum(sizes[:k], ZERO) for k in range(len(sizes))]
    is_whole = value.valid[axis] == value.shape[axis]
    return tuple(
        slice_axis(value, axis, start, size, 1, size if is_whole else None)
        for start, size in zip(starts, sizes, strict=True)
    )


def _even_parts(value: Value, axis: int, size: Index, count: Index) -> tuple[Value, ...]:
    number = current().specialise_on(count, "the number of parts")
    if number > _MOST_PARTS:
        raise CompileError(f"this makes {number} parts, past the limit of {_MOST_PARTS}", "use unflatten(), or a loop")
    last = value.shape[axis] - size * (number - 1)
    # Equal parts get one size, so that one can take the place of another in a loop.
    is_even = number > 1 and current().specialise_on(minimum(1, size - last), "the number of shorter parts") == 0
    return _parts(value, axis, (*[size] * (number - 1), size if is_even else last))


@WINDOWS.entry
def split(t: Any, split_size_or_sections: Any, dim: int = 0) -> Any:
    """A tuple of parts along `dim`: of the sizes in a list, or all of one size but the last."""
    value, given = as_tensor(t, "what is split"), split_size_or_sections
    axis = as_axis(dim, value.rank)
    length, problem = value.shape[axis], f"cannot split axis {axis} of {list(value.shape)} into parts of"
    sizes = tuple(as_shape([size], "the sizes")[0] for size in (given if isinstance(given, list | tuple) else [given]))
    if isinstance(given, list | tuple):
        current().require(sum(sizes, ZERO), "==", length, f"{problem} {list(sizes)}")
        return _parts(value, axis, sizes)
    current().require(sizes[0], ">=", minimum(1, length), f"{problem} {sizes[0]}")
    return _even_parts(value, axis, sizes[0], maximum(1, ceildiv(length, sizes[0])))


@WINDOWS.entry
def chunk(t: Any, chunks: int, dim: int = 0) -> Any:
    """A tuple of at most `chunks` parts along `dim`, all of one size but the last."""
    value = as_tensor(t, "what is split")
    axis = as_axis(dim, value.rank)
    length = value.shape[axis]
    size = ceildiv(length, _as_step(chunks, "chunks"))
    return _even_parts(value, axis, size, ceildiv(length, size) + (1 - minimum(1, length)) * chunks)
