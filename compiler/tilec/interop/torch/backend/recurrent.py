"""Keeps each layer of an LSTM or a GRU as one op in inference. PyTorch's own trace would unroll its steps."""

from __future__ import annotations

from typing import Any

import torch

_CELLS = {torch.lstm: "lstm", torch.gru: "gru"}


def _in_eager(cell: str, x: Any, states: list[Any], parameters: list[Any]) -> Any:
    """What `graph.ops.Recurrent` computes."""
    hx, options = [state[None] for state in states], (len(parameters) == 4, 1, 0.0, False, False, False)
    if cell == "gru":
        return torch.gru(x, hx[0], parameters, *options)[0].contiguous()
    outputs, _, last_c = torch.lstm(x, hx, parameters, *options)
    return torch.cat([outputs, last_c])


_SCHEMA = "(str cell, Tensor x, Tensor[] states, Tensor[] parameters) -> Tensor"
_layer = torch.library.custom_op("tilec::recurrent_layer", _in_eager, mutates_args=(), schema=_SCHEMA)
_layer.register_fake(lambda _, x, states, __: x.new_empty(x.shape[0] + len(states) - 1, *states[0].shape))
RECURRENT_LAYER = torch.ops.tilec.recurrent_layer.default


def with_whole_recurrent_layers(module: Any) -> None:
    calls = [node for node in module.graph.nodes if node.op == "call_function" and node.target in _CELLS]
    for call in calls:
        call.target, call.args = _by_layers, (_CELLS[call.target], *call.args)
    if calls:
        module.recompile()


def _by_layers(cell: str, *arguments: Any, **keywords: Any) -> Any:
    if keywords or not isinstance(arguments[3], bool):  # The other overload takes a packed sequence.
        return getattr(torch, cell)(*arguments, **keywords)
    x, hx, parameters, has_biases, layers, dropout, train, is_bidirectional, batch_first = arguments
    states, directions, each = list(hx) if cell == "lstm" else [hx], 1 + is_bidirectional, 4 if has_biases else 2
    tensors, has_projections = (x, *states, *parameters), len(parameters) != layers * directions * each
    needs_gradients = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    is_mixed = torch.is_autocast_enabled("cpu") or any(t.dtype != x.dtype for t in tensors)
    if needs_gradients or has_projections or is_mixed or (dropout and train) or 0 in x.shape:
        return getattr(torch, cell)(*arguments)
    x, lasts = x.transpose(0, 1) if batch_first else x, []
    length = x.shape[0]
    for layer in range(layers):
        halves = []
        for at in range(layer * directions, (layer + 1) * directions):
            is_reversed, own = at % directions, list(parameters[at * each : (at + 1) * each])
            y = RECURRENT_LAYER(cell, x.flip(0) if is_reversed else x, [state[at] for state in states], own)
            halves.append(y[:length].flip(0) if is_reversed else y[:length])
            lasts.append(y[length - 1 :])
        x = torch.cat(halves, 2)
    return x.transpose(0, 1) if batch_first else x, *(torch.stack([y[k] for y in lasts]) for k in range(len(states)))
