"""LSTMs and GRUs, with the activations and the reset that PyTorch has."""

from __future__ import annotations

from typing import Any

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.writer import require
from tilec.interop.onnx.building import GraphBuilder
from tilec.interop.onnx.converters.table import converts
from tilec.ir.dtypes import FP32
from tilec.ir.index import ONE, product

_CELLS: dict[Any, tuple[tuple[int, ...], list[str]]] = {
    "lstm": ((0, 2, 3, 1), ["Sigmoid", "Tanh", "Tanh"]),
    "gru": ((1, 0, 2), ["Sigmoid", "Tanh"]),
}
"""Where ONNX has each of PyTorch's gates, and the usual activations."""


@converts("LSTM")
def _lstm(
    g: GraphBuilder, x: Node, w: Node, r: Node, b: Node | None = None, lengths: Node | None = None,
    h: Node | None = None, c: Node | None = None, peepholes: Node | None = None, *, activations: Any = None,
    direction: str = "forward", hidden_size: int = 0, input_forget: int = 0, layout: int = 0,
) -> tuple[Node, ...]:  # fmt: skip
    require(not peepholes and not input_forget, "peepholes, or coupled gates")
    return _layer(g, "lstm", x, (w, r), b, lengths, [h, c], activations, direction, layout)


@converts("GRU")
def _gru(
    g: GraphBuilder, x: Node, w: Node, r: Node, b: Node | None = None, lengths: Node | None = None,
    h: Node | None = None, *, activations: Any = None, direction: str = "forward", hidden_size: int = 0,
    layout: int = 0, linear_before_reset: int = 0,
) -> tuple[Node, ...]:  # fmt: skip
    require(linear_before_reset, "linear_before_reset=0")
    return _layer(g, "gru", x, (w, r), b, lengths, [h], activations, direction, layout)


@converts("com.microsoft.DynamicQuantizeLSTM")
def _quantised_lstm(
    g: GraphBuilder, x: Node, w: Node, r: Node, *others: Any, activations: Any = None, direction: str = "forward",
    hidden_size: int = 0, input_forget: int = 0,
) -> tuple[Node, ...]:  # fmt: skip
    """ONNX Runtime's quantiser writes it. Its weights are dequantised, and its activations are not rounded."""

    def floats(codes: Node, scale: Node, zero: Node) -> Node:
        shape = [scale.shape[0], ONE, product(scale.shape[1:])]
        return g.transposed(
            g.mul(g.sub(g.cast(codes, FP32), g.reshape(g.cast(zero, FP32), shape)), g.reshape(scale, shape))
        )

    w, r = floats(w, *others[5:7]), floats(r, *others[7:9])
    return _lstm(g, x, w, r, *others[:5], activations=activations, direction=direction, input_forget=input_forget)


def _layer(
    g: GraphBuilder, cell: Any, x: Node, weights: tuple[Node, Node], bias: Node | None, lengths: Node | None,
    firsts: list[Node | None], activations: Any, direction: str, is_batch_first: int,
) -> tuple[Node, ...]:  # fmt: skip
    (gates, usual), reversals = (
        _CELLS[cell],
        {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction],
    )
    require(activations in (None, usual * len(reversals)), "such activations")
    if is_batch_first:
        x, firsts = g.permute(x, (1, 0, 2)), [each and g.permute(each, (1, 0, 2)) for each in firsts]
    (steps, batch, features), hidden = x.shape, weights[1].shape[2]
    g.requires.equal(features, weights[0].shape[2], "the input must have the features of the weights")
    require(not lengths or set(g.sizes(lengths, "lengths")) == {steps}, "sequences of several lengths")

    def in_our_order(rows: Node, first_gate: int = 0) -> Node:
        return g.concat([g.narrow(rows, 0, (first_gate + gate) * hidden, hidden) for gate in gates], 0)

    outputs, lasts = [], []
    for k, is_reversed in enumerate(reversals):
        states = tuple(g.select(each, 0, k) if each else g.full([batch, hidden], 0, x.dtype) for each in firsts)
        for state in states:
            g.requires.equal(state.shape[0], batch, "the input and the state must have one batch")
        w, r = (in_our_order(g.select(each, 0, k)) for each in weights)
        biases = tuple(in_our_order(g.select(bias, 0, k), first) for first in (0, len(gates))) if bias else ()
        y = g(ops.Recurrent(cell, g(ops.Flip(x, (0,))) if is_reversed else x, states, (w, r), biases))
        outputs.append(g(ops.Flip(g.narrow(y, 0, 0, steps), (0,))) if is_reversed else g.narrow(y, 0, 0, steps))
        lasts.append([g.select(y, 0, steps - 1 + each) for each in range(len(states))])
    y = g.stack(outputs, 1)
    return g.permute(y, (2, 0, 1, 3)) if is_batch_first else y, *(
        g.stack(each, is_batch_first) for each in zip(*lasts, strict=True)
    )
