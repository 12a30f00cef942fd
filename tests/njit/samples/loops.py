"""Loops as Numba's users write them. The benchmark gives Numba `prange` on each line that is marked `# threads`."""

import math

import numpy as np

from njit.samples.registry import takes


@takes(lambda n: (n.uniform(2_000_000), np.zeros(n(2_000_000))))
def rare_branch(x, y):
    for i in range(len(x)):  # threads
        if x[i] > 0.999:
            y[i] = math.exp(math.sin(x[i])) * x[i] ** 1.7


@takes(lambda n: (n.normal(600, 600), np.zeros((n(600), n(600)))))
def periodic(u, v):
    m, n = u.shape
    for i in range(m):  # threads
        for j in range(n):
            v[i, j] = u[(i + 1) % m, j] + u[(i - 1) % m, j] + u[i, (j + 1) % n] + u[i, (j - 1) % n]


@takes(lambda n: (n.normal(900), n.normal(900), np.zeros((n(900), n(900)))))
def time_warp(a, b, d):
    for i in range(1, len(a)):
        for j in range(1, len(b)):
            d[i, j] = abs(a[i] - b[j]) + min(d[i - 1, j], d[i, j - 1], d[i - 1, j - 1])


@takes(lambda n: (n.integers(9, 300, 300, dtype=np.int32),))
def best_split(t):
    for i in range(len(t) - 1, -1, -1):
        for j in range(i + 1, len(t)):
            for k in range(i + 1, j):
                t[i, j] = max(t[i, j], t[i, k] + t[k + 1, j])


@takes(lambda n: (n.normal(2500, 2500), np.zeros((n(2500), n(2500))), np.full(8, 0.25)))
def many_sweeps(a, b, gains):
    for t in range(len(gains)):
        for i in range(1, a.shape[0] - 1):  # threads
            for j in range(1, a.shape[1] - 1):
                b[i, j] = gains[t] * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])
        for i in range(1, a.shape[0] - 1):  # threads
            for j in range(1, a.shape[1] - 1):
                a[i, j] = gains[t] * (b[i - 1, j] + b[i + 1, j] + b[i, j - 1] + b[i, j + 1])


@takes(lambda n: (n.normal(500, 500),))
def relax_in_place(a):
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            a[i, j] = (a[i - 1, j] + a[i, j - 1] + a[i, j + 1] + a[i + 1, j]) / 4
