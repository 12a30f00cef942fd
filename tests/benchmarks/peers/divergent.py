"""Whole-array code steps every element until the last is done, so it is left out where that is absurdly slow."""

import math
from functools import partial

import numpy as np
import torch
from harness import as_torch, compiled
from numba import prange

from peers.binding import spellings, threaded


@threaded
def _mandelbrot(a, b):
    y = np.empty(a.shape, np.int32)
    for i in prange(a.shape[0]):
        for j in range(a.shape[1]):
            u, v, n = 0.0, 0.0, 0
            while n < 100 and u * u + v * v < 4:
                u, v, n = u * u - v * v + a[i, j], 2 * u * v + b[i, j], n + 1
            y[i, j] = n
    return y


def mandelbrot(*arrays):
    # More steps at once take torch.compile over a minute to build.
    @compiled
    def five_steps(a, b, u, v, n):
        """A point that has left the circle never comes back, so it needs no mask."""
        for _ in range(5):
            u, v, n = u * u - v * v + a, 2 * u * v + b, n + (u * u + v * v < 4)
        return u, v, n

    def with_torch(a, b):
        state = torch.zeros_like(a), torch.zeros_like(a), torch.zeros_like(a, dtype=torch.int32)
        for _ in range(20):
            state = five_steps(a, b, *state)
        return state[-1]

    return spellings(arrays, numba=_mandelbrot) | {"torch.compile": partial(with_torch, *map(as_torch, arrays))}


@threaded
def _kepler(anomaly, eccentricity):
    y = np.empty_like(anomaly)
    for i in prange(len(y)):
        m, e = anomaly[i], eccentricity[i]
        x = m
        for _ in range(50):
            step = (x - e * math.sin(x) - m) / (1 - e * math.cos(x))
            x -= step
            if abs(step) < 1e-10:
                break
        y[i] = x
    return y


def kepler(*arrays):
    def newton(library, x, m, e):
        step = (x - e * library.sin(x) - m) / (1 - e * library.cos(x))
        return x - step, abs(step).max()

    def solve(improve, m, e):
        x = m
        for _ in range(50):
            x, largest = improve(x, m, e)
            if largest < 1e-10:
                break
        return x

    with_torch, tensors = partial(newton, torch), [as_torch(array) for array in arrays]
    return {
        "torch": partial(solve, with_torch, *tensors),
        "torch.compile": partial(solve, compiled(with_torch), *tensors),
        "numpy": partial(solve, partial(newton, np), *arrays),
        "Numba": partial(_kepler, *arrays),
    }


@threaded
def _collatz(starts):
    y = np.empty(len(starts), np.int32)
    for i in prange(len(starts)):
        n, steps = starts[i], 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        y[i] = steps
    return y


def collatz(*arrays):
    return spellings(arrays, numba=_collatz)
