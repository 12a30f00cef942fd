import numpy as np


def moe_route_golden(logits, k):
    wide = logits.astype(np.float64)
    e = np.exp(wide - wide.max(-1, keepdims=True))
    experts = np.argsort(-wide, axis=-1, kind="stable")[:, :k]
    chosen = np.take_along_axis(e / e.sum(-1, keepdims=True), experts, -1)
    return (chosen / chosen.sum(-1, keepdims=True)).astype(logits.dtype), experts


def _normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


moe_route_cases = {
    "4096x64": lambda: {"logits": _normal(4096, 64), "k": 8},
    "ties": {"logits": np.round(_normal(37, 19)), "k": 8},
    "every expert": {"logits": 100 * _normal(5, 8), "k": 8},
    "masked experts": {"logits": np.where(np.arange(19) % 3, -np.inf, _normal(7, 19)).astype(np.float32), "k": 8},
    "no tokens": {"logits": _normal(0, 8), "k": 8},
    "fp16": {"logits": _normal(37, 61, dtype=np.float16), "k": 2},
}
