import numpy as np


def bincount_golden(x, weights, size):
    if weights is None:
        return np.bincount(x, minlength=size).astype(np.int64)
    bins = np.zeros(size, np.float64 if weights.dtype.kind == "f" else weights.dtype)
    np.add.at(bins, x, weights)
    return bins.astype(weights.dtype)


def _random(count, size, dtype):
    def arguments():
        rng = np.random.default_rng(0)
        weights = dtype and (rng.random(count) * 1000).astype(dtype)
        return {"x": rng.integers(size, size=count), "weights": weights, "size": size}

    return arguments


X = np.array([0, 1, 1, 3])

bincount_cases = {
    "a million": _random(1 << 20, 1024, np.float32),
    "counts": {"x": X, "weights": None, "size": 5},
    "fp32": {"x": X, "weights": np.array([0.5, 1, 2, 4], np.float32), "size": 4},
    "fp64": {"x": X, "weights": np.array([0.5, 1, 2, 4]), "size": 4},
    "empty": {"x": X[:0], "weights": None, "size": 3},
    "int32": _random(100_003, 37, np.int32),
    "int64": _random(1021, 100_003, np.int64),
}
