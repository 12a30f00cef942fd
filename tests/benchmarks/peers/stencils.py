from functools import partial

import numpy as np
import torch
from harness import as_torch, compiled
from numba import prange
from torch.nn import functional

from peers.binding import spellings, threaded

JACOBI_STEPS, TREE_STEPS = 10, 128


def blur(*arrays):
    def formula(x):
        h = (x[:, :-4] + 4 * x[:, 1:-3] + 6 * x[:, 2:-2] + 4 * x[:, 3:-1] + x[:, 4:]) / 16
        return (h[:-4] + 4 * h[1:-3] + 6 * h[2:-2] + 4 * h[3:-1] + h[4:]) / 16

    return spellings(arrays, torch=formula, numpy=formula)


def depthwise(*arrays):
    def formula(x, w):
        h, v = x.shape[2] - 2, x.shape[3] - 2
        return sum(x[:, :, i : i + h, j : j + v] * w[:, :, i, j, None] for i in range(3) for j in range(3))

    return spellings(arrays, torch=lambda x, w: functional.conv2d(x, w, groups=len(w)), fused=formula, numpy=formula)


def conv(x, w):
    def with_torch(x, filters):
        return functional.conv2d(x.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2)).relu_().permute(0, 2, 3, 1)

    def with_numpy():
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
        return np.maximum(np.tensordot(windows, w, ((4, 5, 3), (0, 1, 2))), 0)

    # A model would keep its filters in the order that PyTorch wants.
    filters = np.ascontiguousarray(w.transpose(3, 0, 1, 2))
    return spellings((x, filters), torch=with_torch) | {"numpy": with_numpy}


@threaded
def _fir(x, w):
    y = np.empty(len(x) - len(w) + 1, np.float32)
    for i in prange(len(y)):
        total, window = np.float32(0), x[i:]
        for j in range(len(w)):
            total += window[j] * w[j]
        y[i] = total
    return y


def fir(*arrays):
    return spellings(
        arrays,
        torch=lambda x, w: functional.conv1d(x[None, None], w[None, None])[0, 0],
        fused=lambda x, w: sum(x[j : j + len(x) - len(w) + 1] * w[j] for j in range(len(w))),
        numpy=np.correlate,
        numba=_fir,
    )


@threaded
def _sobel(image):
    out = np.empty((image.shape[0] - 2, image.shape[1] - 2), np.uint8)
    for i in prange(out.shape[0]):
        a, b, c = image[i], image[i + 1], image[i + 2]
        for j in range(out.shape[1]):
            gx = np.int16(a[j + 2] + 2 * b[j + 2] + c[j + 2]) - np.int16(a[j] + 2 * b[j] + c[j])
            gy = np.int16(c[j] + 2 * c[j + 1] + c[j + 2]) - np.int16(a[j] + 2 * a[j + 1] + a[j + 2])
            out[i, j] = min(abs(gx) + abs(gy), 255)
    return out


def sobel(*arrays):
    def formula(x):
        dx, dy = x[:, 2:] - x[:, :-2], x[2:] - x[:-2]
        gx, gy = dx[:-2] + 2 * dx[1:-1] + dx[2:], dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]
        return (abs(gx) + abs(gy)).clip(max=255)

    return spellings(
        arrays,
        torch=lambda image: formula(image.short()).byte(),
        numpy=lambda image: formula(image.astype(np.int16)).astype(np.uint8),
        numba=_sobel,
    )


def _relax(new, u):
    new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


@threaded
def _relax_by_loops(new, u):
    for i in prange(u.shape[0] - 2):
        above, row, below, out = u[i], u[i + 1], u[i + 2], new[i + 1]
        for j in range(u.shape[1] - 2):
            out[j + 1] = 0.25 * (above[j + 1] + below[j + 1] + row[j] + row[j + 2])


def jacobi(start):
    def steps(relax, copy, start):
        u, new = copy(start), copy(start)
        for _ in range(JACOBI_STEPS):
            relax(new, u)
            u, new = new, u
        return u

    return {
        "torch": partial(steps, _relax, torch.clone, as_torch(start)),
        "torch.compile": partial(steps, compiled(_relax), torch.clone, as_torch(start)),
        "numpy": partial(steps, _relax, np.copy, start),
        "Numba": partial(steps, _relax_by_loops, np.copy, start),
    }


@threaded
def _binomial(spot, strike):
    y, moves = np.empty_like(spot), np.exp(0.02 * (2 * np.arange(TREE_STEPS + 1) - TREE_STEPS))
    for i in prange(len(spot)):
        v = np.maximum(strike[i] - spot[i] * moves, 0)
        for n in range(TREE_STEPS, 0, -1):
            for j in range(n):
                v[j] = 0.5024 * v[j] + 0.4974 * v[j + 1]
        y[i] = v[0]
    return y


def binomial(*arrays):
    def by_levels(library, spot, strike):
        moves = library.exp(0.02 * (2 * library.arange(TREE_STEPS + 1, dtype=spot.dtype) - TREE_STEPS))
        v = (strike - spot * moves[:, None]).clip(0)
        for _ in range(TREE_STEPS):
            v = 0.5024 * v[:-1] + 0.4974 * v[1:]
        return v[0]

    # torch.compile would unroll every step, and take minutes to build them.
    return spellings(
        arrays, torch=partial(by_levels, torch), fused=False, numpy=partial(by_levels, np), numba=_binomial
    )
