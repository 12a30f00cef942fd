import numpy as np


def _log_shares(x):
    shifted = x.astype(np.float64) - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def norm_golden(x, weight, bias):
    wide = x.astype(np.float64)
    normed = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + 1e-5)
    return (normed * weight + bias).astype(x.dtype)


def gated_golden(gate, up):
    return (gate / (1 + np.exp(-gate.astype(np.float64))) * up).astype(gate.dtype)


def attend_golden(q, k, v):
    scores = np.einsum("bqhd,bkhd->bhqk", q.astype(np.float64), k) / np.sqrt(q.shape[-1])
    shares = np.exp(_log_shares(np.where(np.tri(q.shape[1]), scores, -np.inf)))
    return np.einsum("bhqk,bkhd->bqhd", shares, v).astype(q.dtype)


def cross_entropy_golden(logits, labels):
    return float(-_log_shares(logits)[np.arange(len(labels)), labels].mean())


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


norm_cases = {"ragged": {"x": _normal(3, 7, 45), **dict(zip(("weight", "bias"), _normal(2, 45), strict=True))}}
gated_cases = {"ragged": dict(zip(("gate", "up"), _normal(2, 3, 7, 45), strict=True))}
attend_cases = {"ragged": dict(zip("qkv", _normal(3, 2, 37, 3, 20), strict=True))}
cross_entropy_cases = {"ragged": {"logits": _normal(21, 45), "labels": np.arange(21) * 7 % 45}}
