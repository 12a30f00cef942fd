"""Reductions, scans, softmaxes and sorts. ONNX defines most of the other reductions by these."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.interop.onnx.building import GraphBuilder, axis_of
from tilec.interop.onnx.converters.table import converts
from tilec.ir.dtypes import FP64, INT64
from tilec.ir.index import product


def _axes(g: GraphBuilder, x: Node, axes: Any, noop_with_empty_axes: int) -> Sequence[int]:
    return g.axes(axes or [], x.rank) or range(0 if noop_with_empty_axes else x.rank)


def _reduce(
    function: str, g: GraphBuilder, x: Node, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Node:
    chosen, keeps = _axes(g, x, axes, noop_with_empty_axes), bool(keepdims)
    if function == "mean" and x.dtype.kind != "float":
        return g.cast(
            g.div(
                g.reduce("sum", x, chosen, keepdim=keeps, dtype=INT64 if chosen else None),
                product(x.shape[axis] for axis in set(chosen)),
            ),
            x.dtype,
        )
    return g.reduce(function, x, chosen, keepdim=keeps)


for _name, _function in {"Sum": "sum", "Mean": "mean", "Prod": "prod", "Max": "amax", "Min": "amin"}.items():
    converts(f"Reduce{_name}")(partial(_reduce, _function))


# Before opset 18 ONNX has no definitions of these, and that of the logarithm of a sum overflows.
def _composed(
    name: str, g: GraphBuilder, x: Node, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Node:
    chosen = _axes(g, x, axes, noop_with_empty_axes)
    wide = g.cast(x, FP64 if x.dtype.kind != "float" and name not in ("L1", "SumSquare") else x.dtype.compute)

    def total(terms: Node) -> Node:
        return g.reduce("sum", terms, chosen, keepdim=bool(keepdims))

    if name == "LogSumExp":
        peak = g.reduce("amax", wide, chosen, keepdim=True)
        peak = g.where(g(ops.Predicate("isinf", (peak,))), 0, peak)
        result = g.apply("log", total(g.apply("exp", g.sub(wide, peak))))
        return g.cast(g.add(result, g.reshape(peak, result.shape)), x.dtype)
    result = total(g.apply("abs", wide) if name == "L1" else wide if name == "LogSum" else g.mul(wide, wide))
    return g.cast(
        g.apply("sqrt", result) if name == "L2" else g.apply("log", result) if name == "LogSum" else result, x.dtype
    )


for _name in ("L1", "L2", "LogSum", "LogSumExp", "SumSquare"):
    converts(f"Reduce{_name}")(partial(_composed, _name))


def _position_of(
    function: str, g: GraphBuilder, x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Node:
    axis = axis_of(axis, x.rank)
    g.requires.at_least(x.shape[axis], 1, "an empty axis has no extreme")
    found = g.reduce(
        function, g(ops.Flip(x, (axis,))) if select_last_index else x, [axis], keepdim=bool(keepdims), dtype=INT64
    )
    return g.sub(x.shape[axis] - 1, found) if select_last_index else found


converts("ArgMax")(partial(_position_of, "argmax"))
converts("ArgMin")(partial(_position_of, "argmin"))


def _log_of_sum(g: GraphBuilder, shifted: Node, axes: tuple[int, ...]) -> Node:
    """Of the exponentials of numbers whose largest is 0. Its 1 is kept apart, or it would swallow the small terms."""
    is_peak = g.compare("eq", shifted, 0)
    others = g.reduce("sum", g.where(is_peak, 0, g.apply("exp", shifted)), axes, keepdim=True)
    ties = g.sub(g.reduce("sum", g.cast(is_peak, shifted.dtype), axes, keepdim=True), 1)
    return g.apply("log1p", g.add(others, ties))


@converts("Log")
def _log(g: GraphBuilder, x: Node) -> Node:
    """A log-softmax that has been written out is as accurate as the op."""
    match x.op:
        case ops.Reduce(function="sum", x=Node(op=ops.Apply(function="exp", args=(Node() as shifted,))), axes=axes):
            match shifted.op:
                case ops.Add(subtracts=True, a=a, b=Node(op=ops.Reduce(function="amax", keepdim=True) as peak)) if (
                    peak.x,
                    peak.axes,
                ) == (a, axes):
                    return g.reshape(g.cast(_log_of_sum(g, g.cast(shifted, x.dtype.compute), axes), x.dtype), x.shape)
    return g.apply("log", x)


def _softmax(function: Any, g: GraphBuilder, x: Node, *, axis: int | None = None) -> Node:
    """Before opset 13 it runs over all the axes from `axis` on."""
    merges = g.opset < 13
    axis = axis_of((1 if merges else -1) if axis is None else axis, x.rank)
    rows = g.reshape(x, [*x.shape[:axis], product(x.shape[axis:])]) if merges else x
    if function == "log_softmax":
        wide = g.cast(rows, rows.dtype.compute)
        shifted = g.sub(wide, g.reduce("amax", wide, [axis], keepdim=True))
        return g.reshape(g.cast(g.sub(shifted, _log_of_sum(g, shifted, (axis,))), x.dtype), x.shape)
    if function == "softmax":
        return g.reshape(g(ops.AlongAxis(x.dtype, function, rows, axis)), x.shape)
    places, first = (
        g.arange(rows.shape[axis], INT64, rows.rank - 1 - axis),
        g.reduce("argmax", rows, [axis], keepdim=True, dtype=INT64),
    )
    return g.reshape(g.cast(g.compare("eq", places, first), x.dtype), x.shape)


for _name, _function in {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Hardmax": "hardmax"}.items():
    converts(_name)(partial(_softmax, _function))


def _scan(function: Any, g: GraphBuilder, x: Node, axis: Node, *, exclusive: int = 0, reverse: int = 0) -> Node:
    (along,) = g.axes(axis, x.rank)
    x = g(ops.Flip(x, (along,))) if reverse else x
    if exclusive:
        x = g.pad(x, [(1, -1), *[(0, 0)] * (x.rank - 1 - along)], int(function == "cumprod"))
    x = g(ops.AlongAxis(x.dtype, function, x, along))
    return g(ops.Flip(x, (along,))) if reverse else x


converts("CumSum")(partial(_scan, "cumsum"))
converts("CumProd")(partial(_scan, "cumprod"))


@converts("TopK")
def _top_k(g: GraphBuilder, x: Node, k: Node, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Node, ...]:
    (count,), axis = g.sizes(k, "counts"), axis_of(axis, x.rank)
    g.requires.at_least(x.shape[axis], count, f"axis {axis} of {list(x.shape)} must have {count} elements")
    values = ops.Sort(x, axis, bool(largest), count)
    return g(values), g(values.replace(result="positions"))
