import numpy as np
from ml_dtypes import bfloat16

subs_tolerance = subs_scalars_tolerance = "bitwise"


def subs_golden(x, scalar, scalar_first):
    scalar = _cast(scalar, x.dtype)
    return _difference(scalar, x) if scalar_first else _difference(x, scalar)


def subs_scalars_golden(y, a, b):
    return {"y": np.full(y.shape, _difference(_cast(a, y.dtype), _cast(b, y.dtype)), y.dtype)}


def _cast(scalar, dtype):
    return np.array(scalar).astype(dtype)


def _difference(a, b):
    """For the narrower floats, fp64 has so many more digits that rounding twice equals rounding once."""
    wide = np.int64 if a.dtype.kind in "iu" else np.float64
    return (a.astype(wide) - b.astype(wide)).astype(a.dtype)


def _normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(0, 4, shape).astype(dtype)


def _numbered_rows(columns):
    return np.array([[1] * columns, [2] * columns], np.float16)


def _special_values():
    return np.resize(np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 3.4e38], np.float32), 37)


subs_cases = {
    "1024x1024": lambda: {"x": _normal(1024, 1024), "scalar": 2.0},
    "x - 2, fp16": {"x": _numbered_rows(32), "scalar": 2.0},
    "2 - x, fp16": {"x": _numbered_rows(4), "scalar": 2.0, "scalar_first": True},
    "4000 - x": {"x": np.arange(1, 3841, dtype=np.float32), "scalar": 4000.0, "scalar_first": True},
    "ragged": {"x": _normal(37, 1021), "scalar": 0.1},
    "strided": {"x": _normal(40, 70)[::-2, ::3], "scalar": 0.1},
    "no rows": {"x": _normal(0, 5), "scalar": 2.0},
    "no columns": {"x": _normal(3, 0), "scalar": 2.0},
    "signed zeros and subnormals": {"x": _special_values(), "scalar": 0.0, "scalar_first": True},
    "infinite scalar": {"x": _special_values(), "scalar": np.inf, "scalar_first": True},
    "scalar rounded to fp16": {"x": _normal(5, 33, dtype=np.float16), "scalar": 2049.0},
    "rank 3, bf16": {"x": _normal(3, 5, 19, dtype=bfloat16), "scalar": 0.1},
    "rank 4, fp64": {"x": _normal(2, 1, 3, 19, dtype=np.float64), "scalar": 0.1},
    "wrapping, int32": {"x": np.arange(-(2**31), 19 - 2**31, dtype=np.int32), "scalar": 7},
}

subs_scalars_cases = {
    "2 - 1, fp16": {"y": np.zeros((2, 4), np.float16), "a": 2.0, "b": 1.0},
    "scalars rounded to fp16": {"y": np.zeros((3, 35), np.float16), "a": 2049.0, "b": 2047.0},
    "no rows": {"y": np.zeros((0, 4), np.float16), "a": 2.0, "b": 1.0},
    "2 - 2 is +0": {"y": np.ones(1021, np.float32), "a": 2.0, "b": 2.0},
}
