"""Masks as subscripts, `for` over tensors, and `return` under run-time control flow. Python is the reference."""

import textwrap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec
from snippets import kernel, returning, sample


def test_reading_by_masks(backend):
    texts = ["x[x > 0]", "x[rows]", "x[:, x[0] > 0]", "x[..., 1][rows] * 2", "x[x > 99]", "sum(x[x < 0] * x[x < 0])"]
    k = kernel(returning("x, rows", [*texts, "nonzero(x > 1)", "len(x[rows])"]), backend)
    for shape in ((5, 7), (2, 19)):
        x, rows = sample(shape), sample(shape[0], np.bool_)
        expected = [*(eval(text, {"x": x, "rows": rows}) for text in texts), np.argwhere(x > 1), rows.sum()]
        for result, wanted in zip(k(x, rows), expected, strict=True):
            assert_array_equal(result, wanted)


SELECTIONS = """
@jit
def k(x):
    v = x[0]
    p, rows = v[v > 0], x[:, 0] > 0
    parted = concat([v[v < 0], zeros(1, x.dtype), p, v[:2]])
    ramp = p * linspace(1, 2, len(p)) + arange(len(p))
    return parted, concat([x[rows], x[~rows]]), ramp, irfft(rfft(p), len(p)), len(parted)
"""


def test_selections_are_joined_and_have_lengths(backend):
    k = kernel(SELECTIONS, backend)
    for shape in ((5, 7), (2, 19), (3, 20)):
        x = np.random.default_rng(shape).standard_normal(shape)
        v, rows = x[0], x[:, 0] > 0
        p = v[v > 0]
        parted, ramp = np.concatenate([v[v < 0], [0], p, v[:2]]), p * np.linspace(1, 2, len(p)) + np.arange(len(p))
        for result, wanted in zip(k(x), [parted, np.vstack([x[rows], x[~rows]]), ramp, p, len(parted)], strict=True):
            assert np.shape(result) == np.shape(wanted)
            np.testing.assert_allclose(result, wanted, 1e-6)


def test_the_gradient_of_joined_selections():
    k = kernel("@jit\ndef k(x):\n    return cumsum(concat([x[x < 0] * 2, x[x > 0] ** 2]), 0).sum()")
    assert tilec.grad(k, "x")(np.array([1.0, -1, 3, -2])).tolist() == [4, 8, 6, 6]


@pytest.mark.parametrize(
    "line",
    [
        "x[x > 0] = 7", "x[x > 0] = -x[x > 0]", "x[x < 1] *= 2", "x[rows] = x[0]", "x[rows] += x[rows] * 2",
        "x[1:, x[0] > 0] = x[1:, :1]", "x[2, x[0] > 0] = 1",
    ],
)  # fmt: skip
def test_writing_by_masks(line, backend):
    x, expected, rows = sample((5, 7)), sample((5, 7)), np.array([True, False, False, True, True])
    kernel(f"@jit\ndef k(x, rows):\n    {line}", backend)(x, rows)
    exec(line, {"x": expected, "rows": rows})
    assert_array_equal(x, expected)


@pytest.mark.parametrize("line", ["x[x > 0] = x", "x[0] = sum(x[x > 0] + x[x < 9])", "x[0] = sum(x[x[1:] > 0])"])
def test_counts_that_differ_are_errors(line):
    with pytest.raises(tilec.Error, match=r"cannot write|pairs an axis|does not fit"):
        kernel(f"@jit\ndef k(x):\n    {line}")(np.array([1.0, -1, 2, 3]))


PROGRAMS = [
    """
    total = 0
    for i, (row, other) in enumerate(zip(x, x[1:]), 1):
        for v in row:
            total += v * i - other[0]
    return total
    """,
    """
    for i in range(len(x)):
        for j in range(x.shape[1]):
            if x[i, j] > limit:
                return i, j * 0.5
    return -1, -1
    """,
    """
    def halved(v):
        while True:
            if v < 1:
                return v
            v = v / 2
    if limit > 5:
        return x[0] * 0
    elif limit > 3:
        return x[1] + halved(limit)
    for k in (0, 1):
        if x[k, 0] < limit:
            return x[k] * x[k]
    return x[2] * limit
    """,
    """
    for i in range(len(x)):
        if x[i, 0] > limit:
            return
        x[i, 1] = 0
    """,
]


@pytest.mark.parametrize("body", PROGRAMS)
def test_as_python_runs_it(body, backend):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    k, names = kernel(f"@jit\ndef k(x, limit: Scalar()):{body}", backend), {}
    exec(f"def k(x, limit):{body}", names)
    for limit in (-9.0, 0.5, 3.5, 9.0):
        ours, theirs = sample((5, 4), np.float64), sample((5, 4), np.float64)
        assert_array_equal(k(ours, limit), names["k"](theirs, limit))
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "body", [PROGRAMS[0], PROGRAMS[2], "\ny = x * 1\nz = clone(y)\nz[x > 0] = exp(x[x > 0])\nreturn z"]
)
@pytest.mark.parametrize("limit", [0.3, 3.3])
def test_gradients(body, limit):
    k = kernel(f"@jit\ndef k(x, limit: Scalar()):{textwrap.indent(textwrap.dedent(body), '    ')}")
    tilec.check_grad(k, np.random.default_rng(0).standard_normal((4, 3)), limit)


def test_each_return_gives_the_same_kind_of_thing():
    with pytest.raises(tilec.CompileError, match="changes from a number to a tensor"):
        kernel("@jit\ndef k(x):\n    if x[0] > 0:\n        return 1\n    return x")(np.ones(3))
