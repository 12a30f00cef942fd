import numpy as np
import torch
from torch.nn import functional

from peers.binding import spellings


def floor_in_place(*arrays):
    def assigning(x, b):
        x[:] = torch.maximum(x, b[:, None, None])
        return x[0, 0, 0] * 1

    return spellings(
        arrays,
        torch=lambda x, b: torch.maximum(x, b[:, None, None], out=x)[0, 0, 0] * 1,
        fused=assigning,
        numpy=lambda x, b: np.maximum(x, b[:, None, None], out=x)[0, 0, 0] * 1,
    )


def transposed(*arrays):
    return spellings(arrays, torch=lambda x: x.T.contiguous(), numpy=lambda x: np.ascontiguousarray(x.T))


def max_pool(*arrays):
    def with_numpy(x):
        rows = np.maximum(x[:, :, 0::2], x[:, :, 1::2])
        return np.maximum(rows[..., 0::2], rows[..., 1::2])

    return spellings(arrays, torch=lambda x: functional.max_pool2d(x, 2), numpy=with_numpy)


def standardise(*arrays):
    def formula(x):
        c = x - x.mean(0)
        return c / (c * c).mean(0) ** 0.5

    # Transposed, the columns are contiguous rows, for which there is a dedicated op.
    return spellings(
        arrays, torch=lambda x: functional.layer_norm(x.T, x.shape[:1], eps=0).T, fused=formula, numpy=formula
    )


def blend_volumes(*arrays):
    def formula(a, b):
        return 0.25 * a + 0.75 * b

    return spellings(arrays, torch=lambda a, b: torch.lerp(a, b, 0.75), fused=formula, numpy=formula)
