"""Allocates a call's results, or checks those given as `out=`, and builds its return value."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tilec.adapters import Adapter
from tilec.ir.dtypes import DType
from tilec.ir.memory import Buffer
from tilec.ir.signature import Signature
from tilec.jit.binding.aliasing import address
from tilec.jit.binding.arguments import Array, Operand, is_array_or_tensor, view_of
from tilec.jit.binding.packed import Packed
from tilec.jit.binding.sizes import Symbols
from tilec_runtime.errors import ArgumentError
from tilec_runtime.targets import CACHE_LINE

# NumPy aligns to 16 bytes, and a vector store across two cache lines costs double. From this size on that outweighs
# the cost of aligning.
_ALIGNED_FROM_BYTES = 1 << 17


def shape_of(buffer: Buffer, symbols: Symbols) -> tuple[int, ...]:
    shape = tuple(size.evaluate(symbols) for size in buffer.shape)
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) * buffer.dtype.size >= 1 << 62:
        raise ArgumentError(f"these arguments give a result the impossible shape {list(shape)}")
    return shape


def allocator(
    signature: Signature, buffer: Buffer, symbols: Symbols, order: tuple[int, ...] | None, adapter: Adapter | None
) -> Callable[[], Any]:
    """What makes a result. `order` is that of its axes in memory, unless it is contiguous."""
    shape, dtype = shape_of(buffer, symbols), buffer.dtype
    if order:
        dense = _allocator(tuple(shape[axis] for axis in order), dtype, adapter)
        axes, permuted = tuple(map(order.index, range(buffer.rank))), adapter.permuted if adapter else np.transpose
        return lambda: permuted(dense(), axes)
    is_zero_dim = any(result.buffer is buffer and result.is_zero_dim for result in signature.results)
    return _allocator(() if is_zero_dim else shape, dtype, adapter if buffer.rank else None)


def _allocator(shape: tuple[int, ...], dtype: DType, adapter: Adapter | None) -> Callable[[], Any]:
    if adapter:
        return adapter.allocator(shape, dtype)
    return array_allocator(shape, dtype)


def array_allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
    size = math.prod(shape) * dtype.size
    if size < _ALIGNED_FROM_BYTES:
        return partial(np.empty, shape, dtype.numpy)
    return partial(_aligned_empty, shape, dtype.numpy, size)


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any], size: int) -> Array:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address(memory) % CACHE_LINE)


def given_outputs(signature: Signature, symbols: Symbols, out: Any) -> dict[Buffer, Operand]:
    """`out` has a tensor for each returned one, and nothing for returned numbers."""
    if out is None:
        return {}
    buffers = [result.buffer for result in signature.results if result.buffer.rank]
    named = {f"out[{k}]": given for k, given in enumerate(out)} if isinstance(out, tuple | list) else {"out": out}
    if len(named) != len(buffers):
        returned = f"{len(buffers)} tensor{'s' * (len(buffers) != 1)}"
        raise ArgumentError(f"{signature.name}() returns {returned}, but `out` holds {len(named)}")
    outputs = {}
    for buffer, (name, given) in zip(buffers, named.items(), strict=True):
        if isinstance(given, Packed):
            raise ArgumentError(f"`{name}` must be a tensor that can be written, not Packed")
        operand = outputs[buffer] = Operand.of(name, given)
        shape = shape_of(buffer, symbols)
        if (operand.dtype, operand.view.shape) != (buffer.dtype, shape):
            raise ArgumentError(
                f"`{name}` must be a tensor of {buffer.dtype} {list(shape)}, "
                f"not of {operand.dtype} {list(operand.view.shape)}"
            )
    return outputs


def as_returned(signature: Signature, things: Mapping[Buffer, Any], *, fresh: bool = False) -> Any:
    """What a call returns. The tensors are `fresh` unless they came as `out=`."""
    results = []
    for result in signature.results:
        thing = things[result.buffer]
        if not result.buffer.rank:
            thing = thing.item()
        elif result.valid:
            whole = thing if is_array_or_tensor(thing) else view_of("out", thing)
            if (valid := [things[extent].item() for extent in result.valid]) != list(whole.shape):
                for axis in range(len(valid) if fresh else 0):  # A view is saved or sent with all of its memory.
                    view_of("result", whole)[(*map(slice, valid[:axis]), slice(valid[axis], None))] = 0
                thing = whole[tuple(map(slice, valid))]
        results.append(thing)
    return signature.as_returned(results)
