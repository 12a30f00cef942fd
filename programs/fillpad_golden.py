import numpy as np
from ml_dtypes import bfloat16

fillpad_tolerance = "bitwise"


def fillpad_golden(x, valid_shape, value):
    y = np.full(x.shape, _converted(value, x.dtype), x.dtype)
    box = tuple(slice(max(extent, 0)) for extent in valid_shape)
    y[box] = x[box]
    return y


def _converted(value, dtype):
    """As by `cast`: a float becomes an integer by truncating and saturating, with NaN giving 0."""
    if dtype.kind in "iu" and isinstance(value, float):
        return int(np.clip(np.nan_to_num(value), np.iinfo(dtype).min, np.iinfo(dtype).max))
    return np.array(value).astype(dtype)


def _uniform(*shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(0, 10, shape).astype(dtype)


def _special_values():
    return np.resize(np.array([-0.0, np.inf, -np.inf, np.nan, 1e-45, 3.4e38, 1], np.float32), (32, 32))


fillpad_cases = {
    "500x1000 of 512x1024": lambda: {"x": _uniform(512, 1024), "valid_shape": (500, 1000), "tile_shape": (16, 1024)},
    "16x16 of 32x32": {"x": _uniform(32, 32), "valid_shape": (16, 16)},
    "20x24 of 32x32": {"x": _uniform(32, 32), "valid_shape": (20, 24)},
    "8x8 of 16x16": {"x": _uniform(16, 16), "valid_shape": (8, 8), "tile_shape": (8, 8)},
    "non-zero value": {"x": _uniform(32, 32), "valid_shape": (20, 24), "value": -2.5},
    "infinite value": {"x": _uniform(32, 32), "valid_shape": (20, 24), "value": -np.inf},
    "negative zero value": {"x": _uniform(32, 32), "valid_shape": (20, 24), "value": -0.0},
    "special values copied": {"x": _special_values(), "valid_shape": (20, 24)},
    "ragged": {"x": _uniform(37, 45), "valid_shape": (20, 24), "value": -2.5},
    "valid box past the end": {"x": _uniform(19, 21), "valid_shape": (20, 24), "value": -2.5},
    "no rows": {"x": _uniform(0, 32), "valid_shape": (20, 24)},
    "no columns": {"x": _uniform(32, 0), "valid_shape": (20, 24)},
    "nothing valid, fp64": {"x": _uniform(17, 19, dtype=np.float64), "valid_shape": (0, 5), "value": 0.1},
    "fp16": {"x": _uniform(37, 45, dtype=np.float16), "valid_shape": (33, 1), "value": np.inf},
    "bf16": {"x": _uniform(37, 45, dtype=bfloat16), "valid_shape": (1, 31), "value": 0.1},
    "int8": {"x": _uniform(37, 45, dtype=np.int8), "valid_shape": (20, 24), "value": -7},
}
