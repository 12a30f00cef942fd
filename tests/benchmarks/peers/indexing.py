import warnings
from functools import partial

import numpy as np
import torch
from harness import as_torch
from numba import prange
from torch.nn import functional

from peers.binding import serial, spellings, threaded


def embedding_bag(*arrays):
    def formula(w, i):
        return w[i].sum(1)

    return spellings(
        arrays, torch=lambda w, i: functional.embedding_bag(i, w, mode="sum"), fused=formula, numpy=formula
    )


def top_50(*arrays):
    return spellings(
        arrays,
        torch=lambda x: torch.topk(x, 50).values,
        numpy=lambda x: np.sort(np.partition(x, -50)[:, -50:])[:, ::-1],
    )


def argsort_rows(*arrays):
    """The peers need not keep ties in order, which is much quicker for NumPy."""
    return spellings(arrays, torch=lambda x: x.argsort(), numpy=np.argsort)


@threaded
def _csr_by_vector(starts, columns, values, x):
    y = np.empty(len(starts) - 1, np.float32)
    for i in prange(len(y)):
        total = np.float32(0)
        for j in range(starts[i], starts[i + 1]):
            total += values[j] * x[columns[j]]
        y[i] = total
    return y


def csr_by_vector(starts, columns, values, x):
    def with_numpy(starts, columns, values, x):
        return np.where(starts[1:] > starts[:-1], np.add.reduceat(values * x[columns], starts[:-1]), 0)

    with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
        parts = as_torch(starts).int(), as_torch(columns), as_torch(values)
        matrix = torch.sparse_csr_tensor(*parts, (len(starts) - 1, len(x)), check_invariants=True)
    peers = spellings((starts, columns, values, x), numpy=with_numpy, numba=_csr_by_vector)
    return {"torch": partial(torch.mv, matrix, as_torch(x)), **peers}


@serial
def _pagerank_step(sources, targets, ranks, degrees):
    """On one thread, as Numba has no atomic addition on a CPU."""
    y, shares = np.zeros_like(ranks), ranks / degrees
    for edge in range(len(sources)):
        y[targets[edge]] += shares[sources[edge]]
    return 0.15 / len(ranks) + 0.85 * y


def pagerank_step(*arrays):
    def with_torch(sources, targets, ranks, degrees):
        shares = (ranks / degrees).index_select(0, sources)
        return 0.15 / len(ranks) + 0.85 * torch.zeros_like(ranks).scatter_add_(0, targets, shares)

    def with_numpy(sources, targets, ranks, degrees):
        return 0.15 / len(ranks) + 0.85 * np.bincount(targets, (ranks / degrees)[sources], len(ranks))

    return spellings(arrays, torch=with_torch, numpy=with_numpy, numba=_pagerank_step)


@threaded
def _resample(x, positions):
    y = np.empty_like(positions)
    for j in prange(len(y)):
        i = int(positions[j])
        y[j] = x[i] + (positions[j] - np.float32(i)) * (x[i + 1] - x[i])
    return y


def resample(*arrays):
    def with_torch(x, positions):
        i = positions.long()
        return torch.lerp(x[i], x[i + 1], positions - positions.floor())

    def with_numpy(x, positions):
        i, f = positions.astype(np.int64), positions - np.floor(positions)
        return x[i] * (1 - f) + x[i + 1] * f

    return spellings(arrays, torch=with_torch, numpy=with_numpy, numba=_resample)
