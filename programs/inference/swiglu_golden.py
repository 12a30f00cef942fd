import numpy as np
from ml_dtypes import bfloat16


def swiglu_golden(gate, up):
    wide = gate.astype(np.float64)
    sigmoid = 1 / (1 + np.exp(-wide))
    return (wide * sigmoid * up.astype(np.float64)).astype(gate.dtype)


def _normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def _case(gate):
    return {"gate": gate, "up": _normal(*gate.shape, dtype=gate.dtype, seed=1)}


def _tiled(*values):
    return np.resize(np.array(values, np.float32), (3, 37))


def _halves():
    gate, up = np.split(_normal(19, 2 * 333), 2, axis=-1)
    return {"gate": gate, "up": up}


swiglu_cases = {
    "1024x1024": lambda: _case(_normal(1024, 1024)),
    "ragged": _case(_normal(37, 1021)),
    "shorter than a vector": _case(_normal(21, 3)),
    "halves of one matrix": _halves,
    "one row": _case(_normal(1, 77)),
    "no rows": _case(_normal(0, 5)),
    "no columns": _case(_normal(3, 0)),
    "saturated": _case(_tiled(-200, -89, -20, 20, 89, 200, 1e30)),
    "tiny": _case(1e-20 * _normal(3, 37)),
    "not finite": _case(_tiled(np.inf, -np.inf, np.nan, 0.0, 1.0)),
    "fp16": _case(_normal(19, 333, dtype=np.float16)),
    "bf16": _case(_normal(19, 333, dtype=bfloat16)),
    "fp64": _case(_normal(19, 333, dtype=np.float64)),
}
