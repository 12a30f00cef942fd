import math

import numpy as np
import torch
from numba import prange

from peers.binding import spellings, threaded


def saturating_add(*arrays):
    """~a is the room that is left above a, so nothing need be widened."""
    return spellings(
        arrays,
        torch=lambda a, b: torch.minimum(b, ~a).add_(a),
        fused=lambda a, b: (a.short() + b.short()).clamp(max=255).byte(),
        numpy=lambda a, b: a + np.minimum(b, ~a),
    )


def quantise(*arrays):
    return spellings(
        arrays,
        torch=lambda x: (x / (x.abs().amax(-1, keepdim=True) / 127)).round_().to(torch.int8),
        numpy=lambda x: np.rint(x / (np.abs(x).max(-1, keepdims=True) / 127)).astype(np.int8),
    )


@threaded
def _black_scholes(s, k, t):
    out = np.empty_like(s)
    for i in prange(len(s)):
        v = 0.3 * math.sqrt(t[i])
        d = (math.log(s[i] / k[i]) + 0.065 * t[i]) / v
        above, below = 0.5 + 0.5 * math.erf(d * 0.5**0.5), 0.5 + 0.5 * math.erf((d - v) * 0.5**0.5)
        out[i] = s[i] * above - k[i] * math.exp(-0.02 * t[i]) * below
    return out


def black_scholes(*arrays):
    """NumPy has no erf."""

    def formula(s, k, t):
        v = 0.3 * t.sqrt()
        d = ((s / k).log() + 0.065 * t) / v
        return s * torch.special.ndtr(d) - k * (-0.02 * t).exp() * torch.special.ndtr(d - v)

    return spellings(arrays, torch=formula, numba=_black_scholes)


@threaded
def _alpha_blend(top, bottom):
    out = np.empty_like(bottom)
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            alpha = np.int32(top[i, j, 3])
            for c in range(3):
                out[i, j, c] = (top[i, j, c] * alpha + bottom[i, j, c] * (255 - alpha) + 127) // 255
    return out


def alpha_blend(*arrays):
    def formula(t, b):
        return (t[..., :3] * t[..., 3:] + b * (255 - t[..., 3:]) + 127) // 255

    return spellings(
        arrays,
        torch=lambda top, bottom: formula(top.int(), bottom.int()).byte(),
        numpy=lambda top, bottom: formula(top.astype(np.uint16), bottom).astype(np.uint8),
        numba=_alpha_blend,
    )


@threaded
def _mix_stereo(a, b, gain_a, gain_b):
    out = np.empty_like(a)
    for i in prange(len(a)):
        for c in range(2):
            mixed = np.float32(a[i, c]) * gain_a[c] + np.float32(b[i, c]) * gain_b[c]
            out[i, c] = min(max(mixed, np.float32(-32768)), np.float32(32767))
    return out


def mix_stereo(*arrays):
    def formula(a, b, gain_a, gain_b):
        return (a * gain_a + b * gain_b).clip(-32768, 32767)

    return spellings(
        arrays,
        torch=lambda *tensors: formula(*tensors).short(),
        numpy=lambda *arrays: formula(*arrays).astype(np.int16),
        numba=_mix_stereo,
    )


def lerp(*arrays):
    def with_numpy(*narrow):
        a, b, t = (array.astype(np.float32) for array in narrow)
        return (a + t * (b - a)).astype(narrow[0].dtype)

    return spellings(arrays, torch=torch.lerp, fused=lambda a, b, t: a + t * (b - a), numpy=with_numpy)


def tone_map(*arrays):
    def formula(x):
        return (x / (1 + x)) ** (1 / 2.2)

    return spellings(arrays, torch=formula, numpy=lambda x: formula(x.astype(np.float32)).astype(np.float16))
