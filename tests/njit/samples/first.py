"""The sixteen functions that the speed of `njit` was first measured on."""

import numpy as np

from njit.samples.registry import takes


@takes(lambda n: (n.normal(1500, 1500), n(20)))
def diffuse(grid, steps):
    spare = grid.copy()
    for _ in range(steps):
        spare[1:-1, 1:-1] = 0.25 * (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:])
        grid, spare = spare, grid
    return grid


def laplacian(f):
    return np.roll(f, 1, 0) + np.roll(f, -1, 0) + np.roll(f, 1, 1) + np.roll(f, -1, 1) - 4 * f


@takes(lambda n: (n.uniform(300, 300), n.uniform(300, 300) / 4, 0.035, 0.06, n(60)))
def gray_scott(u, v, feed, kill, steps):
    for _ in range(steps):
        reaction = u * v**2
        u += 0.16 * laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * laplacian(v) + reaction - (feed + kill) * v


@takes(lambda n: (n.normal(500, 500),))
def lu_in_place(a):
    n = len(a)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@takes(lambda n: (n.positive_definite(600), n.normal(600)))
def conjugate_gradients(a, b, tol=1e-10):
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    size = r @ r
    while np.sqrt(size) > tol:
        ap = a @ p
        step = size / np.dot(p, ap)
        x += step * p
        r -= step * ap
        size, before = r @ r, size
        p = r + size / before * p
    return x


@takes(lambda n: (n.integers(4, 700), n.integers(4, 600)))
def edit_distance(a, b):
    d = np.zeros((a.size + 1, b.size + 1), dtype=np.int32)
    d[:, 0] = np.arange(a.size + 1)
    d[0] = np.arange(b.size + 1)
    for i in range(1, a.size + 1):
        for j in range(1, b.size + 1):
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + (a[i - 1] != b[j - 1]))
    return d[-1, -1]


@takes(lambda n: (n.normal(40000, 8), n(12), n(5)))
def k_means(points, k, rounds):
    centres = points[:k].copy()
    for _ in range(rounds):
        nearest = np.linalg.norm(points[:, np.newaxis] - centres, axis=2).argmin(axis=1)
        for c in range(k):
            centres[c] = points[nearest == c].mean(axis=0)
    return centres, np.bincount(nearest, minlength=k)


@takes(lambda n: (n.normal(20000, 30).astype(np.float32), n.integers(2, 20000).astype(np.float32), 0.5, n(50)))
def logistic_fit(x, y, rate, epochs):
    w = np.zeros(x.shape[1], dtype=x.dtype)
    for _ in range(epochs):
        p = 1 / (1 + np.exp(-(x @ w)))
        w -= rate * (x.T @ (p - y)) / len(y)
    return w


@takes(lambda n: (n.random.standard_t(3, n(2_000_000)),))
def clipped_statistics(x):
    keep = np.ones(x.shape, dtype=bool)
    for _ in range(4):
        keep = np.abs(x - x[keep].mean()) < 3 * x[keep].std()
    x[~keep] = np.nan
    return np.nanmean(x), np.count_nonzero(keep)


@takes(lambda n: (n(500), -0.8 + 0.156j, n(40)))
def julia(n, c, turns):
    axis = np.linspace(-1.5, 1.5, n)
    z = axis[None, :] + 1j * axis[:, None]
    count = np.zeros(z.shape, dtype=int)
    for _ in range(turns):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c
        count += inside
    return count


@takes(lambda n: (n.normal(1_000_000), n(512), n(128)))
def spectrogram(signal, size, hop):
    frames = np.lib.stride_tricks.sliding_window_view(signal, size)[::hop]
    return 10 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(size), axis=-1)) ** 2 + 1e-6)


@takes(lambda n: (n.normal(1000) + 1j * n.normal(1000), n.normal(1000), 1e-3, n(500)))
def split_step(psi, potential, dt, steps):
    k = 2 * np.pi * np.fft.fftfreq(psi.size)
    for _ in range(steps):
        psi = psi * np.exp(-1j * dt * (potential + np.abs(psi) ** 2))
        psi = np.fft.ifft(np.exp(-0.5j * dt * k**2) * np.fft.fft(psi))
    return psi


@takes(lambda n: (n.normal(20000, 250), 100.0, 0.03, 0.2))
def asian_option(shocks, spot, rate, volatility):
    dt = 1 / shocks.shape[1]
    paths = spot * np.exp(np.cumsum((rate - volatility**2 / 2) * dt + volatility * np.sqrt(dt) * shocks, axis=1))
    payoff = np.maximum(paths.mean(axis=1) - spot, 0) * np.exp(-rate)
    return payoff.mean(), payoff.std(ddof=1) / np.sqrt(len(payoff))


@takes(lambda n: (n.uniform(1500, low=-80, high=80), n.uniform(1500, low=-180, high=180)))
def nearest_city(latitude, longitude):
    a, b = np.radians(latitude), np.radians(longitude)
    h = np.sin((a[:, None] - a) / 2) ** 2 + np.cos(a)[:, None] * np.cos(a) * np.sin((b[:, None] - b) / 2) ** 2
    distance = 12742 * np.arcsin(np.sqrt(np.clip(h, 0, 1)))
    np.fill_diagonal(distance, np.inf)
    return distance.min(axis=1)


@takes(lambda n: (n.random.integers(0, 256, (n(1080), n(1920), 3), dtype=np.uint8),))
def equalise(image):
    grey = (image @ np.array([0.25, 0.5, 0.25])).astype(np.uint8)
    shares = np.bincount(grey.ravel(), minlength=256).cumsum() / grey.size
    return (shares * 255).astype(np.uint8)[grey]


@takes(lambda n: (n.uniform(1_000_000) * 255, n.normal(1_000_000), 256))
def deposit(position, charge, cells):
    density = np.zeros(cells)
    left = np.floor(position).astype(np.intp)
    share = position - left
    np.add.at(density, left, charge * (1 - share))
    np.add.at(density, (left + 1) % cells, charge * share)
    return density


@takes(lambda n: (np.log(n.uniform(64, 64)), np.log(n.uniform(64, 20)), n.integers(n(20), 4000)))
def viterbi(transition, emission, seen):
    came_from = np.empty((len(seen), len(transition)), dtype=np.int64)
    score = emission[:, seen[0]]
    for t in range(1, len(seen)):
        candidates = score[:, None] + transition
        came_from[t] = candidates.argmax(0)
        score = candidates.max(0) + emission[:, seen[t]]
    path = np.empty(len(seen), dtype=np.int64)
    path[-1] = score.argmax()
    for t in range(len(seen) - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path
