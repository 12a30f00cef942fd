"""Replaces the calls in Dynamo's graph that PyTorch's own trace would take apart before the backend sees them.

It would unroll the steps of an LSTM or a GRU, and make `interpolate` a series of gathers. For inference each becomes a
custom op instead. It would also make `one_hot` a comparison, in which a class out of range gives zeros.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from tilec.interop.torch.backend.aten import overload


def with_whole_ops(module: Any) -> None:
    calls = [node for node in module.graph.nodes if node.op == "call_function" and node.target in REPLACEMENTS]
    for call in calls:
        call.target, *first = REPLACEMENTS[call.target]
        call.args = (*first, *call.args)
    if calls:
        module.recompile()


def _needs_gradients(*tensors: Any) -> bool:
    return torch.is_grad_enabled() and any(t.requires_grad for t in tensors)


def _one_hot(tensor: Any, num_classes: Any = -1) -> Any:
    if num_classes < 0 or tensor.dtype is not torch.int64:
        return functional.one_hot(tensor, num_classes)
    return tensor.new_zeros([*tensor.shape, num_classes]).scatter(-1, tensor[..., None], 1)


def _interpolate_in_eager(x: Any, size: list[Any], scales: list[float] | None, mode: str, corners: Any) -> Any:
    """What `graph.ops.Interpolate` computes."""
    return functional.interpolate(x, None if scales else size, scales, mode, corners)


_INTERPOLATE_SCHEMA = "(Tensor x, SymInt[] size, float[]? scales, str mode, bool? corners) -> Tensor"
torch.library.custom_op(
    "tilec::interpolate", _interpolate_in_eager, mutates_args=(), schema=_INTERPOLATE_SCHEMA
).register_fake(_interpolate_in_eager)
INTERPOLATE = torch.ops.tilec.interpolate.default


def _interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    traced = functional.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    scales = scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor] * (input.ndim - 2)
    scales = [] if scale_factor is None or recompute_scale_factor else scales
    is_plain = input.is_cpu and not torch.is_autocast_enabled("cpu")
    has_numbers = all(isinstance(scale, int | float) for scale in scales)
    if not (is_plain and has_numbers) or _needs_gradients(input) or antialias or mode in ("area", "lanczos"):
        return traced
    return INTERPOLATE(input, traced.shape[2:], list(map(float, scales)) or None, mode, align_corners)


def _recurrent_in_eager(cell: str, x: Any, states: list[Any], parameters: list[Any]) -> Any:
    """What `graph.ops.Recurrent` computes."""
    hx, options = [state[None] for state in states], (len(parameters) == 4, 1, 0.0, False, False, False)
    if cell == "gru":
        return torch.gru(x, hx[0], parameters, *options)[0].contiguous()
    outputs, _, last_c = torch.lstm(x, hx, parameters, *options)
    return torch.cat([outputs, last_c])


_RECURRENT_SCHEMA = "(str cell, Tensor x, Tensor[] states, Tensor[] parameters) -> Tensor"
torch.library.custom_op(
    "tilec::recurrent_layer", _recurrent_in_eager, mutates_args=(), schema=_RECURRENT_SCHEMA
).register_fake(lambda _, x, states, __: x.new_empty(x.shape[0] + len(states) - 1, *states[0].shape))
RECURRENT_LAYER = torch.ops.tilec.recurrent_layer.default


def _by_layers(cell: str, *arguments: Any, otherwise: Any = None, **keywords: Any) -> Any:
    if keywords or not isinstance(arguments[3], bool):  # The other overload takes a packed sequence.
        return getattr(torch, cell)(*arguments, **keywords)
    x, hx, parameters, has_biases, layers, dropout, train, is_bidirectional, batch_first = arguments
    states, directions, each = list(hx) if cell == "lstm" else [hx], 1 + is_bidirectional, 4 if has_biases else 2
    tensors, has_projections = (x, *states, *parameters), len(parameters) != layers * directions * each
    is_mixed = torch.is_autocast_enabled("cpu") or any(t.dtype != x.dtype for t in tensors)
    if _needs_gradients(*tensors) or has_projections or is_mixed or (dropout and train) or 0 in x.shape:
        return (otherwise or getattr(torch, cell))(*arguments)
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


def _linalg_in_eager(function: str, a: Any, b: Any) -> Any:
    """What `graph.ops.Linalg` computes."""
    others = [] if b is None else [b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:])]
    return getattr(torch.linalg, function)(a, *others).contiguous()


def _linalg_result(_: str, a: Any, b: Any) -> Any:
    return a.new_empty(a.shape if b is None else (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))


torch.library.custom_op(
    "tilec::linalg", _linalg_in_eager, mutates_args=(), schema="(str function, Tensor a, Tensor? b) -> Tensor"
).register_fake(_linalg_result)
LINALG = torch.ops.tilec.linalg.default


def _checked_linalg(function: str, *operands: Any, otherwise: Any = None, **options: Any) -> Any:
    """PyTorch's trace would make it a factorisation that reports failure as a number, and a check of that."""
    is_plain = len(operands) == 1 + (function == "solve") and not options and not torch.is_autocast_enabled("cpu")
    is_plain = is_plain and all(x.is_cpu and x.dtype is operands[0].dtype for x in operands)
    if not is_plain or _needs_gradients(*operands):
        return (otherwise or getattr(torch.linalg, function))(*operands, **options)
    a, b = operands[0], operands[1] if function == "solve" else None
    is_vectors = b is not None and (b.ndim == 1 or b.shape == a.shape[:-1])
    rows = b.shape[-2 + is_vectors] if b is not None and b.ndim else None
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or (b is not None and rows != a.shape[-1]):  # Eager says what is wrong.
        return (otherwise or getattr(torch.linalg, function))(*operands)
    result = LINALG(function, a, operands[1][..., None] if is_vectors else b)
    return result[..., 0] if is_vectors else result.mT.contiguous().mT  # as LAPACK lays it out


