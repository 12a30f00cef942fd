"""A value with its gradient, Jacobians, what a forward pass saves, and long loops."""

import pickle
import re

import numpy as np
import pytest

import tilec
from tilec.gradients import tapes

PROGRAM = tilec.loads("""
@jit
def loss(x, w):
    return mean(tanh(x @ w) ** 2), argmax(x)

@jit
def curve(p, t):
    return p[0] * exp(-p[1] * t)

@jit
def layer(x, w):
    return tanh(x @ w)

@jit
def diffuse(u, rate, steps: Scalar()):
    for _ in loop(steps):
        u = u + rate * sin(roll(u, 1, 0) - u)
    return sum(u * u)
""")
X, W = np.random.default_rng(0).standard_normal((2, 40, 40)) / 4


def test_a_value_comes_with_its_gradient(backend):
    loss = PROGRAM.loss.options(**backend)
    both = pickle.loads(pickle.dumps(tilec.value_and_grad(loss, "w")))
    for x in (X, X[::2, ::-1]):
        (value, position), dw = both(x, W)
        assert (value, position) == pytest.approx(loss(x, W))
        np.testing.assert_allclose(dw, tilec.grad(loss, "w")(x, W), atol=1e-12)


@pytest.mark.parametrize("points", [3, 50], ids=["by rows", "by columns"])
def test_a_jacobian(points):
    p, t = np.array([2.0, 0.5]), np.linspace(0, 1, points)
    expected = np.stack([np.exp(-p[1] * t), -p[0] * t * np.exp(-p[1] * t)], -1)
    np.testing.assert_allclose(tilec.jacobian(PROGRAM.curve, "p")(p, t), expected, atol=1e-12)


def test_a_jacobian_writes_nothing_and_may_be_empty():
    kernel = tilec.loads("@jit\ndef k(x, ys):\n    ys[0][:] = ys[0] * sum(x)\n    return ys[0] * 1").k.options(
        interpret=True
    )
    ys = [np.ones(6)]
    assert (tilec.jacobian(kernel, "x")(np.array([2.0, 3]), ys) == 1).all() and (ys[0] == 1).all()
    assert tilec.jacobian(kernel, "x")(np.zeros(0), ys).shape == (6, 0)


def test_a_jacobian_takes_one_result():
    with pytest.raises(tilec.ArgumentError, match="must be one NumPy array"):
        tilec.jacobian(PROGRAM.loss.options(interpret=True), "x")(X, W)


def test_autograd_saves_a_deep_product():
    torch = pytest.importorskip("torch")
    x, w, saved = torch.tensor(X[:30], requires_grad=True), torch.tensor(W, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = PROGRAM.layer(x, w)
    torch.testing.assert_close(saved, [x, w, x @ w])
    torch.testing.assert_close(torch.autograd.grad(y.sum(), (x, w)), torch.autograd.grad((x @ w).tanh().sum(), (x, w)))


def _by_hand(u, rate, steps):
    slopes, total = [], 0
    for _ in range(steps):
        slopes.append(np.roll(u, 1) - u)
        u = u + rate * np.sin(slopes[-1])
    g = 2 * u
    for slope in reversed(slopes):
        total, part = total + g * np.sin(slope), g * rate * np.cos(slope)
        g = g - part + np.roll(part, -1)
    return g, total


def test_a_long_loop_runs_again_from_checkpoints(backend, monkeypatch):
    monkeypatch.setattr(tapes, "_WHOLE_TAPE_ELEMENTS", 100)
    gradient, (u, rate) = tilec.grad(PROGRAM.diffuse.options(**backend), ("u", "rate")), np.abs(X[:2])
    assert re.search(r"_checkpoints", gradient.emit(u, rate, 100, stage="simplify"))
    for steps in (100, 0, 1, 16, 17, 401):
        for ours, expected in zip(gradient(u, rate, steps), _by_hand(u, rate, steps), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-10)
