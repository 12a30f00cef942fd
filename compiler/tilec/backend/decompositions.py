"""How the ops that the table lacks become ops that it has."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.nn import functional

from tilec.backend.graph import aten
from tilec.backend.table import TABLE
from tilec.backend.table.entries import overloads

_BEYOND_THE_CORE = """native_group_norm _native_batch_norm_legit_functional _native_batch_norm_legit.no_stats
    linalg_vector_norm acosh asinh atanh hardsigmoid split_with_sizes upsample_nearest1d upsample_nearest2d
    upsample_bilinear2d upsample_bicubic2d _upsample_nearest_exact2d"""
_MASK_OF_KEYS = 1


@cache
def decompositions() -> dict[Any, Any]:
    """PyTorch's own, but for one. A random op stays whole, so that it draws eager's numbers."""
    known = {**core_aten_decompositions(), **get_decompositions(overloads(_BEYOND_THE_CORE))}
    known[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    return {
        op: rule for op, rule in known.items() if op not in TABLE and torch.Tag.nondeterministic_seeded not in op.tags
    }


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
