"""Statistics, learning and finance."""

import numpy as np

from njit.samples.registry import takes


@takes(lambda n: (n.normal(2000), n.integers(n(2000), 500, 2000)))
def bootstrap(sample, draws):
    means = sample[draws].mean(axis=1)
    low, high = np.percentile(means, [2.5, 97.5])
    return low, high, np.median(means)


@takes(lambda n: (np.concatenate([n.normal(30000) - 2, n.normal(30000) + 3]), 3, n(15)))
def gaussian_mixture(x, k, rounds):
    means = np.linspace(x.min(), x.max(), k)
    variances, weights = np.full(k, x.var()), np.ones(k) / k
    for _ in range(rounds):
        density = weights * np.exp(-0.5 * (x[:, None] - means) ** 2 / variances) / np.sqrt(2 * np.pi * variances)
        shares = density / density.sum(axis=1, keepdims=True)
        counts = shares.sum(axis=0)
        means = shares.T @ x / counts
        variances = (shares * (x[:, None] - means) ** 2).sum(axis=0) / counts
        weights = counts / len(x)
    return {"means": means, "variances": variances, "weights": weights}


@takes(lambda n: (n.random.standard_normal((n(2000), 2)).cumsum(axis=0), 0.1))
def kalman(readings, dt):
    f = np.array([[1, 0, dt, 0], [0, 1, 0, dt], [0, 0, 1, 0], [0, 0, 0, 1]])
    h = np.eye(2, 4)
    q, r = 0.01 * np.eye(4), np.diag([0.5, 0.7])
    x, p = np.zeros(4), np.eye(4)
    track = np.empty((len(readings), 4))
    for t, z in enumerate(readings):
        x = f @ x
        p = f @ p @ f.T + q
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + r)
        x = x + gain @ (z - h @ x)
        p = (np.eye(4) - gain @ h) @ p
        track[t] = x
    return track


@takes(lambda n: (n.normal(20000, 40), n.normal(20000), 0.1))
def ridge(x, y, penalty):
    x = np.column_stack([np.ones(len(x)), (x - x.mean(0)) / x.std(0)])
    weights = np.linalg.solve(x.T @ x + penalty * np.identity(x.shape[1]), x.T @ y)
    return weights, 1 - np.sum((y - x @ weights) ** 2) / np.sum((y - y.mean()) ** 2)


@takes(lambda n: (n.normal(3000, 16), n.integers(5, 3000), n.normal(300, 16), 7))
def nearest_neighbours(points, labels, queries, k):
    distances = (queries**2).sum(1)[:, None] - 2 * queries @ points.T + (points**2).sum(1)
    votes = labels[np.argsort(distances, axis=1)[:, :k]]
    return np.array([np.bincount(row).argmax() for row in votes])


def softmax(z):
    e = np.exp(z - z.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@takes(lambda n: (n.normal(2000, 64), n.integers(n(10), 2000), n.normal(64, 32) / 8, n.normal(32, 10) / 6, 0.1, n(20)))
def train_perceptron(x, labels, w1, w2, rate, epochs):
    losses = []
    for _ in range(epochs):
        hidden = np.tanh(x @ w1)
        p = softmax(hidden @ w2)
        losses.append(-np.log(p[np.arange(len(x)), labels]).mean())
        p[np.arange(len(x)), labels] -= 1
        p /= len(x)
        back = (p @ w2.T) * (1 - hidden**2)
        w2 -= rate * hidden.T.dot(p)
        w1 -= rate * x.T.dot(back)
    return losses


@takes(lambda n: (100.0, 95.0, 0.05, 0.3, 1.0, n(2000)))
def american_put(spot, strike, rate, volatility, years, steps):
    dt = years / steps
    up = np.exp(volatility * np.sqrt(dt))
    chance = (np.exp(rate * dt) - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strike - prices, 0)
    for _ in range(steps):
        prices = prices[1:] / up
        values = np.exp(-rate * dt) * (chance * values[1:] + (1 - chance) * values[:-1])
        values = np.maximum(values, strike - prices)
    return values[0]


@takes(lambda n: (100 * np.exp(0.001 * n.normal(500_000).cumsum()), n(10), n(50)))
def backtest(prices, fast, slow):
    totals = np.cumsum(np.insert(prices, 0, 0))
    short = (totals[fast:] - totals[:-fast])[slow - fast :] / fast
    long = (totals[slow:] - totals[:-slow]) / slow
    returns = np.sign(short - long)[:-1] * np.diff(np.log(prices[slow - 1 :]))
    wealth = np.exp(returns.cumsum())
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    return np.sqrt(252) * returns.mean() / returns.std(), drawdown.max(), int(drawdown.argmax())


@takes(lambda n: (n.normal(300_000) * 0.01, 1e-6, 0.1, 0.85))
def garch_likelihood(returns, omega, alpha, beta):
    if alpha + beta >= 1:
        return -np.inf
    variance = np.empty_like(returns)
    variance[0] = np.var(returns)
    for t in range(1, returns.size):
        variance[t] = omega + alpha * returns[t - 1] ** 2 + beta * variance[t - 1]
    return -0.5 * np.sum(np.log(2 * np.pi * variance) + returns**2 / variance)


@takes(lambda n: (n.normal(200_000), n.uniform(200_000) < 0.3))
def area_under_roc(scores, is_positive):
    hits = is_positive[np.argsort(scores)[::-1]]
    true_rate = np.concatenate(([0], np.cumsum(hits) / hits.sum()))
    false_rate = np.concatenate(([0], np.cumsum(~hits) / (~hits).sum()))
    return np.trapezoid(true_rate, false_rate)
