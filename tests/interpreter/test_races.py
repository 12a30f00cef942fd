import numpy as np
import pytest

import tilec
from snippets import assert_same, kernel

LOOP = """
@jit
def k(y, at):
    total, t = 0, y[:2]
    for i in loop(1, 6, parallel={}):
        {}
    return total
"""


def run(body, parallel):
    y = np.arange(12)
    return kernel(LOOP.format(parallel, body))(y, np.array([0, 3, 1, 4, 2, 4])), y


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = y[i] * 2 + y[0]",
        "y[2 * i:2 * i + 2] = i",
        "y[i] = y[i + 6]",
        "t = y[2 * i:2 * i + 2] + 1; y[2 * i:2 * i + 2] = t",
        "scratch = zeros([2], y.dtype); scratch[0] = i; y[i] = sum(scratch)",
        "y[0] += i",
        "y[at[i]] += 1",
        "k = at[i]; y[k] = y[k] + 1",
        "y[0] = min(y[0], -i)",
        "y[:2] = at[:2] + y[:2] - i",
        "if at[i] > 2: y[0] -= 1",
        "for j in loop(i): y[j] += 1",
        "part = view(y, [4], [0]); part += view(at, [4], [i]); y[:4] = part",
        "y[0] = y[0]",
        "unused = y[i - 1] + 1; y[i] = i",
        "y[:] = maximum(y, i)",
        "index_add_(y, 0, at, i)",
    ],
)
def test_a_true_parallel_assumption_changes_nothing(body):
    for assumed_parallel, plain in zip(run(body, True), run(body, False), strict=True):
        assert_same(assumed_parallel, plain)


@pytest.mark.parametrize(
    "body",
    [
        "total += y[i]",
        "total = max(total, at[i])",
        "if at[i] > 2: total += 1",
        "if at[i] > total: total = at[i]",
        "total = total + 1 if at[i] > 2 else total",
        "for j in loop(i): total = total + y[j] if j % 2 else total - 1",
        "t = where(t > i, t, t + i); total = sum(t)",
        "total = total * 2 + i",
        "total += 1; y[i] = total",
    ],
)
def test_parallel_true_does_not_cover_names(body):
    for assumed_parallel, plain in zip(run(body, True), run(body, False), strict=True):
        assert_same(assumed_parallel, plain)


@pytest.mark.parametrize(
    ("body", "conflict"),
    [
        ("y[i] = y[i - 1]", "iteration 1 reads an element of `y` that iteration 0 writes"),
        ("y[i] = y[i + 1]", "iteration 1 writes an element of `y` that iteration 0 reads"),
        ("y[i:i + 2] = i", "iteration 1 writes an element of `y` that iteration 0 writes"),
        ("y[at[i]] = i", "iteration 4 writes an element of `y` that iteration 2 writes"),
        ("scatter_(y, 0, at[i:i + 1], i)", "iteration 4 writes"),
        ("y[0] = y[0] * 2 + i", "iteration 1 reads an element of `y` that iteration 0 writes"),
        ("y[0] += 1; y[:1] = maximum(y[:1], i)", "iteration 1 adds to an element of `y` that iteration 0 takes a max"),
        ("old = y[:1]; y[:1] = old + 1; y[i:i + 1] = old", "iteration 1 reads an element of `y` that iteration 0 adds"),
        # The compiler takes these for two positions, and so would let threads race.
        ("y[at[i]] = y[at[i]] + 1", "iteration 4 reads an element of `y` that iteration 2 writes"),
        ("y[0] += 1; y[i] = y[0]", "`y`"),
    ],
)
def test_a_race_is_reported(body, conflict):
    run(body, False)
    with pytest.raises(tilec.KernelError, match=f"line 4 has parallel=True, but .*{conflict}"):
        run(body, True)
