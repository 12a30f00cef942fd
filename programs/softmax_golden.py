import numpy as np
from ml_dtypes import bfloat16


def softmax_golden(x):
    wide = x.astype(np.float64)
    e = np.exp(wide - wide.max(-1, keepdims=True, initial=-np.inf))
    return (e / e.sum(-1, keepdims=True)).astype(x.dtype)


def _normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def _masked():
    x = _normal(19, 37)
    x[np.triu_indices(19, 1, 37)] = -np.inf
    x[0] = [-np.inf] * 35 + [1, 1]
    return x


def _undefined_rows():
    """Rows 0, 2, 4 and 6 give NaN, which must not reach their neighbours."""
    x = _normal(8, 37)
    x[0], x[2, 0], x[4, 36], x[6, 15] = -np.inf, np.nan, np.nan, np.inf
    return x


softmax_cases = {
    "1024x1024": lambda: {"x": _normal(1024, 1024)},
    "ragged": {"x": _normal(37, 1021)},
    "shorter than a vector": {"x": _normal(21, 3)},
    "long rows": lambda: {"x": _normal(3, 50257)},
    "transposed": {"x": _normal(45, 37).T},
    "one column": {"x": _normal(5, 1)},
    "no rows": {"x": _normal(0, 5)},
    "no columns": {"x": _normal(3, 0)},
    "large values": {"x": np.array([[1000, 1001], [-1000, -1001], [1.1e12, 2.3e12]], np.float32)},
    "lowest finite values": {"x": np.full((2, 3), np.finfo(np.float32).min)},
    "widely spread": {"x": 30 * _normal(19, 100)},
    "masked with -inf": {"x": _masked()},
    "undefined rows": {"x": _undefined_rows()},
    "fp16": {"x": _normal(19, 333, dtype=np.float16)},
    "bf16": {"x": _normal(19, 333, dtype=bfloat16)},
    "fp64": {"x": _normal(19, 333, dtype=np.float64)},
}
