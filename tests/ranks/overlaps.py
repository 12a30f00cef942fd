"""Run by each rank: however a kernel's collectives are moved, it gives what the interpreter gives."""

import textwrap

import numpy as np
from mpi4py import MPI

import tilec
from tilec_runtime.ranks import group_of

BODIES = [
    "y[i] = all_reduce(x[i] @ w)",
    "x[(i + 1) % 7] = all_reduce(x[i] @ w, 'max') % 5",
    "y[i] = all_reduce(y[(i + 6) % 7] % 3 @ w + x[i])",
    "a, b = all_reduce(x[i] @ w), all_reduce(x[i] * 2, 'min')\ny[i] = a + b * (x[i] @ w)",
    "t = x[i] @ w\ny[i] = all_reduce(t) + t",
    "j = cast(abs(x[i, 0]), DT_INT64)\ny[j] = all_reduce(x[i] @ w)",
    "j = min(i * i, 6)\ny[j] += reduce_scatter(expand(x[j] @ w, [2, 6]))[0]",
    "for j in loop(1, i, 2):\n    y[j] += sum(all_gather((x[i] @ w)[None]), 0)\ny[0] += all_reduce(y[1] @ w) % 7",
    "if i > 4:\n    break\ns = all_reduce(x[i])\ny[6] += x[i] @ w\nif i == 2:\n    continue\ny[i] = s",
    "s = all_reduce(x[i] @ w)\nx[i] = 1\nif s[0] > 0:\n    y[i] = s + x[(i + 1) % 7]",
]
random = np.random.default_rng(MPI.COMM_WORLD.rank)
x, w = (random.integers(-3, 4, shape).astype(np.float32) for shape in ((7, 6), (6, 6)))
group_of().overlaps = True
for body in BODIES:
    opening = "@jit\ndef k(x, w, n: Scalar()):\n    y = zeros([7, 6])\n    for i in loop(n):\n"
    kernel = tilec.loads(f"{opening}{textwrap.indent(body, ' ' * 8)}\n    return y\n").k
    for turns in (7, 1, 0):
        ours, theirs = x.copy(), x.copy()
        expected = kernel.options(interpret=True)(theirs, w, turns)
        np.testing.assert_array_equal([kernel(ours, w, turns), ours], [expected, theirs], body)
print("passed")
