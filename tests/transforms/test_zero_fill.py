"""What a kernel never writes of a tensor is zero, and one that is written whole costs nothing."""

import numpy as np
import pytest

import tilec
from snippets import kernel
from tilec.analysis.initialisation import unwritten

X = np.arange(1, 71, dtype=np.float32).reshape(7, 10)


def source(body, made="tensor"):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return f"@jit\ndef k(x):\n    m, n = x.shape\n    y = {made}([m, n])\n{lines}"


@pytest.mark.parametrize(
    "body",
    [
        "y[:] = x",
        "for i in loop(m):\n    for j in loop(n):\n        y[i, j] = x[i, j]",
        "for i in loop(0, m, 4):\n    for j in loop(0, n, 3):\n        assemble(view(x, [4, 3], [i, j]), [i, j], y)",
        "for i in loop(0, m, 4):\n    y[i:] = x[i : i + 4]",
        "for i in loop(m - 1, -1, -1):\n    y[i] = x[i]",
        "y[0] = x[0]\nfor i in loop(1, m):\n    y[i] = y[i - 1] + x[i]",
        "y[:, 0::2] = 1\ny[:, 1::2] = 2",
        "y[0] = 0\ny[-1] = 0\ny[1:-1] = x[2:]",
        "for i in loop(m):\n    if x[i, 0] > 9:\n        y[i] = 1\n    else:\n        y[i] = 2",
        "for i in loop(m):\n    y[i] = 1\n    if x[i, 0] > 9:\n        continue\n    y[i] += 1",
        "for i in loop(m):\n    row = tensor([n])\n    row[:] = x[i]\n    y[i] = row",
    ],
)
def test_a_tensor_that_is_written_whole_is_not_zeroed(body):
    assert unwritten(kernel(source(f"{body}\nreturn y")).lower(X).function) == {}


@pytest.mark.one_target(turn=0)
@pytest.mark.parametrize("ending", ["return y", "return y * 2"])
@pytest.mark.parametrize(
    "body",
    [
        "y[1:-1, 1:-1] = x[2:, 2:]",
        "pass",
        "y += x",
        "y[:, ::2] = 1",
        "for i in loop(0, m, 3):\n    y[i : i + 2] = 1",
        "for i in loop(m):\n    y[i] = y[min(i + 1, m - 1)] + 1",
        "for i in loop(m):\n    if x[i, 0] > 25:\n        break\n    y[i] = 1",
        "for i in loop(m):\n    if x[i, 0] > 25:\n        continue\n    y[i] = 1",
        "for i in loop(m):\n    row = tensor([n])\n    row[i] = 1\n    y[i] = row",
        "index_add_(y, 0, arange(m) // 2, x)",
    ],
)
def test_what_is_never_written_is_zero(body, ending, target):
    k, expected = (
        kernel(source(f"{body}\n{ending}"), {"target": target.name}),
        kernel(source(f"{body}\n{ending}", "zeros").replace("tensor", "zeros"))(X),
    )
    kernel(source("y[:] = 9\nfor i in loop(m):\n    y[i] += y[0]\nreturn y * 2"), {"target": target.name})(
        X
    )  # soils the scratch
    assert k(X, out=np.full_like(X, 7)).tolist() == expected.tolist()


def test_check_reports_it_though_the_golden_agrees():
    k = tilec.loads(source("y[:2] = x[:2]\nreturn y")).k
    with pytest.raises(tilec.KernelError, match=r"unwritten element of this tensor reaches `y\[2, 0\]`"):
        tilec.check(k, X, golden=lambda x: x * (x <= 20))


def test_the_memory_behind_a_result_that_is_cut_is_zero():
    k = tilec.loads("@jit\ndef k(x, at):\n    return x[: at[0], : at[1]] * 2").k
    for _ in range(3):
        np.full_like(X, 7)
        assert k(X, np.array([2, 3])).base.sum() == 2 * X[:2, :3].sum()
