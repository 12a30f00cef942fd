"""More loops as Numba's users write them, marked as in loops.py."""

import math

import numpy as np

from njit.samples.registry import takes


@takes(lambda n: (n.integers(4, 1000, dtype=np.uint8), n.integers(4, 1100, dtype=np.uint8)))
def local_alignment(a, b):
    h = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    best = 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            score = 3 if a[i - 1] == b[j - 1] else -3
            h[i, j] = max(0, h[i - 1, j - 1] + score, h[i - 1, j] - 2, h[i, j - 1] - 2)
            best = max(best, h[i, j])
    return int(best)


@takes(lambda n: (n.integers(4, 1000), n.integers(4, 1000), np.zeros((n(1000) + 1, n(1000) + 1), np.int64)))
def common_subsequence(a, b, table):
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])


@takes(lambda n: (n.normal(1_000_000), np.zeros(n(1_000_000))))
def keep_positive(x, kept):
    count = 0
    for i in range(len(x)):
        if x[i] > 0:
            kept[count] = x[i]
            count += 1
    return count


@takes(lambda n: (n.normal(1_000_000).astype(np.float32),))
def upward_crossings(x):
    found = np.empty(len(x), np.int64)
    count = 0
    for i in range(1, len(x)):
        if x[i - 1] < 0 and x[i] >= 0:
            found[count] = i
            count += 1
    return found[:count]


@takes(lambda n: (n.normal(800, 800).astype(np.float32), np.zeros((n(800), n(800)), np.float32)))
def clamped_blur(image, blurred):
    height, width = image.shape
    for i in range(height):  # threads
        for j in range(width):
            total = np.float32(0)
            for di in range(-1, 2):
                for dj in range(-1, 2):
                    total += image[min(max(i + di, 0), height - 1), min(max(j + dj, 0), width - 1)]
            blurred[i, j] = total / np.float32(9)


@takes(lambda n: (n.normal(1_000_000), n.normal(1_000_000)))
def closest_point(x, y):
    best, at = np.inf, -1
    for i in range(len(x)):
        distance = (x[i] - 0.3) ** 2 + (y[i] + 0.2) ** 2
        if distance < best:
            best = distance
            at = i
    return at, best


@takes(lambda n: (n.normal(1_000_000), n.normal(1_000_000)))
def histogram_2d(x, y):
    counts = np.zeros((64, 64), np.int64)
    for k in range(len(x)):
        i, j = int((x[k] + 3) * 64 / 6), int((y[k] + 3) * 64 / 6)
        if 0 <= i < 64 and 0 <= j < 64:
            counts[i, j] += 1
    return counts


def _sparse_rows(n):
    starts = np.concatenate([[0], np.cumsum(n.integers(40, 50_000))])
    columns = n.random.integers(0, n(50_000), starts[-1])
    return starts, columns, n.random.standard_normal(starts[-1]), n.normal(50_000), np.zeros(n(50_000))


@takes(_sparse_rows)
def sparse_product(starts, columns, values, x, y):
    for row in range(len(y)):  # threads
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@takes(lambda n: (n.normal(600, 400), np.zeros((n(600), n(600)))))
def city_block_distances(points, distances):
    for i in range(len(points)):  # threads
        for j in range(len(points)):
            total = 0.0
            for k in range(points.shape[1]):
                total += abs(points[i, k] - points[j, k])
            distances[i, j] = total


@takes(lambda n: (n.uniform(250, 250),))
def floyd_warshall(d):
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]


@takes(lambda n: (np.linalg.cholesky(n.positive_definite(1000)), n.normal(1000)))
def forward_substitution(lower, b):
    x = b.copy()
    for i in range(len(x)):
        for j in range(i):
            x[i] -= lower[i, j] * x[j]
        x[i] /= lower[i, i]
    return x


@takes(lambda n: (n.positive_definite(300),))
def cholesky_in_place(a):
    for i in range(len(a)):
        for j in range(i):
            for k in range(j):
                a[i, j] -= a[i, k] * a[j, k]
            a[i, j] /= a[j, j]
        for k in range(i):
            a[i, i] -= a[i, k] * a[i, k]
        a[i, i] = math.sqrt(a[i, i])


@takes(lambda n: (n.normal(4_000_000), np.zeros(n(4_000_000)), 20))
def heated_rod(u, new, steps):
    for _ in range(steps):
        for i in range(1, len(u) - 1):  # threads
            new[i] = u[i] + 0.2 * (u[i - 1] - 2 * u[i] + u[i + 1])
        for i in range(1, len(u) - 1):  # threads
            u[i] = new[i]


@takes(lambda n: (n.normal(1500, 1600), n.normal(1500, 1600), n.normal(1500, 1600), 10))
def maxwell(ex, ey, hz, steps):
    m, n = hz.shape
    for _ in range(steps):
        for i in range(1, m):  # threads
            for j in range(n):
                ey[i, j] -= 0.5 * (hz[i, j] - hz[i - 1, j])
        for i in range(m):  # threads
            for j in range(1, n):
                ex[i, j] -= 0.5 * (hz[i, j] - hz[i, j - 1])
        for i in range(m - 1):  # threads
            for j in range(n - 1):
                hz[i, j] -= 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])


@takes(lambda n: (n.normal(1_000_000),))
def largest_drawdown(returns):
    level = peak = worst = 0.0
    for r in returns:
        level += r
        if level > peak:
            peak = level
        if peak - level > worst:
            worst = peak - level
    return worst


@takes(lambda n: (np.sort(n.normal(10_000)), n.normal(100_000), np.zeros(n(100_000), np.int64)))
def bisect_each(edges, x, places):
    for i in range(len(x)):  # threads
        low, high = 0, len(edges)
        while low < high:
            middle = (low + high) // 2
            if edges[middle] < x[i]:
                low = middle + 1
            else:
                high = middle
        places[i] = low


@takes(lambda n: (n.normal(1_000_000), np.zeros(n(1_000_000))))
def smooth_exponentially(x, y):
    y[0] = x[0]
    for i in range(1, len(x)):
        y[i] = 0.9 * y[i - 1] + 0.1 * x[i]


@takes(lambda n: (n.normal(200_000), np.zeros(n(200_000)), 25))
def rolling_maximum(x, y, window):
    for i in range(window, len(x)):  # threads
        highest = x[i]
        for k in range(1, window):
            if x[i - k] > highest:
                highest = x[i - k]
        y[i] = highest


@takes(lambda n: (n.integers(50, 200) + 1, n.uniform(200), n(20_000)))
def pack_in_place(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for item in range(len(weights)):
        for room in range(capacity, weights[item] - 1, -1):
            best[room] = max(best[room], best[room - weights[item]] + values[item])
    return best[capacity]


@takes(lambda n: (n.uniform(1500, 9)[:, :3].copy(), n.uniform(1500)))
def pair_energy(positions, charges):
    energy = 0.0
    for i in range(len(charges)):  # threads
        for j in range(i + 1, len(charges)):
            dx, dy = positions[i, 0] - positions[j, 0], positions[i, 1] - positions[j, 1]
            dz = positions[i, 2] - positions[j, 2]
            r = math.sqrt(dx * dx + dy * dy + dz * dz)
            if r < 0.08:
                energy += charges[i] * charges[j] * math.erfc(3 * r) / r
    return energy
