"""How the ops that the table lacks become ops that it has."""

from __future__ import annotations

from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch.nn import functional

from tilec.interop.torch import private
from tilec.interop.torch.backend import training
from tilec.interop.torch.backend.aten import SYMBOLIC, aten, overload, overloads, traced_value
from tilec.interop.torch.backend.converters import CONVERTERS
from tilec.interop.torch.backend.refusals import refusal

_BEYOND_THE_CORE = """_native_batch_norm_legit_functional _native_batch_norm_legit.no_stats linalg_vector_norm
    hardsigmoid"""
_MASK_OF_KEYS = 1


@cache
def decompositions() -> dict[Any, Any]:
    """PyTorch's own, where they mean what eager does. A random op stays whole, so that it draws eager's numbers."""
    known = private.pytorch_decompositions(overloads(_BEYOND_THE_CORE))
    known[overload("_transformer_encoder_layer_fwd")] = _encoder_layer
    known[aten.split_with_sizes.default] = _split
    known[aten.select_scatter.default] = _select_scatter
    for op in overloads("index_add index_copy max_unpool2d max_unpool3d"):
        known[op] = partial(_without_negative_positions, known[op], 1 if "unpool" in op.__name__ else 2)
    for op in overloads("index_fill.int_Scalar index_fill.int_Tensor"):
        known[op] = partial(_with_positions_from_the_start, known[op])
    for op in overloads("addr baddbmm"):
        known[op] = partial(_unless_alpha_may_be_zero, known[op])
    kept = (op for op in known if op not in CONVERTERS and torch.Tag.nondeterministic_seeded not in op.tags)
    rules = {op: partial(_unless_refused, op, known[op]) for op in kept} | training.DECOMPOSITIONS
    return rules | {op: partial(_without_alpha, op) for op in overloads("add.Tensor sub.Tensor")}


def _without_alpha(op: Any, x: Any, other: Any, *, alpha: Any = 1) -> Any:
    """PyTorch drops `alpha` when it makes a tensor of a float that has become an input."""
    is_at_risk = isinstance(other, torch.SymFloat) and (isinstance(alpha, SYMBOLIC) or alpha != 1)
    return op(x, other * alpha) if is_at_risk else NotImplemented


def _unless_refused(op: Any, rule: Any, /, *args: Any, **kwargs: Any) -> Any:
    return NotImplemented if not private.is_mutating(op) and refusal(op, args, kwargs) else rule(*args, **kwargs)


def _unless_alpha_may_be_zero(rule: Any, *args: Any, **kwargs: Any) -> Any:
    """Whether a NaN in the product then shows depends on the routine that eager calls."""
    alpha = kwargs.get("alpha", 1)
    return NotImplemented if isinstance(alpha, SYMBOLIC) or alpha == 0 else rule(*args, **kwargs)


def _without_negative_positions(rule: Any, place: int, *args: Any, **kwargs: Any) -> Any:
    """The rule ends in `index_put`, which would count them from the end."""
    positions = torch.where(args[place] < 0, torch.iinfo(args[place].dtype).max, args[place])
    return rule(*args[:place], positions, *args[place + 1 :], **kwargs)


def _with_positions_from_the_start(rule: Any, x: Any, dim: int, index: Any, value: Any) -> Any:
    """Eager counts a negative one from the end here, but the rule goes by way of `index_copy`."""
    return rule(x, dim, torch.where(index < 0, index + (x.shape[dim] if x.ndim else 1), index), value)


def _split(x: Any, sizes: list[Any], dim: int = 0) -> Any:
    """PyTorch's rule gives `as_strided` the storage offset of the call that was traced."""
    if any(traced_value(size) is None for size in sizes):
        return NotImplemented
    return [aten.slice(x, dim, start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def _select_scatter(x: Any, part: Any, dim: int, index: Any) -> Any:
    """PyTorch's rule gives a dense result, where eager's lies in its storage as x does."""
    if traced_value(index) is None:
        return NotImplemented
    start = index if index >= 0 else index + x.shape[dim]
    return aten.slice_scatter(x, part.unsqueeze(dim), dim, start, start + 1)


def _encoder_layer(x: Any, width: int, heads: int, *arguments: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls in inference. Any element of its mask that is not zero hides a key."""
    attention, (uses_gelu, norms_first, eps) = arguments[:4], arguments[4:7]
    norms, network, (mask, mask_kind) = arguments[7:11], arguments[11:15], (*arguments[15:], None, None)[:2]
    if x.is_nested or x.ndim != 3:
        return NotImplemented

    def attend(x: Any) -> Any:
        q, k, v = functional.linear(x, *attention[:2]).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        seen = None if mask is None else (mask[:, None, None] if mask_kind == _MASK_OF_KEYS else mask) == 0
        mixed = functional.scaled_dot_product_attention(q, k, v, seen)
        if seen is not None:
            mixed = torch.where(seen.any(-1, keepdim=True), mixed, torch.nan)
        return functional.linear(mixed.transpose(1, 2).flatten(2), *attention[2:])

    def feed_forward(x: Any) -> Any:
        hidden = functional.linear(x, *network[:2])
        return functional.linear(functional.gelu(hidden) if uses_gelu else hidden.relu(), *network[2:])

    for step, norm in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norms_first:
            x = x + step(functional.layer_norm(x, [width], norm[0], norm[1], eps))
        else:
            x = functional.layer_norm(x + step(x), [width], norm[0], norm[1], eps)
    return x.contiguous()
