import math

import numpy as np


def linear_gelu_golden(x, w, bias):
    t = x.astype(np.float64) @ w.astype(np.float64) + bias.astype(np.float64)
    return (0.5 * t * (1 + np.vectorize(math.erf, otypes=[float])(t / math.sqrt(2)))).astype(x.dtype)


def linear_gelu_flops(x, w):
    return 2 * len(x) * w.size


def _case(m, k, n, dtype=np.float32):
    rng = np.random.default_rng(0)
    x, w, bias = rng.standard_normal((m, k)), rng.standard_normal((k, n)) / math.sqrt(k or 1), rng.standard_normal(n)
    return {"x": x.astype(dtype), "w": w.astype(dtype), "bias": bias.astype(dtype)}


linear_gelu_cases = {
    "256x512x512": lambda: _case(256, 512, 512),
    "primes": _case(67, 131, 97),
    "several blocks each way": lambda: _case(521, 37, 523),
    "two rows": _case(2, 131, 97),
    "no rows": _case(0, 5, 3),
    "no depth": _case(3, 0, 5),
    "fp16": _case(19, 67, 71, np.float16),
}
