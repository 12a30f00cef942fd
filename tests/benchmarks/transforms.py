"""Fourier transforms and linear algebra."""

from functools import partial

import numpy as np
import scipy.fft
import torch
from harness import Race, Row, aligned, normal

import tilec

POINTS, MATRIX_ELEMENTS = 1 << 19, 1 << 18
FOURIER_MEAN_MUST, FOURIER_MEAN_AIM = 1.2, 2.0
SHAPES = {
    **{f"{n}": (POINTS // n, n) for n in (64, 256, 1000, 1009, 1024, 4096)},
    "2^20": (1 << 20,),
    "512x512": (512, 512),
}


def _calling(name, parameters):
    return tilec.loads(f"@jit\ndef k({parameters}):\n    return {name}({parameters})").k


def _fourier(name, shape, dtype):
    x = normal(*shape, dtype=dtype)
    x = x if name[0] == "r" else aligned(x + 1j * normal(*shape, dtype=dtype, seed=1))
    ours, tensor = _calling(name, "x"), torch.from_numpy(x)
    peers = {
        "scipy.fft": partial(getattr(scipy.fft, name), x, workers=torch.get_num_threads()),
        "torch.fft": partial(getattr(torch.fft, name), tensor),
    }
    return Race(partial(ours, x), peers)


def _linalg(name, batch, n):
    a = normal(*batch, n, n, dtype=np.float64)
    a = aligned(a @ a.mT / n + np.eye(n) if name == "cholesky" else a)
    operands = [a, normal(*batch, n, 1, dtype=np.float64)] if name == "solve" else [a]
    peers = {
        "NumPy": partial(getattr(np.linalg, name), *operands),
        "PyTorch": partial(getattr(torch.linalg, name), *map(torch.from_numpy, operands)),
    }
    return Race(partial(_calling(name, "a, b" if name == "solve" else "a"), *operands), peers, tolerance=1e-8)


ROWS = [
    *(
        Row(
            f"{name} {label} fp{dtype().itemsize * 8}",
            partial(_fourier, name + "2" * ("x" in label), shape, dtype),
            0.8,
            2.0,
            ("fourier",),
        )
        for name in ("fft", "rfft")
        for dtype in (np.float32, np.float64)
        for label, shape in SHAPES.items()
    ),
    *(
        Row(
            f"{name} {n}x{n}",
            partial(_linalg, name, (MATRIX_ELEMENTS // n**2,) * (n < 500), n),
            *((3.0, 10.0) if n < 500 else (0.7, 1.0)),
            ("linalg",),
        )
        for name in ("solve", "inv", "cholesky")
        for n in (2, 3, 4, 8, 16, 500)
    ),
]
