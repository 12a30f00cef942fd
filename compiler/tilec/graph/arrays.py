"""NumPy arrays with given strides. Strides and offsets are in elements, as everywhere in a plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tilec.graph.ir import Node
from tilec.graph.plan import Plan
from tilec.graph.sizes import Bindings, evaluate_all, same_strides
from tilec.ir.dtypes import DType
from tilec_runtime.targets import CACHE_LINE

Array = NDArray[Any]


class Strided(NamedTuple):
    """The type and the layout of a tensor in one call."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def of(node: Node, plan: Plan, bindings: Bindings) -> Strided:
        _, offset, strides = plan.layouts[node]
        shape = evaluate_all(node.shape, bindings)
        return Strided(node.dtype, shape, evaluate_all(strides, bindings), offset.evaluate(bindings))

    def has_strides(self, strides: tuple[int, ...]) -> bool:
        return same_strides(self.shape, self.strides, strides)

    @property
    def distinct(self) -> tuple[Any, ...]:
        """A subscript that takes only the first position of each axis that is broadcast."""
        return (*(slice(None if step else 1) for step in self.strides), ...)


def span_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The number of elements from a tensor's first to its last, gaps included."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def array_in(memory: Array, tensor: Strided, start: int = 0) -> Array:
    """The tensor as a view of contiguous memory, in which its base begins at the byte `start`."""
    dtype = tensor.dtype.numpy
    if 0 in tensor.shape:
        return np.empty(tensor.shape, dtype)
    strides = [step * dtype.itemsize for step in tensor.strides]
    return np.ndarray(tensor.shape, dtype, memory, start + tensor.offset * dtype.itemsize, strides)


def allocate(tensor: Strided) -> Array:
    """An array that starts on a cache line, and is not initialised."""
    memory = np.empty(span_of(tensor.shape, tensor.strides) * tensor.dtype.size + CACHE_LINE, np.uint8)
    return array_in(memory, tensor, -memory.ctypes.data % CACHE_LINE)


def copy_as(tensor: Strided, values: Array) -> Array:
    """A copy of the values with the tensor's strides."""
    array = allocate(tensor)
    array[tensor.distinct] = values[tensor.distinct]
    return array


def view_of(array: Array, base: Strided, view: Strided) -> Array:
    """A view of the array that holds its base. If the array lacks the strides of the base, it is a view of a copy."""
    if not base.has_strides(tuple([step // array.itemsize for step in array.strides])):
        array = copy_as(base, array)
    memory = as_strided(array.view(f"V{array.itemsize}"), (span_of(base.shape, base.strides),), (array.itemsize,))
    return array_in(memory, view)


def kernel_argument(value: Any) -> Any:
    """A kernel takes a tensor of rank 0 with one axis."""
    return value[None] if getattr(value, "ndim", None) == 0 else value
