import numpy as np
import torch
from numba import prange
from torch.nn import functional

from peers.binding import spellings, threaded


def product(*arrays):
    return spellings(arrays, torch=torch.matmul, fused=lambda a, b: a @ b, numpy=np.matmul)


def nearest_centroid(*arrays):
    def formula(x, c):
        return ((c * c).sum(-1) - 2 * (x @ c.T)).argmin(-1)

    def with_numpy(x, c):
        distances = x @ (-2 * c.T)
        distances += (c * c).sum(-1)
        return distances.argmin(-1)

    return spellings(
        arrays,
        torch=lambda x, c: torch.addmm((c * c).sum(-1), x, c.T, alpha=-2).min(-1).indices,
        fused=formula,
        numpy=with_numpy,
    )


@threaded
def _manhattan(a, b):
    out = np.empty((len(a), len(b)), np.float32)
    for i in prange(len(a)):
        for j in range(len(b)):
            total = np.float32(0)
            for k in range(a.shape[1]):
                total += abs(a[i, k] - b[j, k])
            out[i, j] = total
    return out


def manhattan(*arrays):
    def formula(a, b):
        return abs(a[:, None] - b[None]).sum(-1)

    return spellings(arrays, torch=lambda a, b: torch.cdist(a, b, 1), fused=formula, numpy=formula, numba=_manhattan)


def attention(*arrays):
    """torch.compile turns the formula into this same op."""
    return spellings(arrays, torch=functional.scaled_dot_product_attention, fused=False)


@threaded
def _transform(p, m):
    out = np.empty_like(p)
    for i in prange(len(p)):
        x, y, z, w = p[i, 0], p[i, 1], p[i, 2], p[i, 3]
        for j in range(4):
            out[i, j] = m[j, 0] * x + m[j, 1] * y + m[j, 2] * z + m[j, 3] * w
    return out


def transform(*arrays):
    def formula(points, matrix):
        return points @ matrix.T

    return spellings(arrays, torch=formula, numpy=formula, numba=_transform)


@threaded
def _assign(p, c):
    out = np.empty(len(p), np.int64)
    for i in prange(len(p)):
        least, nearest = np.finfo(np.float32).max, 0
        for j in range(len(c)):
            x, y, z = p[i, 0] - c[j, 0], p[i, 1] - c[j, 1], p[i, 2] - c[j, 2]
            distance = x * x + y * y + z * z
            if distance < least:
                least, nearest = distance, j
        out[i] = nearest
    return out


def assign(*arrays):
    return nearest_centroid(*arrays) | spellings(
        arrays, fused=lambda p, c: ((p[:, None] - c[None]) ** 2).sum(-1).argmin(-1), numba=_assign
    )


def covariance(*arrays):
    def formula(x):
        c = x - x.mean(0)
        return c.T @ c / (len(x) - 1)

    return spellings(arrays, torch=lambda x: torch.cov(x.T), fused=formula, numpy=formula)
