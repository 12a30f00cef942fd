"""A long constant range stays a loop, unless that would change what it means."""

import re

import numpy as np
import pytest

import tilec
from snippets import kernel

X = np.arange(1.0, 51)


def outcomes(body):
    """Of the kernel and of the same lines in Python, and whether the kernel has a loop."""
    source = "def k(x, u):\n" + "".join(f"    {line}\n" for line in body.split("\n"))
    exec(source, names := {"sum": np.sum, "zeros": lambda n, _: np.zeros(n), "DT_FP64": None, "concat": np.concat})
    k = kernel(f"@jit\n{source}")
    actual, expected = (np.asarray(f(X.copy(), X * 2)).tolist() for f in (k, names["k"]))
    return actual, expected, bool(re.search(r"(?m)^ *for ", k.emit(X, X, stage="tile")))


@pytest.mark.parametrize(
    "body",
    [
        "for _ in range(40):\n    u[1:-1] = (x[:-2] + x[2:]) / 2\n    x[1:-1] = (u[:-2] + u[2:]) / 2\nreturn x",
        "for _ in range(41):\n    u[:] = x + 1\n    x, u = u, x\nreturn x",
        "for i in range(40):\n    x = x / 2 + i\nreturn x + i",
        "for i in reversed(range(49)):\n    x[i] += x[i + 1]\nreturn x",
        "for i in range(50):\n    x[i] += x[i - 1]\nreturn x",
        "for i in range(40):\n    new = x / 2 + 1\n    x = new\nreturn new",
        "total = 0.0\nfor i in range(40):\n    total = total + x * i\nreturn total",
        "t, n = 0.0, 0\nfor i in range(40):\n    t += 0.5\n    n += 1\n    x += t * n\nreturn x + n",
        "for i in range(50):\n    u[i] = sum(x[: i + 1]) / len(x[: i + 1])\nreturn u",
        "for i in range(40):\n    if i % 8 == 0:\n        x *= 2\n    if i == 35:\n        break\nreturn x",
    ],
)
def test_a_long_range_stays_a_loop(body):
    actual, expected, has_loop = outcomes(body)
    assert actual == expected and has_loop


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(32):\n    x += 1\nreturn x",
        "w = list(range(40))\nfor i in range(40):\n    x += w[i]\nreturn x",
        "parts = []\nfor i in range(40):\n    parts.append(x[i])\nreturn sum(x) + parts[39]",
        "for i in range(40):\n    x[-i] += i\nreturn x",
        "for i in range(40):\n    u[0] += sum(x[: i - 45])\nreturn u",
        "for i in range(70):\n    x[0] += 2**i % 7\nreturn x",
        "for i in range(40):\n    x[0] += 2 ** (3 - i)\nreturn x",
        "h = 1\nfor i in range(70):\n    h *= 3\n    x[0] += h % 7\nreturn x",
        "n = 0\nfor i in range(40):\n    n += 1\n    x += 1\nreturn x[:40] + zeros(n, DT_FP64)",
        "for i in range(1, 40):\n    x = concat([u[:i], x[i:]]) + 1\nreturn x",
        "t = x\nfor i in range(40):\n    x += 1\n    u += t\n    t = x\nreturn u",
        "for i in range(40):\n    if i == 37:\n        return x * i\n    x += 1",
    ],
)
def test_a_range_that_needs_its_constants_is_unrolled(body):
    actual, expected, has_loop = outcomes(body)
    assert actual == expected and not has_loop


def test_a_mistake_in_a_loop_too_long_to_unroll_is_still_named():
    with pytest.raises(tilec.CompileError, match="has no attribute `sqr`"):
        kernel("@jit\ndef k(x):\n    for i in range(10**9):\n        x = x.sqr()")(X)


def test_the_gradient_of_a_long_range():
    k = kernel(
        "@jit\ndef k(x):\n    for i in range(50):\n        x = x * 1.5 if i % 25 == 0 else x + i\n    return sum(x)"
    )
    assert tilec.grad(k, "x")(X).tolist() == [2.25] * 50


def test_a_constant_that_a_long_range_returns_is_still_one():
    helper = "def first():\n    for i in range(99):\n        if i * i > 1300:\n            return i\n    return 0\n"
    assert kernel(helper + "@jit\ndef k(x):\n    return x[[1, 2, 3][first() - 36]]")(X) == X[2]
