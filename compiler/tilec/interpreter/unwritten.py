"""Taint tracking for the elements of a `tensor()` that were never written.

Reading one and computing with it is harmless. It is an error only once it reaches a result, or steers the kernel.
A mark says where an element's garbage comes from: 0 for nowhere, else the number of a `tensor()` call.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from tilec.diagnostics import Span
from tilec.ir.attributes import MatmulAttrs, ReduceAttrs
from tilec.ir.memory import Buffer
from tilec.ir.tile import Value
from tilec.ops.primitives import Array, Extents, Key
from tilec.ops.products.matrix import as_matrices
from tilec_runtime.errors import KernelError

_HINT = "write all of it first, or make it with zeros()"


def box(array: Array, extents: Extents) -> Array:
    """The corner of an array that `extents` covers. A scalar covers any."""
    return array[tuple(map(slice, extents))] if array.ndim else array


class Unwritten:
    def __init__(self, arrays: Mapping[Buffer, Array], values: Mapping[Value, Array]) -> None:
        self._arrays, self._values = arrays, values
        self._marks: dict[Buffer | Value, Array] = {}  # what is wholly defined has no entry
        self._origins: list[Span] = []

    def clear(self, thing: Buffer | Value) -> None:
        self._marks.pop(thing, None)

    def allocate(self, buffer: Buffer, made_at: Span | None) -> None:
        self.clear(buffer)
        if made_at:
            if made_at not in self._origins:
                self._origins.append(made_at)
            self._marks[buffer] = np.full(self._arrays[buffer].shape, self._origins.index(made_at) + 1, np.int32)

    def _set(self, value: Value, marks: Array) -> None:
        self.clear(value)
        if marks.any():
            self._marks[value] = np.array(marks)

    def _of(self, value: Value) -> Array:
        return self._marks.get(value, np.broadcast_to(np.int32(0), self._values[value].shape))

    def read(self, value: Value, buffer: Buffer, key: Key) -> None:
        if buffer in self._marks:
            self._set(value, self._marks[buffer][key])
        else:
            self.clear(value)

    def compute(self, value: Value, valid: Extents, attributes: Mapping[str, Any]) -> None:
        if any(operand in self._marks for operand in value.operands):
            self._set(value, np.broadcast_to(self._spread(value, valid, attributes), valid))
        else:
            self.clear(value)

    def _spread(self, value: Value, valid: Extents, attributes: Mapping[str, Any]) -> Any:
        marks = [self._of(operand) for operand in value.operands]
        match value.op.kind, value.op.name:
            case _, "where":
                test, a, b = (box(operand, valid) for operand in marks)
                return np.maximum(test, np.where(box(self._values[value.operands[0]], valid), a, b))
            case "elementwise", _:
                return reduce(np.maximum, (box(operand, valid) for operand in marks))
            case "reduce" | "arg_reduce", _:
                return marks[0].max(value.attrs(ReduceAttrs).axes, initial=0)
            case "gather", _:
                positions = (self._values[operand] for operand in value.operands[1:])
                return value.op.reference(valid, value.dtype, marks[0], *positions, **attributes)
            case "scan", _:
                return np.maximum.accumulate(marks[0], value.attrs(ReduceAttrs).axes[0])
            case "fourier", _:
                return marks[0].max(attributes["axis"], keepdims=True)
            case "sort", _:
                return marks[0].max(-1, keepdims=True)
            case ("quantise", _) | (_, "packed_product"):
                return marks[0].max(tuple(range(value.rank - 1, marks[0].ndim)), initial=0)[..., None]
            case "unpack", _:
                return 0  # its positions have been checked
            case "product", _:
                a, b = as_matrices(valid, marks[0], marks[1], value.attrs(MatmulAttrs).groups)
                rows, columns = a.max(-1, keepdims=True, initial=0), b.max(-2, keepdims=True, initial=0)
                return np.maximum(rows, columns).reshape(valid)
        return value.op.reference(valid, value.dtype, *marks, **attributes)  # the rest only move elements

    def write(self, buffer: Buffer, key: Key, value: Value, extents: Extents, *, combines: bool) -> None:
        if buffer not in self._marks:
            if value not in self._marks:
                return
            self._marks[buffer] = np.zeros(self._arrays[buffer].shape, np.int32)
        marks = self._marks[buffer]
        new = box(self._of(value), extents).reshape(marks[key].shape)
        if combines:
            np.maximum.at(marks, key, new)
        else:
            marks[key] = new

    def check_used(self, value: Value, span: Span, extents: Extents | None = None) -> None:
        if value in self._marks:
            marks = self._marks[value] if extents is None else box(self._marks[value], extents)
            if mark := marks.max(initial=0):
                message = f"this uses an unwritten element of the tensor made at {self._origins[mark - 1]}; {_HINT}"
                raise KernelError(span.describe(message))

    def check_delivered(self, buffer: Buffer) -> None:
        marks = self._marks.get(buffer)
        if marks is not None and marks.any():
            element = np.unravel_index((marks > 0).argmax(), marks.shape)
            place = f"{buffer.name}{list(map(int, element)) or ''}"
            message = f"an unwritten element of this tensor reaches `{place}`; {_HINT}"
            raise KernelError(self._origins[marks[element] - 1].describe(message))
