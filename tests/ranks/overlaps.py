"""Run by each rank: however a kernel's collectives are moved, it gives what the interpreter gives."""

import contextlib
import io
import textwrap
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI

import tilec
from tilec_runtime.ranks import group_of

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
BODIES = [
    "y[i] = all_reduce(x[i] @ w)",
    "x[(i + 1) % 7] = all_reduce(x[i] @ w, 'max') % 5",
    "y[i] = all_reduce(y[(i + 6) % 7] % 3 @ w + x[i])",
    "a, b = all_reduce(x[i] @ w), all_reduce(x[i] * 2, 'min')\ny[i] = a + b * (x[i] @ w)",
    "t = x[i] @ w\ny[i] = all_reduce(t) + t",
    "j = cast(abs(x[i, 0]), DT_INT64)\ny[j] = all_reduce(x[i] @ w)",
    "j = min(i * i, 6)\ny[j] += reduce_scatter(expand(x[j] @ w, [ranks, 6]))[0]",
    "for j in loop(1, i, 2):\n    y[j] += sum(all_gather((x[i] @ w)[None]), 0)\ny[0] += all_reduce(y[1] @ w) % 7",
    "if i > 4:\n    break\ns = all_reduce(x[i])\ny[6] += x[i] @ w\nif i == 2:\n    continue\ny[i] = s",
    "s = all_reduce(x[i] @ w)\nx[i] = 1\nif s[0] > 0:\n    y[i] = s + x[(i + 1) % 7]",
    # The third could leave before the second, which waits for the first.
    "a = all_reduce(all_reduce(x[0]))\nb = all_reduce(x[1])\ny[0] += sum(x @ w, 0)\ny[1] += a - 2 * b\nw[0] += b % 2",
]
EACH_SHARE, EACH_TWO_ROWS = "for r in loop(ranks):\n    ", "for r in loop(0, 2 * ranks, 2):\n    "
# Ways to fill `p`, and whether its shards may leave one by one.
FILLINGS = {
    EACH_SHARE + "assemble(view(x, [2, 6], [r + i % 3, 0]) @ w, [2 * r, 0], p)": True,
    EACH_SHARE + "p[2 * r + 1] += x[r] @ w + p[2 * r]": True,
    EACH_TWO_ROWS + "for j in loop(r, min(r + 2, 2 * ranks)):\n        p[j] = x[j] @ w": True,
    EACH_TWO_ROWS + "j = cast(abs(x[r, 0]), DT_INT64)\n    if j > 0:\n        p[r] = x[j] @ w": True,
    EACH_SHARE + "p[r] = x[r] @ w": False,
    EACH_SHARE + "p[2 * r] = (p[1] % 3 + x[i]) @ w\n    p[2 * r + 1] = r + i": False,
    EACH_TWO_ROWS + "p[r] = x[r] @ w\n    x[i] = r": False,
    EACH_TWO_ROWS + "p[r] = x[r] @ w\n    assert p[r, 0] < 99": False,
    "for r in loop(ranks - 1):\n    p[2 * r] = x[r] @ w": False,
}
SCATTER = "\ny[i] = sum(reduce_scatter(p) * arange(1, 3)[:, None], 0)"
OPENING = """
@jit
def k(x, w, n: Scalar()):
    ranks = world_size()
    y, p = zeros([7, 6]), zeros([2 * ranks, 6])
    for i in loop(min(n, 7)):
"""
random = np.random.default_rng(RANK)
x, w = (random.integers(-3, 4, shape).astype(np.float32) for shape in ((7, 6), (6, 6)))


def kernel_with(body):
    return tilec.loads(f"{OPENING}{textwrap.indent(body, ' ' * 8)}\n    return y\n").k


def outcome(kernel, turns):
    changed = x.copy()
    return kernel(changed, w.copy(), turns), changed


def check(body):
    kernel = kernel_with(body)
    for turns in (7, 1, 0):
        expected = outcome(kernel.options(interpret=True), turns)
        np.testing.assert_array_equal(outcome(kernel, turns), expected, body)
        # Ranks may have different builds, so the order of what travels must stay.
        np.testing.assert_array_equal(outcome(kernel.options(interpret=RANK == 0), turns), expected, body)
    return kernel


def check_a_stop_between_shards(kernel):
    """As a signal's handler may cause."""
    is_victim = RANK == 1
    stopping = mock.patch.object(group_of().progress, "add", side_effect=TimeoutError("told to stop"))
    raising = pytest.raises(TimeoutError if is_victim else tilec.KernelError, match="told to stop")
    with stopping if is_victim else contextlib.nullcontext(), raising:
        outcome(kernel, 7)
    np.testing.assert_array_equal(outcome(kernel, 7), outcome(kernel.options(interpret=True), 7))


def check_that_the_first_failure_is_the_authors():
    kernel = kernel_with(EACH_SHARE + "assert rank() != 1, f'turn {r}'\n    p[2 * r] = x[r] @ w" + SCATTER)
    with pytest.raises(tilec.KernelError, match="turn 0"):
        outcome(kernel, 7)


group_of().overlaps = True
check_that_the_first_failure_is_the_authors()
for body in BODIES if SIZE == 2 else ():
    check(body)
for filling, leaves_by_shards in FILLINGS.items() if SIZE == 3 else ():
    kernel = check(filling + SCATTER)
    with contextlib.redirect_stdout(notes := io.StringIO()):
        tilec.explain(kernel, x, w, 7)
    assert RANK or ("shard leaves" in notes.getvalue()) == leaves_by_shards, filling
    if leaves_by_shards:
        check_a_stop_between_shards(kernel)
print("passed")
