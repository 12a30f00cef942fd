"""Bad input is reported with its source line and the offending value, and the next call works."""

import re
from contextlib import contextmanager

import numpy as np
import pytest

import tilec
from snippets import assert_same, sample
from tilec.frontend.syntax.reading import bundled_files

KERNELS = {
    name: getattr(tilec.load(name), name)
    for name in ("attention", "bincount", "conv2d", "matmul", "paged_attention", "sinkhorn")
}


@contextmanager
def reported(program, statement, message, error=tilec.KernelError):
    """Expects `message`, at the line of the program that holds `statement`."""
    lines = bundled_files()[program].read_text().splitlines()
    (line,) = (number for number, text in enumerate(lines, 1) if statement in text)
    with pytest.raises(error, match=rf"(?s){program}\.tile:{line}:.*{re.escape(message)}") as caught:
        yield caught


@pytest.mark.parametrize("index", [37, -1, 1 << 32, -(1 << 63)])
def test_an_index_outside_the_bins_in_any_threads_share(index, backend):
    bincount, count = KERNELS["bincount"].options(**backend, threads=5), 37 * 20_000
    x, weights = np.arange(count) % 37, np.ones(count, np.float32)
    for at in (0, count // 2, count - 1):
        bad = x.copy()
        bad[at] = index
        with reported("bincount", "index_add_(", f"index {index} is out of range"):
            bincount(bad, weights, 37)
        assert_same(bincount(x, weights, 37), np.full(37, 20_000, np.float32))


def test_no_bins_and_a_negative_number_of_them(backend):
    bincount, x, weights = KERNELS["bincount"].options(**backend), np.array([0]), np.ones(1, np.float32)
    with reported("bincount", "index_add_(", "index 0 is out of range"):
        bincount(x, weights, 0)
    with reported("bincount", "zeros(", "size = -3", tilec.ArgumentError):
        bincount(x, weights, -3)
    assert_same(bincount(x, weights, 1), weights)


@pytest.mark.parametrize(("value", "shown"), [(np.nan, "nan"), (np.inf, "inf"), (-np.inf, "inf")])
def test_a_cost_that_is_not_finite(value, shown, backend):
    sinkhorn = KERNELS["sinkhorn"].options(**backend, threads=5)
    rows = 1024 if "target" in backend else 8  # enough work for threads to be used
    for row, column in [(0, 0), (rows // 2, 100), (rows - 1, 258)]:
        cost = np.zeros((rows, 259), np.float32)
        cost[row, column] = value
        message = f"row {row} of the cost is not finite: it holds a magnitude of {shown}"
        with reported("sinkhorn", "assert isfinite", message):
            sinkhorn(cost)
        np.testing.assert_allclose(sinkhorn(np.zeros_like(cost))[0], 1 / cost.size, rtol=1e-5)


@pytest.mark.parametrize(
    ("argument", "value", "statement", "message"),
    [
        ("block_table", 24, "k_cache[block", "index 24 is out of range"),
        ("block_table", -1, "k_cache[block", "-1"),
        ("block_table", 2**31 - 1, "k_cache[block", f"index {2**31 - 1} is out of range"),
        ("lengths", 65, "assert 0 <= length", "has length 65, but its blocks hold 64"),
        ("lengths", -1, "assert 0 <= length", "has length -1"),
    ],
)
def test_a_bad_block_table_or_length(argument, value, statement, message, backend):
    paged_attention, cache = KERNELS["paged_attention"].options(**backend, threads=3), np.ones((24, 16, 2, 64), "f4")
    good = {"block_table": np.arange(24, dtype=np.int32).reshape(6, 4), "lengths": np.full(6, 60)}
    q = sample((6, 16, 64))
    for at in (0, -1):
        bad = good[argument].copy()
        bad.flat[at] = value
        with reported("paged_attention", statement, message):
            paged_attention(q, cache, cache, **good | {argument: bad})
        np.testing.assert_allclose(paged_attention(q, cache, cache, **good), 1, rtol=1e-5)


def test_query_heads_that_cannot_share_the_key_heads(backend):
    q, k = sample((1, 3, 5, 8)), sample((1, 2, 5, 8))
    with reported("attention", "assert heads", "3 query heads cannot share 2 key heads"):
        KERNELS["attention"].options(**backend)(q, k, k)


def test_inner_sizes_that_differ(backend):
    matmul, a, b = KERNELS["matmul"].options(**backend), sample((3, 5)), sample((7, 2))
    with reported("matmul", "a.matmul(", "the inner sizes differ", tilec.ArgumentError) as caught:
        matmul(a, b)
    caught.match(re.escape("`a` has the shape [3, 5] and `b` has the shape [7, 2]"))
    np.testing.assert_array_equal(matmul(a, b[:5]), a @ b[:5])


def test_a_window_that_does_not_fit():
    with reported("conv2d", "tilec.conv2d(", "does not fit axis 2", tilec.Error):
        KERNELS["conv2d"](sample((1, 2, 3, 9)), sample((4, 2, 5, 5)), sample(4))
