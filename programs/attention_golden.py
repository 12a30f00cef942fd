import numpy as np
from ml_dtypes import bfloat16


def attention_golden(q, k, v, causal):
    """A query that sees no key gives zeros, as in PyTorch."""
    k, v = (np.repeat(t.astype(np.float64), q.shape[1] // t.shape[1], axis=1) for t in (k, v))
    scores = q.astype(np.float64) @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    queries, keys = scores.shape[-2:]
    if causal:
        scores[..., ~np.tri(queries, keys, keys - queries, dtype=bool)] = -np.inf
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    total = weights.sum(-1, keepdims=True)
    return (weights @ v / np.where(total == 0, 1, total)).astype(q.dtype)


def attention_flops(q, k, causal):
    return 4 * q.size * k.shape[2] / (2 if causal else 1)


def _case(queries, keys, causal=False, heads=(2, 2), dim=24, batch=2, dtype=np.float32, scale=1):
    def arguments():
        rng = np.random.default_rng(0)
        q = scale * rng.standard_normal((batch, heads[0], queries, dim))
        k, v = rng.standard_normal((2, batch, heads[1], keys, dim))
        return {"q": q.astype(dtype), "k": k.astype(dtype), "v": v.astype(dtype), "causal": causal}

    return arguments


attention_cases = {
    "2x4x512x64": _case(512, 512, heads=(4, 4), dim=64),
    "ragged": _case(37, 67),
    "several tiles": _case(211, 1031),
    "causal": _case(613, 613, causal=True),
    "shared heads": _case(19, 37, causal=True, heads=(6, 2)),
    "fewer queries than keys": _case(5, 601, causal=True),
    "more queries than keys": _case(211, 7, causal=True),
    "sharp": _case(37, 601, scale=8),
    "no queries": _case(0, 5),
    "no keys": _case(3, 0),
    "bf16": _case(37, 67, causal=True, dtype=bfloat16),
}
