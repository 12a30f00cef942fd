"""A loop in Python over thousands of steps would be absurdly slow, so some of these have only Numba."""

from functools import partial

import numpy as np
import torch
from numba import prange

from peers.binding import serial, spellings, threaded


@threaded
def _running_sums(rows):
    out = np.empty_like(rows)
    for i in prange(rows.shape[0]):
        total = rows.dtype.type(0)
        for j in range(rows.shape[1]):
            total += rows[i, j]
            out[i, j] = total
    return out


def running_sum(*arrays):
    return spellings(
        arrays,
        torch=lambda x: x.cumsum(-1),
        numpy=lambda x: x.cumsum(-1),
        numba=lambda x: _running_sums(np.atleast_2d(x)).reshape(x.shape),
    )


@threaded
def _moving_average(x):
    """The state is in fp64, as a run-time scalar of the kernel is."""
    y = np.empty_like(x)
    for i in prange(x.shape[0]):
        s = 0.0
        for j in range(x.shape[1]):
            s = s * 0.9 + x[i, j]
            y[i, j] = s
    return y


def moving_average(*arrays):
    return spellings(arrays, numba=_moving_average)


@serial
def _biquad_step(x, z1, z2):
    y = np.float32(0.0675) * x + z1
    return y, np.float32(0.135) * x + np.float32(1.143) * y + z2, np.float32(0.0675) * x - np.float32(0.413) * y


@threaded
def _biquad_by_channel(x):
    y = np.empty_like(x)
    for c in prange(x.shape[1]):
        z1 = z2 = np.float32(0)
        for t in range(x.shape[0]):
            y[t, c], z1, z2 = _biquad_step(x[t, c], z1, z2)
    return y


@serial
def _biquad_by_sample(x):
    y, z1, z2 = np.empty_like(x), np.zeros_like(x[0]), np.zeros_like(x[0])
    for t in range(x.shape[0]):
        for c in range(x.shape[1]):
            y[t, c], z1[c], z2[c] = _biquad_step(x[t, c], z1[c], z2[c])
    return y


def biquad(x):
    return {"Numba": partial(_biquad_by_channel, x), "Numba, one thread": partial(_biquad_by_sample, x)}


@threaded
def _drawdown(prices):
    y = np.empty(len(prices))
    for i in prange(len(prices)):
        peak, worst = prices[i, 0], 0.0
        for t in range(prices.shape[1]):
            peak = max(peak, prices[i, t])
            worst = max(worst, 1 - prices[i, t] / peak)
        y[i] = worst
    return y


def drawdown(*arrays):
    return spellings(
        arrays,
        torch=lambda p: 1 - (p / torch.cummax(p, 1).values).amin(1),
        numpy=lambda p: 1 - (p / np.maximum.accumulate(p, 1)).min(1),
        numba=_drawdown,
    )


@threaded
def _tridiagonal(lower, diagonal, upper, right):
    x, n = np.empty_like(right), right.shape[1]
    for i in prange(len(right)):
        c = np.empty(n)
        c[0], x[i, 0] = upper[i, 0] / diagonal[i, 0], right[i, 0] / diagonal[i, 0]
        for j in range(1, n):
            pivot = diagonal[i, j] - lower[i, j] * c[j - 1]
            c[j], x[i, j] = upper[i, j] / pivot, (right[i, j] - lower[i, j] * x[i, j - 1]) / pivot
        for j in range(n - 2, -1, -1):
            x[i, j] -= c[j] * x[i, j + 1]
    return x


def tridiagonal(*arrays):
    def by_columns(library, *bands):
        lower, diagonal, upper, right = (band.T for band in bands)
        c, x = [upper[0] / diagonal[0]], [right[0] / diagonal[0]]
        for j in range(1, len(right)):
            pivot = diagonal[j] - lower[j] * c[-1]
            c.append(upper[j] / pivot)
            x.append((right[j] - lower[j] * x[-1]) / pivot)
        for j in reversed(range(len(right) - 1)):
            x[j] -= c[j] * x[j + 1]
        return library.stack(x).T

    # torch.compile would unroll every step, and take minutes to build them.
    return spellings(
        arrays, torch=partial(by_columns, torch), fused=False, numpy=partial(by_columns, np), numba=_tridiagonal
    )
