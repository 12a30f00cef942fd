import numpy as np
import torch
from numba import prange
from torch.nn import functional

from peers.binding import serial, spellings, threaded


def column_variance(*arrays):
    def formula(x):
        c = x - x.mean(0)
        return (c * c).mean(0)

    return spellings(arrays, torch=lambda x: x.var(0, correction=0), fused=formula, numpy=lambda x: x.var(0))


def batch_norm(*arrays):
    def formula(x):
        c = x - x.mean((0, 2, 3), keepdims=True)
        return c * ((c * c).mean((0, 2, 3), keepdims=True) + 1e-5) ** -0.5

    return spellings(
        arrays, torch=lambda x: functional.batch_norm(x, None, None, training=True), fused=formula, numpy=formula
    )


def layer_norm_backward(*arrays):
    def native(x, g, w):
        """The kernel is not given the statistics either, and the forward op is the quickest way to them."""
        _, mean, r = torch.native_layer_norm(x, w.shape, None, None, 1e-5)
        return torch.ops.aten.native_layer_norm_backward(g, x, w.shape, mean, r, w, w, [True] * 3)

    def formula(x, g, w):
        c = x - x.mean(-1, keepdims=True)
        r = ((c * c).mean(-1, keepdims=True) + 1e-5) ** -0.5
        h, d = c * r, g * w
        return r * (d - d.mean(-1, keepdims=True) - h * (d * h).mean(-1, keepdims=True)), (g * h).sum(0), g.sum(0)

    return spellings(arrays, torch=native, fused=formula, numpy=formula)


def argmax_rows(*arrays):
    return spellings(arrays, torch=lambda x: x.argmax(-1), numpy=lambda x: x.argmax(-1))


@threaded
def _bounding_box(p):
    x0 = y0 = z0 = np.finfo(np.float32).max
    x1 = y1 = z1 = np.finfo(np.float32).min
    for i in prange(len(p)):
        x0 = min(x0, p[i, 0])
        y0 = min(y0, p[i, 1])
        z0 = min(z0, p[i, 2])
        x1 = max(x1, p[i, 0])
        y1 = max(y1, p[i, 1])
        z1 = max(z1, p[i, 2])
    return np.array([x0, y0, z0], np.float32), np.array([x1, y1, z1], np.float32)


def bounding_box(*arrays):
    return spellings(
        arrays,
        torch=lambda p: torch.aminmax(p, dim=0),
        fused=lambda p: (p.amin(0), p.amax(0)),
        numpy=lambda p: (np.array([axis.min() for axis in p.T]), np.array([axis.max() for axis in p.T])),
        numba=_bounding_box,
    )


@serial
def _block_difference(a, b, top, left):
    total = 0
    for i in range(8):
        ours, theirs = a[top + i, left:], b[top + i, left:]
        for j in range(8):
            total += abs(np.int32(ours[j]) - np.int32(theirs[j]))
    return total


@threaded
def _block_differences(a, b):
    out = np.empty((a.shape[0] // 8, a.shape[1] // 8), np.int64)
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = _block_difference(a, b, 8 * i, 8 * j)
    return out


def block_differences(*arrays):
    blocks = (arrays[0].shape[0] // 8, 8, -1, 8)
    return spellings(
        arrays,
        torch=lambda a, b: (a.short() - b.short()).abs().reshape(blocks).sum((1, 3)),
        numpy=lambda a, b: np.abs(a.astype(np.int16) - b).reshape(blocks).sum(1, np.int16).sum(-1),
        numba=_block_differences,
    )
