"""Decompositions of the ops that only training has: dropout, and the gradients of pooling."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from tilec.interop.torch.backend.aten import SYMBOLIC, aten, overload


def _dropout(x: Any, p: Any, train: bool | None) -> Any:
    """Only the mask is left to PyTorch, which draws it as eager mode does."""
    if train is False or isinstance(p, SYMBOLIC) or not 0 < p < 1 or not x.is_floating_point():
        return NotImplemented
    mask = aten.bernoulli.p(torch.zeros((), dtype=torch.bool, device=x.device).expand(x.shape), 1 - p)
    return x * mask * (1 / (1 - p)), mask


def _of_max_pool(count: int, g: Any, x: Any, *options: Any) -> Any:
    positions, planes = options[-1], x.new_zeros(x.shape).flatten(-count)
    return planes.scatter_add(-1, positions.flatten(-count), g.flatten(-count)).view(x.shape)


def _summed_over_windows(g: Any, axis: int, length: Any, first: Any, most: int, bounds: Any) -> Any:
    """For each position along an axis, the sum of g over the windows that hold it: at `most` so many, from `first`."""
    positions, total = torch.arange(length, device=g.device), 0
    for k in range(most):
        window = first(positions) + k
        start, stop = bounds(window)
        holds = (start <= positions) & (positions < stop) & (window < g.shape[axis])
        part = g.index_select(axis, window.clamp(max=g.shape[axis] - 1))
        total = total + torch.where(holds.view(-1, *[1] * (-1 - axis)), part, 0)
    return total


def _of_average_pool(count: int, g: Any, x: Any, window: Any, stride: Any, padding: Any, *options: Any) -> Any:
    ceil_mode, counts_padding, divisor = options
    geometry = [sizes * (count // len(sizes)) for sizes in (window, stride or window, padding)]
    total = g / divisor if divisor else g
    for axis, size, step, pad in zip(range(-count, 0), *geometry, strict=True):
        length, margin = x.shape[axis], pad if counts_padding else 0
        if not divisor and (ceil_mode or margin < pad):
            starts = torch.arange(g.shape[axis], device=g.device) * step - pad
            counts = (starts + size).clamp(max=length + margin) - starts.clamp(min=-margin)
            total = total / counts.view(-1, *[1] * (-1 - axis))
        elif not divisor:
            total = total / size
    for axis, size, step, pad in zip(range(-count, 0), *geometry, strict=True):
        first = partial(lambda reach, step, at: ((at - reach) // step + 1).clamp(min=0), size - pad, step)
        bounds = partial(lambda size, step, pad, n: (n * step - pad, n * step - pad + size), size, step, pad)
        total = _summed_over_windows(total, axis, x.shape[axis], first, -(-size // step), bounds)
    return total


def _of_adaptive_average_pool(count: int, g: Any, x: Any) -> Any:
    if any(isinstance(size, SYMBOLIC) for size in (*g.shape[-count:], *x.shape[-count:])) or 0 in g.shape:
        return NotImplemented
    for axis in range(-count, 0):
        length, size = x.shape[axis], g.shape[axis]
        bounds = partial(
            lambda length, size, n: (n * length // size, ((n + 1) * length + size - 1) // size), length, size
        )
        start, stop = bounds(torch.arange(size, device=g.device))
        first = partial(lambda length, size, at: at * size // length, length, size)
        most = 1 if length % size == 0 else -(-size // length) + 1
        g = _summed_over_windows(g / (stop - start).view(-1, *[1] * (-1 - axis)), axis, length, first, most, bounds)
    return g


DECOMPOSITIONS: dict[Any, Any] = {aten.native_dropout.default: _dropout}
for _count in (2, 3):
    DECOMPOSITIONS |= {
        overload(f"max_pool{_count}d_with_indices_backward"): partial(_of_max_pool, _count),
        overload(f"adaptive_max_pool{_count}d_backward"): partial(_of_max_pool, _count),
        overload(f"avg_pool{_count}d_backward"): partial(_of_average_pool, _count),
        overload(f"_adaptive_avg_pool{_count}d_backward"): partial(_of_adaptive_average_pool, _count),
    }
