"""Kernels whose loops, or whose addresses, depend on the data."""

from functools import partial

import numpy as np
import torch
from harness import Race, Row, aligned, as_torch, normal
from torch.nn import functional

import tilec

ITERATIONS = 20


def sinkhorn(spread=1):
    cost = normal(8192, 256)
    cost *= spread

    def plain(exp, cost):
        kernel, (rows, columns) = exp(cost), cost.shape
        v = kernel[0] * 0 + 1
        for _ in range(ITERATIONS):
            u = (1 / rows) / (kernel @ v)
            v = (1 / columns) / (u @ kernel)
        kernel *= u[:, None]
        kernel *= v
        return kernel, ITERATIONS

    peers = {"torch": partial(plain, torch.exp, as_torch(cost)), "numpy": partial(plain, np.exp, cost)}
    return Race(partial(tilec.load("sinkhorn").sinkhorn, cost, -1.0, ITERATIONS), peers)


def bincount(size=1024, distinct=None):
    rng = np.random.default_rng(0)
    x = aligned(rng.integers(distinct or size, size=1 << 23))
    weights = aligned(rng.integers(2, size=len(x)).astype(np.float32))  # whole, so that every library's sums are exact
    peers = {
        "torch": partial(torch.bincount, as_torch(x), as_torch(weights), size),
        "numpy": partial(np.bincount, x, weights, size),
    }
    return Race(partial(tilec.load("bincount").bincount, x, weights, size), peers)


def paged_attention(batch=16, heads=32, groups=8, dim=128, block_size=16, pages=64):
    rng = np.random.default_rng(0)
    q, caches = normal(batch, heads, dim), [normal(batch * pages, block_size, groups, dim, seed=s) for s in range(2)]
    table = rng.permutation(batch * pages).reshape(batch, pages)
    lengths = rng.integers(pages * block_size // 2, pages * block_size, batch)

    def with_torch(q, k_cache, v_cache, table):
        """Sequence by sequence, which gathers and multiplies only what each holds."""
        rows = []
        for query, blocks, length in zip(q, table, lengths, strict=True):
            used = blocks[: -(-length // block_size)]
            k, v = (cache[used].flatten(0, 1)[:length].transpose(0, 1)[None] for cache in (k_cache, v_cache))
            rows.append(functional.scaled_dot_product_attention(query.view(1, groups, -1, dim), k, v).view(heads, dim))
        return torch.stack(rows)

    ours = partial(tilec.load("paged_attention").paged_attention, q, *caches, table, lengths)
    return Race(ours, {"torch": partial(with_torch, *map(as_torch, (q, *caches, table)))})


def moe_route(k=8):
    logits = normal(8192, 64)

    def with_torch(logits):
        best, experts = torch.topk(logits, k)
        return torch.softmax(best, -1), experts

    return Race(partial(tilec.load("moe_route").moe_route, logits, k), {"torch": partial(with_torch, as_torch(logits))})


ROWS = [
    Row("sinkhorn", sinkhorn, 1.3, 2.5),
    Row("bincount", bincount, 1.4, 2.5),
    Row("bincount 2^20 bins", partial(bincount, 1 << 20), 1.0),
    Row("bincount one index", partial(bincount, distinct=1), 1.0),
    Row("paged_attention", paged_attention, 1.0),
    Row("moe_route", moe_route, 1.0),
]

COSTS = [("sinkhorn on 30 times the spread", lambda: (sinkhorn(30).ours, sinkhorn().ours, 1), 1.5)]
