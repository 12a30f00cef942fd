"""Signals, images and geometry."""

import cmath

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from njit.samples.registry import takes


@takes(lambda n: (n.normal(400_000), 0.1, 31))
def low_pass(signal, cutoff, taps):
    kernel = np.sinc(2 * cutoff * (np.arange(taps) - (taps - 1) / 2)) * np.blackman(taps)
    kernel /= kernel.sum()
    return np.convolve(signal, kernel, mode="same")[::2]


@takes(lambda n: (n.normal(1_000_000), 1.5))
def peaks(x, height):
    middle = x[1:-1]
    found = np.flatnonzero((middle > x[:-2]) & (middle >= x[2:]) & (middle > height)) + 1
    if found.size < 2:
        return found, np.nan
    return found, np.diff(found).mean()


@takes(lambda n: (n.normal(100_000), 0.123))
def single_frequency(samples, frequency):
    turn, phase, total = cmath.exp(-2j * cmath.pi * frequency), 1 + 0j, 0j
    for sample in samples:
        total += sample * phase
        phase *= turn
    return abs(total), cmath.phase(total)


@takes(lambda n: (np.sort(n.uniform(600)) * 100, n.normal(600), np.linspace(0.1, 5, n(800))))
def lomb_scargle(t, y, frequencies):
    y = y - np.mean(y)
    power = np.empty(len(frequencies))
    for k, w in enumerate(frequencies):
        tau = np.arctan2(np.sum(np.sin(2 * w * t)), np.sum(np.cos(2 * w * t))) / (2 * w)
        c, s = np.cos(w * (t - tau)), np.sin(w * (t - tau))
        power[k] = 0.5 * (np.dot(y, c) ** 2 / np.dot(c, c) + np.dot(y, s) ** 2 / np.dot(s, s))
    return power


@takes(lambda n: (np.cumsum(n.uniform(20_000)), n.normal(20_000), n(400_000), 50))
def resampled_histogram(times, values, count, bins):
    even = np.interp(np.linspace(times[0], times[-1], count), times, values)
    return np.histogram(np.gradient(even), bins=bins)


SOBEL = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]], dtype=np.float32)


@takes(lambda n: (n.integers(256, 720, 1280, dtype=np.uint8), 200))
def edges(image, threshold):
    windows = sliding_window_view(np.pad(image.astype(np.float32), 1, mode="edge"), (3, 3))
    across = (windows * SOBEL).sum(axis=(2, 3))
    down = (windows * SOBEL.T).sum(axis=(2, 3))
    return np.where(np.sqrt(across**2 + down**2) > threshold, 255, 0).astype(np.uint8)


@takes(lambda n: (n.uniform(600, 800), 0.3))
def rotate(image, angle):
    height, width = image.shape
    y, x = np.mgrid[0:height, 0:width]
    u = np.cos(angle) * (x - width / 2) - np.sin(angle) * (y - height / 2) + width / 2
    v = np.sin(angle) * (x - width / 2) + np.cos(angle) * (y - height / 2) + height / 2
    x0 = np.clip(np.floor(u).astype(int), 0, width - 2)
    y0 = np.clip(np.floor(v).astype(int), 0, height - 2)
    a, b = u - x0, v - y0
    out = (1 - b) * ((1 - a) * image[y0, x0] + a * image[y0, x0 + 1])
    out += b * ((1 - a) * image[y0 + 1, x0] + a * image[y0 + 1, x0 + 1])
    out[(u < 0) | (u > width - 1) | (v < 0) | (v > height - 1)] = 0
    return out


@takes(lambda n: (n.random.random((2 * n(400), 2 * n(400))), 0.1))
def haar_shrink(image, threshold):
    h, w = image.shape
    blocks = image.reshape(h // 2, 2, w // 2, 2)
    coarse = blocks.mean(axis=(1, 3), keepdims=True)
    detail = blocks - coarse
    detail = np.sign(detail) * np.maximum(np.abs(detail) - threshold, 0)
    return (coarse + detail).reshape(h, w)


@takes(lambda n: (n.random.standard_normal((n(20_000), 3)), n.random.integers(0, n(20_000), (n(60_000), 3))))
def vertex_normals(vertices, faces):
    a, b, c = (vertices[faces[:, k]] for k in range(3))
    normals = np.zeros_like(vertices)
    for k in range(3):
        np.add.at(normals, faces[:, k], np.cross(b - a, c - a))
    return normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-3)


@takes(lambda n: (n.random.standard_normal((n(100_000), 2)), n.random.standard_normal((n(30), 2))))
def inside_polygon(points, corners):
    x, y = points.T
    inside = np.zeros(len(points), bool)
    for (x1, y1), (x2, y2) in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        with np.errstate(divide="ignore", invalid="ignore"):
            inside ^= ((y1 > y) != (y2 > y)) & (x < (x2 - x1) * (y - y1) / (y2 - y1) + x1)
    return inside
