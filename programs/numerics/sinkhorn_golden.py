import numpy as np
from ml_dtypes import bfloat16


def _log_sum_exp(t, axis):
    peak = t.max(axis, keepdims=True)
    return peak + np.log(np.exp(t - peak).sum(axis, keepdims=True))


def sinkhorn_golden(cost, tol, max_iter):
    """The same iteration on logarithms, in fp64."""
    wide, (rows, columns) = cost.astype(np.float64), cost.shape
    if not cost.size:
        return cost.copy(), 0
    log_v, iterations, done = np.zeros((1, columns)), 0, False
    while not done:
        log_u = -np.log(rows) - _log_sum_exp(wide + log_v, 1)
        log_excess = _log_sum_exp(wide + log_u + log_v, 0) + np.log(columns)
        log_v -= log_excess
        iterations += 1
        done = np.abs(np.expm1(log_excess)).max() <= tol or iterations == max_iter
    return np.exp(wide + log_u + log_v).astype(cost.dtype), iterations


def sinkhorn_tolerance(cost):
    return {"rtol": 1e-4} if cost.dtype == np.float32 else None


A = np.array([(45, 48), (65, 68), (68, 10), (84, 22), (37, 71), (13, 59), (66, 40), (47, 82)], np.float32)


def _normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


sinkhorn_cases = {
    "2048x256": lambda: {"cost": _normal(2048, 256), "tol": -1.0, "max_iter": 20},
    "all ones": {"cost": np.ones((48, 2), np.float32), "tile_rows": 1959},
    "all ones in fp16": {"cost": np.ones((48, 2), np.float16), "tile_rows": 1959},
    "A": {"cost": A, "tile_rows": 3},
    "A + 916": {"cost": A + 916},
    "A - 100": {"cost": A - 100},
    "40 A": {"cost": 40 * A},
    "A + (0, 200)": {"cost": A + np.float32([0, 200])},
    "one column far ahead": {"cost": np.float32([(1000, 0), (1000, 0)])},
    "stopped on a leap": {"cost": A + np.float32([0, 200]), "max_iter": 1},
    "widely spread": {"cost": 30 * _normal(211, 37), "tol": -1.0, "max_iter": 50},
    "bf16": {"cost": _normal(67, 19, dtype=bfloat16)},
    "no rows": {"cost": _normal(0, 5)},
}
