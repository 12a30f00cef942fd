"""Kernels that are bound by memory: elementwise ones, and those over the rows of a matrix."""

from functools import partial

import numpy as np
import torch
from harness import Race, Row, as_torch, compiled, normal
from other_compilers import halide_rms_norm, halide_softmax, numba_rms_norm, numba_softmax
from torch.nn import functional

import tilec

ROUND, RAGGED = (4096, 1024), (4093, 1021)

VARIATIONS = tilec.loads("""
@jit
def log_softmax(x):
    shifted = x - amax(x, -1, keepdim=True)
    return shifted - log(sum(exp(shifted), -1, keepdim=True))

@jit
def capped_softmax(x):
    capped = 30 * tanh(x * (1 / 30))
    e = exp(capped - amax(capped, -1, keepdim=True))
    return e / sum(e, -1, keepdim=True)

@jit
def geglu(gate, up):
    return 0.5 * gate * (1 + erf(gate * 0.7071067811865476)) * up
""")


def _copy(x):
    source, destination = as_torch(x), torch.empty(x.shape)
    return {"copy": lambda: destination.copy_(source)}


def _into(out, formula, *inputs):
    """torch.compile has no out=, but fuses a final copy into its kernel."""
    return partial(compiled(lambda out, *inputs: out.copy_(formula(*inputs))), out, *inputs)


def subs(shape=ROUND):
    x, y, kernel = normal(*shape), normal(*shape), tilec.load("subs").subs
    tx, ty = as_torch(x), as_torch(y)
    peers = {
        "torch": lambda: torch.sub(tx, 2.5, out=ty),
        "torch.compile": _into(ty, lambda x: x - 2.5, tx),
        "numpy": lambda: np.subtract(x, 2.5, out=y),
    }
    return Race(lambda: kernel(x, 2.5, out=y), peers, _copy(x))


def fillpad(shape=ROUND):
    x, y, kernel = normal(*shape), normal(*shape), tilec.load("fillpad").fillpad
    tx, ty = as_torch(x), as_torch(y)

    def by_slices(x, y):
        y[:4000, :1000] = x[:4000, :1000]
        y[:4000, 1000:] = 1.5
        y[4000:] = 1.5
        return y

    padded = _into(
        ty, lambda x: functional.pad(x[:4000, :1000], (0, shape[1] - 1000, 0, shape[0] - 4000), value=1.5), tx
    )
    peers = {"torch": partial(by_slices, tx, ty), "torch.compile": padded, "numpy": partial(by_slices, x, y)}
    return Race(lambda: kernel(x, (4000, 1000), 1.5, (16, 1024), out=y), peers, _copy(x))


def softmax(shape=ROUND, masked=False):
    x, y, kernel = normal(*shape), normal(*shape), tilec.load("softmax").softmax
    if masked:
        x[:, shape[1] // 2 :] = -np.inf
    tx, ty = as_torch(x), as_torch(y)

    def with_numpy():
        np.exp(np.subtract(x, x.max(-1, keepdims=True), out=y), out=y)
        return np.divide(y, y.sum(-1, keepdims=True), out=y)

    peers = {
        "torch": lambda: torch.softmax(tx, -1, out=ty),
        "torch.compile": _into(ty, lambda x: torch.softmax(x, -1), tx),
        "numpy": with_numpy,
    }
    if shape == ROUND and not masked:
        peers |= {"Halide": partial(halide_softmax(x), y), "Numba": partial(numba_softmax, x, y)}
    return Race(lambda: kernel(x, out=y), peers, _copy(x))


def _allocating(kernel, formula, arrays, **others):
    """PyTorch has no out= for these, so every library allocates its result."""
    tensors = [as_torch(array) for array in arrays]
    peers = {"torch": partial(formula, *tensors), "torch.compile": partial(compiled(formula), *tensors), **others}
    return Race(partial(kernel, *arrays), peers, _copy(arrays[0]))


def rms_norm(shape=ROUND):
    x, gamma = normal(*shape), normal(shape[1])
    return _allocating(
        tilec.load("rms_norm").rms_norm,
        lambda x, gamma: functional.rms_norm(x, shape[1:], gamma, 1e-6),
        (x, gamma),
        numpy=lambda: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gamma,
        **({"Halide": halide_rms_norm(x, gamma), "Numba": partial(numba_rms_norm, x, gamma)} if shape == ROUND else {}),
    )


def layer_norm(shape=ROUND):
    x, gamma, beta = normal(*shape), normal(shape[1]), normal(shape[1], seed=1)
    return _allocating(
        tilec.load("layer_norm").layer_norm,
        lambda x, gamma, beta: functional.layer_norm(x, shape[1:], gamma, beta),
        (x, gamma, beta),
        numpy=lambda: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gamma + beta,
    )


def swiglu(shape=ROUND):
    gate, up = normal(*shape), normal(*shape, seed=1)
    return _allocating(
        tilec.load("swiglu").swiglu,
        lambda gate, up: functional.silu(gate) * up,
        (gate, up),
        numpy=lambda: gate / (1 + np.exp(-gate)) * up,
    )


def log_softmax():
    return _allocating(VARIATIONS.log_softmax, lambda x: torch.log_softmax(x, -1), (normal(*ROUND),))


def capped_softmax():
    return _allocating(
        VARIATIONS.capped_softmax, lambda x: torch.softmax(30 * torch.tanh(x / 30), -1), (normal(*ROUND),)
    )


def geglu():
    inputs = normal(*ROUND), normal(*ROUND, seed=1)
    return _allocating(VARIATIONS.geglu, lambda gate, up: functional.gelu(gate) * up, inputs)


ROWS = [
    Row("subs", subs, 0.95),
    Row("fillpad", fillpad, 0.95),
    Row("softmax", softmax, 1.3, 2),
    Row("rms_norm", rms_norm, 1.05, 1.3),
    Row("layer_norm", layer_norm, 1.05, 1.3),
    Row("swiglu", swiglu, 1.0, 1.5),
    Row("log_softmax", log_softmax, 1.0),
    Row("capped_softmax", capped_softmax, 1.0),
    Row("geglu", geglu, 1.0),
]


def _ragged(build):
    return build(RAGGED).ours, build(ROUND).ours, np.prod(RAGGED) / np.prod(ROUND)


COSTS = [
    *(
        (f"{b.__name__} ragged", partial(_ragged, b), 1.15)
        for b in (subs, fillpad, softmax, rms_norm, layer_norm, swiglu)
    ),
    ("softmax half -inf", lambda: (softmax(masked=True).ours, softmax().ours, 1), 1.5),
]
