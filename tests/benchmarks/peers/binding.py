"""Binds a formula to its inputs, as a call without arguments."""

from functools import partial

import numba
from harness import as_torch, compiled

_OPTIONS = {"fastmath": True, "error_model": "numpy", "cache": True}
threaded, serial = numba.njit(parallel=True, **_OPTIONS), numba.njit(**_OPTIONS)


def spellings(arrays, *, torch=None, fused=None, numpy=None, numba=None):
    """`fused` is for torch.compile, if that does better with another formula than eager PyTorch. False omits it."""
    tensors = [as_torch(array) for array in arrays]
    fused = torch if fused is None else fused
    formulas = {
        "torch": (torch, tensors),
        "torch.compile": (fused and compiled(fused), tensors),
        "numpy": (numpy, arrays),
        "Numba": (numba, arrays),
    }
    return {name: partial(formula, *inputs) for name, (formula, inputs) in formulas.items() if formula}
