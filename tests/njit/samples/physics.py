"""Simulations: mechanics, fluids, fields and lattices."""

import math

import numpy as np

from njit.samples.registry import takes


def accelerations(position, mass, softening):
    apart = position[None, :, :] - position[:, None, :]
    inverse_cube = (np.sum(apart**2, axis=-1) + softening**2) ** -1.5
    return np.einsum("ij,ijk->ik", inverse_cube * mass, apart)


@takes(lambda n: (*n.random.standard_normal((2, n(300), 3)), n.uniform(300), 1e-3, n(10)))
def leapfrog(position, velocity, mass, dt, steps):
    energy = np.zeros(steps)
    a = accelerations(position, mass, 0.1)
    for step in range(steps):
        velocity += a * dt / 2
        position += velocity * dt
        a = accelerations(position, mass, 0.1)
        velocity += a * dt / 2
        energy[step] = 0.5 * np.sum(mass[:, None] * velocity**2)
    return energy


def lorenz(state, sigma=10.0, rho=28.0, beta=8 / 3):
    x, y, z = state
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


@takes(lambda n: (np.array([1.0, 1.0, 1.0]), 1e-3, n(5000)))
def runge_kutta(state, dt, steps):
    path = [state]
    for _ in range(steps):
        k1 = lorenz(state)
        k2 = lorenz(state + dt / 2 * k1)
        k3 = lorenz(state + dt / 2 * k2)
        k4 = lorenz(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path.append(state)
    return np.array(path)


@takes(lambda n: (n.normal(400, 400), 0.4, n(60)))
def wave(u, courant, steps):
    before = u.copy()
    for _ in range(steps):
        after = np.zeros_like(u)
        after[1:-1, 1:-1] = (
            2 * u[1:-1, 1:-1]
            - before[1:-1, 1:-1]
            + courant**2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        )
        before, u = u, after
    return u


@takes(lambda n: (n.normal(200, 200), 0.01, 1e-2))
def poisson(source, h, tolerance):
    p = np.zeros_like(source)
    change, sweeps = 1.0, 0
    while change > tolerance and sweeps < 500:
        old = p.copy()
        p[1:-1, 1:-1] = (
            old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - h**2 * source[1:-1, 1:-1]
        ) / 4
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        change = np.abs(p - old).sum() / np.abs(p).sum()
        sweeps += 1
    return p, sweeps


WEIGHTS = np.array([4 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 36, 1 / 36, 1 / 36, 1 / 36])
CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])


@takes(lambda n: (1 + 0.01 * n.random.standard_normal((9, n(100), n(200))), 0.6, n(20)))
def lattice_boltzmann(f, tau, steps):
    for _ in range(steps):
        for i, (cx, cy) in enumerate(zip(CX, CY, strict=True)):
            f[i] = np.roll(f[i], (cy, cx), axis=(0, 1))
        rho = f.sum(axis=0)
        ux = np.tensordot(CX, f, axes=1) / rho
        uy = np.tensordot(CY, f, axes=1) / rho
        for i in range(9):
            along = CX[i] * ux + CY[i] * uy
            f[i] -= (f[i] - rho * WEIGHTS[i] * (1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2))) / tau
    return f.sum(axis=0)


@takes(lambda n: (n.integers(2, 128, 128) * 2 - 1, n.uniform(10, 128, 128), 0.4))
def ising(spins, chances, beta):
    rows, columns = spins.shape
    for chance in chances:
        for i in range(rows):
            for j in range(columns):
                around = spins[i - 1, j] + spins[(i + 1) % rows, j] + spins[i, j - 1] + spins[i, (j + 1) % columns]
                cost = 2 * spins[i, j] * around
                if cost <= 0 or chance[i, j] < math.exp(-beta * cost):
                    spins[i, j] *= -1
    return spins.mean()


@takes(lambda n: (n.random.random((n(700), 3)) * 12, 12.0, 2.5))
def lennard_jones(position, box, cutoff):
    forces = np.zeros_like(position)
    energy = 0.0
    for i in range(len(position) - 1):
        apart = position[i + 1 :] - position[i]
        apart -= box * np.round(apart / box)
        r2 = (apart * apart).sum(axis=1)
        near = r2 < cutoff**2
        inverse6 = 1 / r2[near] ** 3
        energy += np.sum(4 * inverse6 * (inverse6 - 1))
        push = (24 * inverse6 * (2 * inverse6 - 1) / r2[near])[:, None] * apart[near]
        forces[i] -= push.sum(axis=0)
        forces[i + 1 :][near] += push
    return energy, forces


@takes(lambda n: (n.uniform(200_000) * 2 * np.pi, 0.6))
def kepler(mean_anomaly, eccentricity, tolerance=1e-12):
    e = mean_anomaly.copy()
    for _ in range(50):
        step = (e - eccentricity * np.sin(e) - mean_anomaly) / (1 - eccentricity * np.cos(e))
        e -= step
        if np.all(np.abs(step) < tolerance):
            break
    else:
        raise RuntimeError("Newton's method did not converge")
    return 2 * np.arctan2(np.sqrt(1 + eccentricity) * np.sin(e / 2), np.sqrt(1 - eccentricity) * np.cos(e / 2))


@takes(lambda n: (n.uniform(100_000), 4 + n.uniform(100_000), n.uniform(100_000), n.normal(100_000)))
def tridiagonal(below, diagonal, above, right):
    n = len(right)
    c, d = np.zeros(n), np.zeros(n)
    c[0], d[0] = above[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - below[i] * c[i - 1]
        c[i] = above[i] / pivot
        d[i] = (right[i] - below[i] * d[i - 1]) / pivot
    for i in reversed(range(n - 1)):
        d[i] -= c[i] * d[i + 1]
    return d


@takes(lambda n: (n.normal(512, 512), 2.0))
def power_spectrum(field, box):
    n = field.shape[0]
    k = 2 * np.pi * np.fft.fftfreq(n, d=box / n)
    kx, ky = np.meshgrid(k, k, indexing="ij")
    shell = np.rint(np.hypot(kx, ky) * box / (2 * np.pi)).astype(int).ravel()
    power = np.abs(np.fft.fft2(field - field.mean())) ** 2
    return np.bincount(shell, weights=power.ravel()) / np.maximum(np.bincount(shell), 1)
