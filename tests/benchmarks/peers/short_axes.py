import numpy as np
import torch
from numba import prange
from torch.nn import functional

from peers.binding import spellings, threaded


def normalise(*arrays):
    return spellings(
        arrays,
        torch=lambda x: functional.normalize(x, dim=-1),
        fused=lambda x: x * torch.rsqrt((x * x).sum(-1, keepdim=True)),
        numpy=lambda x: x / np.sqrt(np.einsum("ij,ij->i", x, x))[:, None],
    )


def softmax(*arrays):
    def with_numpy(x):
        e = np.exp(x - x.max(-1, keepdims=True))
        e /= e.sum(-1, keepdims=True)
        return e

    return spellings(arrays, torch=lambda x: torch.softmax(x, -1), numpy=with_numpy)


def to_planes(*arrays):
    return spellings(
        arrays,
        torch=lambda x, m, s: x.permute(2, 0, 1).contiguous().float().sub_(m[:, None, None]).div_(s[:, None, None]),
        fused=lambda x, m, s: ((x.float() - m) / s).permute(2, 0, 1).contiguous(),
        numpy=lambda x, m, s: (x.transpose(2, 0, 1).astype(np.float32, "C") - m[:, None, None]) / s[:, None, None],
    )


def rope(*arrays):
    def in_pairs(x, c, s):
        a, b = x[..., 0::2], x[..., 1::2]
        return torch.stack([a * c - b * s, a * s + b * c], -1).flatten(-2)

    return spellings(
        arrays,
        torch=lambda x, c, s: (x.view(torch.complex64) * torch.complex(c, s)).view(torch.float32),
        fused=in_pairs,
        numpy=lambda x, c, s: (x.view(np.complex64) * (c + 1j * s)).view(np.float32),
    )


@threaded
def _forces(p, m):
    out = np.empty_like(p)
    for i in prange(len(p)):
        x = y = z = np.float32(0)
        for j in range(len(p)):
            dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
            r = np.float32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + np.float32(0.01))
            pull = r * r * r * m[j]
            x, y, z = x + dx * pull, y + dy * pull, z + dz * pull
        out[i, 0], out[i, 1], out[i, 2] = x, y, z
    return out


def forces(*arrays):
    def formula(p, m):
        d = p[None] - p[:, None]
        r = torch.rsqrt((d * d).sum(-1, keepdim=True) + 0.01)
        return (d * (r * r * r * m[None, :, None])).sum(1)

    return spellings(arrays, torch=formula, numba=_forces)


@threaded
def _grey(image):
    out = np.empty(image.shape[:2], np.uint8)
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            r, g, b = np.float32(image[i, j, 0]), np.float32(image[i, j, 1]), np.float32(image[i, j, 2])
            out[i, j] = np.float32(0.299) * r + np.float32(0.587) * g + np.float32(0.114) * b + np.float32(0.5)
    return out


def grey(*arrays):
    def formula(image):
        x = image.float()
        return (0.299 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2] + 0.5).byte()

    weights = np.float32([0.299, 0.587, 0.114])
    return spellings(
        arrays, torch=formula, numpy=lambda x: (x.astype(np.float32) @ weights + 0.5).astype(np.uint8), numba=_grey
    )


def complex_multiply(*arrays):
    def by_parts(a, b):
        return torch.stack([a[:, 0] * b[:, 0] - a[:, 1] * b[:, 1], a[:, 0] * b[:, 1] + a[:, 1] * b[:, 0]], 1)

    return spellings(
        arrays,
        torch=lambda a, b: torch.view_as_real(torch.view_as_complex(a) * torch.view_as_complex(b)),
        fused=by_parts,
        numpy=lambda a, b: (a.view(np.complex64) * b.view(np.complex64)).view(np.float32),
    )


def _cross_by_parts(a, b):
    (ax, ay, az), (bx, by, bz) = a.unbind(1), b.unbind(1)
    return torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], 1)


@threaded
def _cross(a, b):
    out = np.empty_like(a)
    for i in prange(len(a)):
        out[i, 0] = a[i, 1] * b[i, 2] - a[i, 2] * b[i, 1]
        out[i, 1] = a[i, 2] * b[i, 0] - a[i, 0] * b[i, 2]
        out[i, 2] = a[i, 0] * b[i, 1] - a[i, 1] * b[i, 0]
    return out


def cross(*arrays):
    return spellings(arrays, torch=torch.linalg.cross, fused=_cross_by_parts, numpy=np.cross, numba=_cross)


@threaded
def _rotate(q, v):
    out, two = np.empty_like(v), np.float32(2)
    for i in prange(len(v)):
        w, a, b, c = q[i, 0], q[i, 1], q[i, 2], q[i, 3]
        x, y, z = v[i, 0], v[i, 1], v[i, 2]
        tx, ty, tz = two * (b * z - c * y), two * (c * x - a * z), two * (a * y - b * x)
        out[i, 0] = x + w * tx + b * tz - c * ty
        out[i, 1] = y + w * ty + c * tx - a * tz
        out[i, 2] = z + w * tz + a * ty - b * tx
    return out


def rotate(*arrays):
    def using(cross):
        def formula(q, v):
            t = 2 * cross(q[:, 1:], v)
            return v + q[:, :1] * t + cross(q[:, 1:], t)

        return formula

    return spellings(
        arrays, torch=using(torch.linalg.cross), fused=using(_cross_by_parts), numpy=using(np.cross), numba=_rotate
    )


@threaded
def _ray_hits(rays, centres, radii):
    out, offsets = np.empty(len(rays), np.float32), (centres * centres).sum(1) - radii * radii
    for i in prange(len(rays)):
        nearest = np.float32(100)
        for j in range(len(radii)):
            b = rays[i, 0] * centres[j, 0] + rays[i, 1] * centres[j, 1] + rays[i, 2] * centres[j, 2]
            d = b * b - offsets[j]
            if d > 0 and b > np.sqrt(d):
                nearest = min(nearest, b - np.sqrt(d))
        out[i] = nearest
    return out


def ray_hits(*arrays):
    def using(library):
        def formula(rays, centres, radii):
            b = rays @ centres.T
            d = b * b - ((centres * centres).sum(-1) - radii * radii)
            t = b - library.sqrt(d.clip(0))
            return library.amin(library.where((d > 0) & (t > 0), t, 100.0), 1)

        return formula

    return spellings(arrays, torch=using(torch), numpy=using(np), numba=_ray_hits)
