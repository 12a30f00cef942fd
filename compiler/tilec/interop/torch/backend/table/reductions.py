"""Reductions, the norms that are made of them, scans and sorts."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from tilec.interop.torch.backend.graph import Node
from tilec.interop.torch.backend.table.entries import axis_of, entry
from tilec.interop.torch.backend.writer import Writer, require


def _axes(x: Node, dims: Any) -> list[int]:
    """None, or none, stands for all."""
    listed = [dims] if isinstance(dims, int) else dims or range(max(x.rank, 1))
    return sorted({axis_of(x, dim) for dim in listed})


def _reduced(k: Writer, name: str, x: Node, dims: Any, text: str, options: str = "") -> str:
    axes = _axes(x, dims)
    spelt = axes[0] if len(axes) == 1 else axes
    if k.node.rank == 0:  # With no axis left it would be a number.
        return f"reshape({name}({text}, {spelt}, keepdim=True{options}), [1])"
    return f"{name}({text}, {spelt}{', keepdim=True' * (k.node.rank == x.rank)}{options})"


def _reduction(name: str, k: Writer, x: Node, dims: Any = None, *_: Any) -> str:
    dims = None if isinstance(dims, torch.dtype) else dims
    if name in ("any", "argmax", "argmin"):
        require(name != "any" or dims != [], "no axes")
        text = _reduced(k, name, x, dims, k(x))
        return k.cast(text) if k.node.dtype is torch.uint8 else text
    text = _reduced(k, name, x, dims, k(x, k.node.dtype))
    return text if k.node.dtype.is_floating_point or name in ("amax", "amin") else k.cast(text)


for _name, _ops in {
    "sum": "sum.dim_IntList", "mean": "mean.dim mean", "prod": "prod.dim_int prod", "amax": "amax max",
    "amin": "amin min", "any": "any any.dim any.dims", "argmax": "argmax", "argmin": "argmin",
}.items():  # fmt: skip
    entry(_ops)(partial(_reduction, _name))


@entry("max.dim min.dim")
def _extreme(k: Writer, x: Node, dim: int, _: bool) -> str:
    return _reduction(("a", "arg")[k.node.index or 0] + k.node.op.__name__[:3], k, x, dim)


@entry("var.correction var_mean.correction")
def _variance(k: Writer, x: Node, dims: Any, correction: Any, _: bool) -> str:
    if k.node.index == 1:
        return _reduced(k, "mean", x, dims, k(x))
    require(correction is None or correction == int(correction), "a correction that is not whole")
    return _reduced(k, "var", x, dims, k(x), f", correction={1 if correction is None else int(correction)}")


@entry("_softmax _log_softmax")
def _softmax(k: Writer, x: Node, dim: int, _: bool) -> str:
    return f"{k.node.op.__name__.split('.')[0][1:]}({k(x, k.node.dtype)}, {axis_of(x, dim)})"


@entry("native_layer_norm")
def _layer_norm(k: Writer, x: Node, shape: list[Any], gain: Any, bias: Any, eps: float) -> str:
    axes = list(range(-len(shape), 0))
    if k.node.index == 0:
        return f"layer_norm({k(x)}, {k(shape)}, {k(gain)}, {k(bias)}, {k(eps)})"
    require(0 not in x.shape, "the statistics of nothing")
    if k.node.index == 1:
        return k.cast(f"mean({k(x)}, {axes}, keepdim=True)")
    return k.cast(f"rsqrt(var({k(x)}, {axes}, keepdim=True, correction=0) + {k(eps)})")


@entry("cumsum cumprod")
def _scan(k: Writer, x: Node, dim: int, _: Any) -> str:
    text = f"{k.node.op.__name__.split('.')[0]}({k(x, k.node.dtype)}, {axis_of(x, dim)})"
    return text if k.node.dtype.is_floating_point else k.cast(text)


@entry("sort")
def _sort(k: Writer, x: Node, dim: int, descending: bool) -> str:
    return f"sort({k(x)}, {axis_of(x, dim)}, {descending})[{k.node.index}]"


@entry("sort.stable")
def _stable_sort(k: Writer, x: Node, _: bool, dim: int, descending: bool) -> str:
    return _sort(k, x, dim, descending)


@entry("topk")
def _topk(k: Writer, x: Node, count: Any, dim: int, largest: bool, _: bool) -> str:
    require(x.rank, "a tensor of rank 0")
    return f"topk({k(x)}, {k(count)}, {axis_of(x, dim)}, {largest})[{k.node.index}]"
