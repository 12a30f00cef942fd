"""Checks that the tensors a call writes are writable, and copies any input that overlaps one of them."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from tilec.ir.memory import Buffer
from tilec.jit.binding.arguments import Array, Operand, view_of
from tilec.jit.binding.sizes import element_strides
from tilec_runtime.errors import ArgumentError

InPlace = Collection[tuple[Buffer, Buffer]]

# The exact test is NP-complete, but slices of one array take only a few steps.
_OVERLAP_STEPS = 1_000_000


def check_writable(operand: Operand) -> None:
    view = operand.view
    reach = view.itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in zip(view.strides, view.shape, strict=True)):
        if view.size and size > 1 and stride < reach:
            raise ArgumentError(f"`{operand.name}` is written, but its strides let elements share memory; pass a copy")
        reach += stride * (size - 1)
    if not view.flags.writeable:
        raise ArgumentError(f"`{operand.name}` is written, but the array is read-only")
    if operand.is_foreign and view.size and address(view_of(operand.name, operand.given)) != address(view):
        raise ArgumentError(f"`{operand.name}` is written, but it hands out a copy of its elements; pass a NumPy array")


def hazards(buffers: Collection[Buffer], written: Collection[Buffer]) -> Iterator[tuple[Buffer, Buffer]]:
    """Each pair whose overlap would matter. Its second is written."""
    for first, second in itertools.combinations(buffers, 2):
        if second in written:
            yield first, second
        elif first in written:
            yield second, first


def separate(operands: Mapping[Buffer, Operand], written: Collection[Buffer], in_place: InPlace) -> None:
    for first, second in hazards(operands, written):
        other, output = operands[first], operands[second]
        if first in written:
            if overlap(other.view, output.view):
                raise ArgumentError(f"`{other.name}` and `{output.name}` are both written, and share memory")
        elif overlap(other.array, output.array):
            coincide = have_same_layout(other.array, output.array) and address(other.array) == address(output.array)
            if not (coincide and (first, second) in in_place):
                other.use_copy()


def have_same_layout(a: Array, b: Array) -> bool:
    return (a.itemsize, a.shape, element_strides(a)) == (b.itemsize, b.shape, element_strides(b))


def address(array: Array) -> int:
    return int(array.ctypes.data)


def overlap(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_OVERLAP_STEPS)  # type: ignore[arg-type,unused-ignore]
    except np.exceptions.TooHardError:
        return True
