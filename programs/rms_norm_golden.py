import numpy as np
from ml_dtypes import bfloat16


def rms_norm_golden(x, gamma, eps):
    wide = x.astype(np.float64)
    mean_square = np.square(wide).sum(-1, keepdims=True) / x.shape[-1]
    return (wide / np.sqrt(mean_square + eps) * gamma.astype(np.float64)).astype(x.dtype)


def _normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def _case(x, **rest):
    return {"x": x, "gamma": _normal(x.shape[-1], dtype=x.dtype, seed=1), **rest}


def _undefined_rows():
    x = _normal(6, 37)
    x[0, 0], x[2, 36], x[4, 15] = np.nan, np.nan, np.inf
    return x


rms_norm_cases = {
    "1024x1024": lambda: _case(_normal(1024, 1024)),
    "ragged": _case(_normal(37, 1021)),
    "shorter than a vector": _case(_normal(21, 3)),
    "long rows": lambda: _case(_normal(3, 50257)),
    "one row": _case(_normal(1, 77)),
    "no rows": _case(_normal(0, 5)),
    "no columns": _case(_normal(3, 0)),
    "zeros": _case(np.zeros((3, 37), np.float32)),
    "eps dominates": _case(1e-5 * _normal(5, 37)),
    "large eps": _case(_normal(5, 37), eps=0.5),
    "large values": _case(1e15 * _normal(5, 37)),
    "undefined rows": _case(_undefined_rows()),
    "fp16": _case(_normal(19, 333, dtype=np.float16)),
    "squares beyond fp16": _case(np.full((2, 4096), 300, np.float16)),
    "bf16": _case(_normal(19, 333, dtype=bfloat16)),
    "sum beyond bf16": _case(np.ones((2, 4096), bfloat16)),
    "fp64": _case(_normal(19, 333, dtype=np.float64)),
}
