"""Computes in the graph the floats that a trace derives from dynamic sizes, such as 1 / sqrt(n).

The backend has Python work those out for each call, and a model has no Python.
"""

from __future__ import annotations

import contextlib
from functools import reduce
from typing import Any

from tilec.graph import ops
from tilec.graph.builder import Builder
from tilec.graph.ir import Graph, Node
from tilec.graph.sizes import FloatSymbol
from tilec.graph.writer import UnsupportedError
from tilec.interop.torch.backend.symbols import Symbols
from tilec.ir.dtypes import FP64

_OF_TWO: dict[str, Any] = {
    "Add": ops.Add, "Mul": ops.Multiply, "FloatTrueDiv": ops.Divide, "IntTrueDiv": ops.Divide, "Pow": ops.Power,
    "FloatPow": ops.Power,
}  # fmt: skip
_FUNCTIONS = {"Max": "maximum", "Min": "minimum", "TruncToFloat": "trunc"} | {
    f"OpaqueUnaryFn_{name}": name for name in ("sqrt", "exp", "log", "log2", "sin", "cos")
}
"""Both are by the names of the classes in a SymPy expression."""


def compute_floats(graph: Graph, symbols: Symbols) -> None:
    """A float stays where no tensor may stand for it, or if its expression is of another kind."""
    builder, nodes = Builder(graph), list(graph.nodes)

    def computed(expression: Any) -> Node:
        kind = type(expression).__name__
        if expression.is_integer or not expression.free_symbols:
            return builder(
                ops.Full(FP64, (), symbols.index(expression) if expression.free_symbols else float(expression))
            )
        operands = [computed(each) for each in expression.args]
        if kind in _OF_TWO:
            return reduce(lambda a, b: builder(_OF_TWO[kind](FP64, a, b)), operands)
        if kind in _FUNCTIONS and len(operands) <= 2:
            return builder(ops.Apply(FP64, _FUNCTIONS[kind], tuple(operands)))
        if kind != "ToFloat":
            raise UnsupportedError(kind)
        return operands[0]

    graph.nodes.clear()
    for node in nodes:
        op, builder.layer = node.op, node.label
        with contextlib.suppress(UnsupportedError):
            if isinstance(op, ops.Full) and isinstance(op.value, FloatSymbol):
                node.op = ops.Copy(op.dtype, computed(symbols.expression_of(op.value)), op.shape)
            elif getattr(op, "fusion", "") == "elementwise":
                floats = {
                    name: x for name in ("a", "b", "low", "high") if isinstance(x := getattr(op, name, 0), FloatSymbol)
                }
                node.op = op.replace(**{name: computed(symbols.expression_of(x)) for name, x in floats.items()})
        graph.nodes.append(node)
