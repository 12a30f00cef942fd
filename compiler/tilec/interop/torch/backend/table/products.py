"""Matrix products and attention. After the rewrites, a product's operands may have more axes than ATen allows."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._sympy.functions import FloorDiv

from tilec.interop.torch.backend.graph import Node, is_symbolic
from tilec.interop.torch.backend.table.entries import entry, held
from tilec.interop.torch.backend.writer import Writer, require


@entry("mm bmm", "product")
def _product(k: Writer, a: Node, b: Node) -> str:
    text = f"{k(a)} @ {k(b)}{'.T' * b.is_packed}"
    return k.cast(text) if k.node.dtype is torch.int8 else text


@entry("addmm", "product")
def _addmm(k: Writer, bias: Node, a: Node, b: Node, beta: Any, alpha: Any) -> str:
    """A term whose factor is zero is not read, so its NaNs do not show. Only BLAS treats the product so."""
    require(not any(map(is_symbolic, (alpha, beta))), "a dynamic factor, which may be zero")
    has_product = alpha != 0 or a.dtype not in (torch.float32, torch.float64)
    terms = [(_product(k, a, b), alpha)] if has_product else []
    terms += [(k(bias), beta)] if beta != 0 else []
    text = " + ".join(term + f" * {k(factor, held(a.dtype))}" * (factor != 1) for term, factor in terms)
    return text if has_product else f"expand({text or f'zeros([1], {k.dtype()})'}, {k.shape()})"


class _Attention:
    """Where keys and values have fewer heads, those of the queries get a second axis."""

    def __init__(self, k: Writer, queries: Node, keys: Node) -> None:
        require(queries.rank == 4 and queries.shape[0] == keys.shape[0], "a batch that broadcasts")
        self.k, self.heads, self.groups = k, queries.shape[1], keys.shape[1]
        self.lengths, self.dim, self.dtype = (queries.shape[2], keys.shape[2]), queries.shape[3], queries.dtype

    def by_query(self, x: Node) -> str:
        if self.heads == self.groups:
            return self.k(x)
        if x.rank < 3 or x.shape[1] == 1:
            return f"unsqueeze({self.k(x)}, {min(1, x.rank - 2)})"
        each = FloorDiv(self.heads, self.groups)
        return f"unflatten({self.k(x)}, 1, {self.k([self.groups, int(each) if each.is_Integer else each])})"

    def by_key(self, x: Node) -> str:
        return self.k(x) + "[:, :, None]" * bool(self.heads != self.groups)

    def per_query(self, text: str) -> str:
        return text if self.heads == self.groups else f"flatten({text}, 1, 2)"

    def per_key(self, text: str) -> str:
        return text if self.heads == self.groups else f"sum({text}, 2)"

    def times(self, a: str, b: str) -> str:
        if held(self.dtype) is self.dtype:
            return f"({a} @ {b})"
        return f"matmul({self.k.cast(a, self.dtype)}, {b}, DT_FP32)"

    def scale(self, scale: Any) -> str:
        return f"rsqrt({self.k(self.dim)})" if scale is None else self.k(scale)

    def scores(self, queries: Node, keys: Node, is_causal: bool, mask: Node | None, scale: Any) -> str:
        k = self.k
        text = f"{self.times(self.by_query(queries), self.by_key(keys) + '.mT')} * {self.scale(scale)}"
        scores = k.let("scores", text + (f" + {self.by_query(mask)}" if mask else ""))
        if not is_causal:
            return scores
        rows, columns = (f"arange({k(length)}, dtype=DT_INT32)" for length in self.lengths)
        return k.let("scores", f"where({columns} <= {rows}[:, None], {scores}, -math.inf)")


@entry("_scaled_dot_product_flash_attention_for_cpu", "product")
def _attention(
    k: Writer, q: Node, keys: Node, values: Node, dropout: float, causal: bool, mask: Any, scale: Any
) -> str:
    """A query that may see no key gives zeros."""
    require(dropout == 0, "dropout")
    attention = _Attention(k, q, keys)
    scores = attention.scores(q, keys, causal, mask, scale)
    peak = k.let("peak", f"amax({scores}, -1, keepdim=True)")
    shift = k.let("shift", f"where({peak} == -math.inf, 0, {peak})")
    weights = k.let("weights", f"exp({scores} - {shift})")
    total = k.let("total", f"sum({weights}, -1, keepdim=True)")
    total = k.let("total", f"where({total} == 0, 1, {total})")
    if k.node.index == 1:
        return attention.per_query(f"({shift} + log({total}))[..., 0]")
    text = attention.per_query(f"{attention.times(weights, attention.by_key(values))} * (1 / {total})")
    return text if held(q.dtype) is q.dtype else k.cast(text)


@entry("_scaled_dot_product_flash_attention_for_cpu_backward", "product")
def _attention_backward(
    k: Writer, g: Node, q: Node, keys: Node, values: Node, y: Node, logs: Node, *options: Any
) -> str:
    _, causal, mask, scale = options
    a = _Attention(k, q, keys)
    weights = k.let("weights", f"exp({a.scores(q, keys, causal, mask, scale)} - {a.by_query(logs)}[..., None])")
    if k.node.index == 2:
        return k.cast(a.per_key(a.times(f"{weights}.mT", a.by_query(g))))
    centre = f"sum({k.cast(a.by_query(g), held(q.dtype))} * {a.by_query(y)}, -1, keepdim=True)"
    slopes = k.let(
        "slopes", f"{weights} * ({a.times(a.by_query(g), a.by_key(values) + '.mT')} - {centre}) * {a.scale(scale)}"
    )
    if k.node.index == 1:
        return k.cast(a.per_key(a.times(f"{slopes}.mT", a.by_query(q))))
    return k.cast(a.per_query(a.times(slopes, a.by_key(keys))))
