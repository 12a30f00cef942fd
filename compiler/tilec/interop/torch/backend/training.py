"""Decompositions of the ops that only training has: dropout, and the gradients of pooling."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from tilec.interop.torch.backend.aten import SYMBOLIC, aten, overload, traced_value


class _Windows(NamedTuple):
    """The windows along an axis, which is counted from the end."""

    axis: int
    starts: Any
    stops: Any
    first: Any
    """For each position, the first window that may hold it."""
    overlap: int
    """The most windows that hold one position."""

    def spread(self, along: Any) -> Any:
        return along.view(-1, *[1] * (-1 - self.axis))

    def summed(self, g: Any) -> Any:
        """For each position, the sum of g over the windows that hold it."""
        positions, count, total = torch.arange(self.first.shape[0]), self.starts.shape[0], 0
        for k in range(self.overlap):
            window = (self.first + k).clamp(max=count - 1)
            holds = (self.starts[window] <= positions) & (positions < self.stops[window]) & (self.first + k < count)
            total = total + torch.where(self.spread(holds), g.index_select(self.axis, window), 0)
        return total


def _sliding(count: int, g: Any, x: Any, window: Any, stride: Any, padding: Any) -> Iterator[_Windows]:
    geometry = (sizes * (count // len(sizes)) for sizes in (window, stride or window, padding))
    for axis, size, step, pad in zip(range(-count, 0), *geometry, strict=True):
        starts, first = torch.arange(g.shape[axis]) * step - pad, (torch.arange(x.shape[axis]) + pad - size) // step + 1
        yield _Windows(axis, starts, starts + size, first.clamp(min=0), -(-size // step))


def _of_max_pool(op: Any, g: Any, x: Any, *options: Any) -> Any:
    """Only the image's shape matters, so the forward graph need not save it. A broadcast zero takes its place."""
    is_replaced = all(
        traced_value(size) == 1 or traced_value(step) == 0 for size, step in zip(x.shape, x.stride(), strict=True)
    )
    return NotImplemented if is_replaced else op(g, g.new_zeros(()).expand(x.shape), *options)


def _of_average_pool(count: int, g: Any, x: Any, *options: Any) -> Any:
    *geometry, _, counts_padding, divisor = options
    axes, g = list(_sliding(count, g, x, *geometry)), g / divisor if divisor else g
    for each, pad in zip(axes, geometry[2] * (count // len(geometry[2])), strict=True):
        margin = pad if counts_padding else 0
        sizes = each.stops.clamp(max=x.shape[each.axis] + margin) - each.starts.clamp(min=-margin)
        g = g if divisor else g / each.spread(sizes)
    for each in axes:
        g = each.summed(g)
    return g


def _of_adaptive_average_pool(count: int, g: Any, x: Any) -> Any:
    if any(isinstance(size, SYMBOLIC) for size in (*g.shape[-count:], *x.shape[-count:])):
        return NotImplemented
    for axis in range(-count, 0):
        length, size, numbers = x.shape[axis], g.shape[axis], torch.arange(g.shape[axis])
        starts, stops = numbers * length // size, ((numbers + 1) * length + size - 1) // size
        overlap = 1 if length % size == 0 else -(-size // length) + 1
        windows = _Windows(axis, starts, stops, torch.arange(length) * size // length, overlap)
        g = windows.summed(g / windows.spread(stops - starts))
    return g


def _dropout(x: Any, p: Any, train: bool | None) -> Any:
    """Only the mask is left to PyTorch, which draws it as eager mode does. That order follows x's layout."""
    if train is False or isinstance(p, SYMBOLIC) or not 0 < p < 1 or not (x.is_floating_point() and x.is_contiguous()):
        return NotImplemented
    mask = aten.bernoulli.p(torch.zeros((), dtype=torch.bool).expand(x.shape), 1 - p)
    return x * mask * (1 / (1 - p)), mask


def _on_the_cpu(rule: Any, first: Any, *others: Any) -> Any:
    with torch.device("cpu"):
        return rule(first, *others) if first.is_cpu and 0 not in first.shape else NotImplemented


_RULES: dict[str, Any] = {"native_dropout": _dropout}
for _count in (2, 3):
    _RULES |= {
        f"avg_pool{_count}d_backward": partial(_of_average_pool, _count),
        f"_adaptive_avg_pool{_count}d_backward": partial(_of_adaptive_average_pool, _count),
    }
    for _name in (f"max_pool{_count}d_with_indices_backward", f"adaptive_max_pool{_count}d_backward"):
        _RULES[_name] = partial(_of_max_pool, overload(_name))
DECOMPOSITIONS = {overload(name): partial(_on_the_cpu, rule) for name, rule in _RULES.items()}
