import numpy as np
from ml_dtypes import bfloat16


def matmul_golden(a, b, b_trans):
    product = a.astype(np.float64) @ (b.swapaxes(-1, -2) if b_trans else b).astype(np.float64)
    return product.astype(np.int32 if a.dtype == np.int8 else a.dtype)


def matmul_tolerance(a):
    """Sums that cancel keep the rounding errors of their terms."""
    return {"atol": 1e-6 * a.shape[-1]} if a.dtype == np.float32 else None


def matmul_flops(a, b, b_trans):
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return 2 * np.prod(batch) * a.shape[-2] * a.shape[-1] * b.shape[-2 if b_trans else -1]


def _random(shape, dtype, seed):
    rng = np.random.default_rng(seed)
    return rng.integers(-128, 128, shape, dtype) if dtype is np.int8 else rng.standard_normal(shape).astype(dtype)


def _case(m, k, n, dtype=np.float32, b_trans=False):
    return lambda: {
        "a": _random((m, k), dtype, 0),
        "b": _random((n, k) if b_trans else (k, n), dtype, 1),
        "b_trans": b_trans,
    }


matmul_cases = {
    "512x512x512": _case(512, 512, 512),
    "primes": _case(67, 131, 97),
    "transposed": _case(67, 131, 97, b_trans=True),
    "one row": _case(1, 301, 131, b_trans=True),
    "three rows": _case(3, 301, 131),
    "no rows": _case(0, 5, 3),
    "no depth": _case(2, 0, 2),
    "batches that broadcast": {"a": _random((3, 1, 7, 19), np.float32, 0), "b": _random((2, 19, 5), np.float32, 1)},
    "fp64": _case(37, 131, 41, np.float64),
    "fp16": _case(37, 131, 71, np.float16),
    "bf16": _case(37, 131, 71, bfloat16, b_trans=True),
    "int8": _case(37, 131, 71, np.int8),
    "int8 at its extremes": {"a": np.full((7, 4099), -128, np.int8), "b": np.full((4099, 19), -128, np.int8)},
}
