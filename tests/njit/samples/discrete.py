"""Graphs, sequences, number theory and automata."""

import numpy as np

from njit.samples.registry import takes


@takes(lambda n: (n.uniform(300, 300) * 10,))
def shortest_paths(weights):
    distance = weights.copy()
    np.fill_diagonal(distance, 0)
    for k in range(distance.shape[0]):
        np.minimum(distance, np.add.outer(distance[:, k], distance[k]), out=distance)
    return distance


@takes(lambda n: (n.integers(n(20_000), 300_000), n.integers(n(20_000), 300_000), n(20_000), 0.85))
def page_rank(sources, targets, pages, damping):
    degree = np.bincount(sources, minlength=pages)
    rank = np.full(pages, 1 / pages)
    while True:
        passed = np.bincount(targets, weights=rank[sources] / degree[sources], minlength=pages)
        new = (1 - damping) / pages + damping * (passed + rank[degree == 0].sum() / pages)
        if np.linalg.norm(new - rank, 1) < 1e-8:
            return new
        rank = new


@takes(lambda n: (n.uniform(1000, 1000), 0))
def dijkstra(cost, start):
    distance = np.full(len(cost), np.inf)
    distance[start] = 0
    done = np.zeros(len(cost), dtype=bool)
    while not done.all():
        node = np.argmin(np.where(done, np.inf, distance))
        done[node] = True
        better = distance[node] + cost[node] < distance
        distance[better] = distance[node] + cost[node, better]
    return distance


@takes(lambda n: (n(3_000_000),))
def primes(limit):
    is_prime = np.ones(limit + 1, dtype=bool)
    is_prime[:2] = False
    for p in range(2, int(limit**0.5) + 1):
        if is_prime[p]:
            is_prime[p * p :: p] = False
    return np.nonzero(is_prime)[0]


@takes(lambda n: (1 + n.integers(n(100), 300), n.uniform(300), n(10_000)))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values, strict=False):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best[-1]


@takes(lambda n: (n.integers(2, 512, 512, dtype=np.uint8), n(20)))
def life(board, generations):
    for _ in range(generations):
        around = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if (i, j) != (0, 0))
        board = ((around == 3) | (board == 1) & (around == 2)).astype(board.dtype)
    return board


@takes(lambda n: (n.integers(4, 1_000_000, dtype=np.uint8), 6))
def commonest_words(bases, k):
    codes = np.zeros(len(bases) - k + 1, dtype=np.int64)
    for i in range(k):
        codes = (codes << 2) | bases[i : len(bases) - k + 1 + i]
    words, counts = np.unique(codes, return_counts=True)
    return words[counts == counts.max()], counts.max()


@takes(lambda n: (n.integers(3, 2_000_000),))
def run_lengths(x):
    starts = np.r_[0, np.where(x[1:] != x[:-1])[0] + 1]
    return x[starts], np.diff(np.append(starts, x.size))


def root_of(parent, node):
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@takes(lambda n: (n.random.integers(0, n(50_000), (n(40_000), 2)), n(50_000)))
def components(links, count):
    parent = np.arange(count)
    for a, b in links:
        first, second = root_of(parent, a), root_of(parent, b)
        if first != second:
            parent[max(first, second)] = min(first, second)
    return np.sum(parent == np.arange(count))


@takes(lambda n: (n.random.dirichlet(np.ones(n(200)), (4, n(200))), n.normal(200), 0.95))
def value_iteration(transitions, rewards, discount):
    value, policy = np.zeros_like(rewards), None
    for sweep in range(1000):  # noqa: B007
        quality = rewards + discount * transitions @ value
        policy = quality.argmax(axis=0)
        if np.allclose(quality.max(axis=0), value, atol=1e-6):
            break
        value = quality.max(axis=0)
    return value, policy, sweep
