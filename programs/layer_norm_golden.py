import numpy as np
from ml_dtypes import bfloat16


def layer_norm_golden(x, gamma, beta, eps):
    wide = x.astype(np.float64)
    centred = wide - wide.sum(-1, keepdims=True) / x.shape[-1]
    variance = np.square(centred).sum(-1, keepdims=True) / x.shape[-1]
    return (centred / np.sqrt(variance + eps) * gamma.astype(np.float64) + beta.astype(np.float64)).astype(x.dtype)


def _normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def _case(x, **rest):
    gamma, beta = _normal(2, x.shape[-1], dtype=x.dtype, seed=1)
    return {"x": x, "gamma": gamma, "beta": beta, **rest}


def _far_from_zero():
    """The mean is exact in fp32, but the mean of squares minus the squared mean loses the whole variance."""
    return np.tile(np.array([10000, 10001, 10002, 10005], np.float32), (3, 16))


def _undefined_rows():
    x = _normal(6, 37)
    x[0, 0], x[2, 36], x[4, 15] = np.nan, np.nan, np.inf
    return x


layer_norm_cases = {
    "1024x1024": lambda: _case(_normal(1024, 1024)),
    "ragged": _case(_normal(37, 1021)),
    "shorter than a vector": _case(_normal(21, 3)),
    "long rows": lambda: _case(_normal(3, 50257)),
    "one column": _case(_normal(5, 1)),
    "no rows": _case(_normal(0, 5)),
    "no columns": _case(_normal(3, 0)),
    "constant rows": _case(np.full((3, 32), 7, np.float32)),
    "far from zero": _case(_far_from_zero()),
    "large eps": _case(_normal(5, 37), eps=0.5),
    "undefined rows": _case(_undefined_rows()),
    "fp16": _case(_normal(19, 333, dtype=np.float16)),
    "squares beyond fp16": _case((300 * _normal(3, 1021)).astype(np.float16)),
    "bf16": _case(_normal(19, 333, dtype=bfloat16)),
    "fp64": _case(_normal(19, 333, dtype=np.float64)),
}
