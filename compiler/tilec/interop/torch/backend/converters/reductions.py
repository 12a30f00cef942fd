"""Reductions, scans and sorts."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.sizes import is_dynamic
from tilec.graph.writer import require
from tilec.interop.torch.backend.converters.table import Result, axis_of, converts
from tilec.ir.index import index


def _reduce(function: Any, out: Result, x: Node, dims: Any = None, *_: Any) -> ops.Reduce:
    """No dims stand for all."""
    require(function != "any" or dims != [], "no axes")
    dims = None if isinstance(dims, torch.dtype) else dims
    listed = [dims] if isinstance(dims, int) else dims or range(max(x.rank, 1))
    return ops.Reduce(
        out.dtype, function, x, tuple(sorted({axis_of(x, dim) for dim in listed})), len(out.shape) == x.rank
    )


def _extreme(name: str, out: Result, x: Node, dim: int, _: bool) -> ops.TileOp:
    return _reduce(("a", "arg")[out.position] + name, out, x, dim)


def _along_axis(function: Any, out: Result, x: Node, dim: int, _: Any) -> ops.TileOp:
    return ops.AlongAxis(out.dtype, function, x, axis_of(x, dim))


for _function, _names in {
    "sum": "sum.dim_IntList", "mean": "mean.dim mean", "prod": "prod.dim_int prod", "amax": "amax max",
    "amin": "amin min", "any": "any any.dim any.dims", "argmax": "argmax", "argmin": "argmin",
}.items():  # fmt: skip
    converts(_names)(partial(_reduce, _function))
for _name in ("max", "min"):
    converts(f"{_name}.dim")(partial(_extreme, _name))
for _name in ("_softmax", "_log_softmax", "cumsum", "cumprod"):
    converts(_name)(partial(_along_axis, _name.removeprefix("_")))


@converts("var.correction var_mean.correction")
def _variance(out: Result, x: Node, dims: Any, correction: Any, _: bool) -> ops.TileOp:
    if out.position == 1:
        return _reduce("mean", out, x, dims)
    correction = 1 if correction is None else correction
    require(not is_dynamic(correction) and correction == int(correction), "a correction that is not whole")
    return _reduce("var", out, x, dims).replace(correction=int(correction))


@converts("sort")
def _sort(out: Result, x: Node, dim: int, descending: bool) -> ops.Sort:
    return ops.Sort(x, axis_of(x, dim), descending, result="positions" if out.position else "values")


@converts("sort.stable")
def _stable_sort(out: Result, x: Node, _: bool, dim: int, descending: bool) -> ops.TileOp:
    return _sort(out, x, dim, descending)


@converts("topk")
def _topk(out: Result, x: Node, count: Any, dim: int, largest: bool, _: bool) -> ops.TileOp:
    require(x.rank, "a tensor of rank 0")
    return _sort(out, x, dim, largest).replace(count=index(count))