_CHECKED_LINALG = ("solve", "inv", "cholesky")
REPLACEMENTS: dict[Any, tuple[Any, ...]] = {
    functional.one_hot: (_one_hot,),
    functional.interpolate: (_interpolate,),
    torch.lstm: (_by_layers, "lstm"),
    torch.gru: (_by_layers, "gru"),
    **{getattr(torch.linalg, name): (_checked_linalg, name) for name in _CHECKED_LINALG},
}
"""The function to call instead, and its first arguments."""


def _upsampled(mode: str, x: Any, size: Any, *options: Any) -> Any:
    *corners, scales = options
    sizes = size or [
        torch.sym_int(n * (int(by) if by == int(by) else by)) for n, by in zip(x.shape[2:], scales, strict=True)
    ]
    return INTERPOLATE(x, sizes, scales, mode, corners[0] if corners else None)


def _in_layers(cell: str, *arguments: Any) -> Any:
    return _by_layers(cell, *arguments, otherwise=lambda *_: NotImplemented)


_UPSAMPLERS = {
    **{f"upsample_nearest{count}d": "nearest" for count in (1, 2, 3)},
    **{f"_upsample_nearest_exact{count}d": "nearest-exact" for count in (1, 2, 3)},
    **{
        f"upsample_{mode}{count}d": mode
        for mode, count in (("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3))
    },
}
EXPORT_DECOMPOSITIONS: dict[Any, Any] = {
    overload("one_hot"): lambda x, classes=-1: NotImplemented if classes < 0 else _one_hot(x, classes),
    **{overload(f"{cell}.input"): partial(_in_layers, cell) for cell in ("lstm", "gru")},
    **{
        overload(f"linalg_{name}"): partial(_checked_linalg, name, otherwise=lambda *_, **__: NotImplemented)
        for name in _CHECKED_LINALG
    },
    **{overload(f"{name}.vec"): partial(_upsampled, mode) for name, mode in _UPSAMPLERS.items()},
}
"""The same for `torch.export`, whose graph has these as ATen's ops."""
