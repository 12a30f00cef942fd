import numpy as np
import pytest

import tilec
from snippets import (
    DTYPES,
    INTEGERS,
    ONE_OF_EACH_KIND,
    assert_all_same,
    assert_same,
    for_dtypes,
    is_float,
    kernel,
    returning,
    sample,
)


@for_dtypes(DTYPES, compiled=ONE_OF_EACH_KIND)
def test_gathers_scatters_and_sorts(dtype, backend):
    x, index_dtype = sample((5, 21), dtype), INTEGERS[DTYPES.index(dtype) % len(INTEGERS)]
    for rows, columns in [(5, 21), (3, 9)]:
        index = np.random.default_rng(0).integers(0, columns, (5, 21)).astype(index_dtype)
        t, at = x[:rows, :columns], index[0]
        scattered, added = np.zeros_like(x), np.zeros_like(x)
        for i, j in np.ndindex(t.shape):
            scattered[i, index[i, j]] = t[i, j]
            added[i, at[j], None] += t[i, j]  # arrays wrap without a warning
        descending = np.array([sorted(range(columns), key=row.tolist().__getitem__, reverse=True) for row in t])
        expected = {
            "gather(t, 1, index)": np.take_along_axis(t, index[:rows], 1),
            "index_select(t, 1, index[0])": t[:, at],
            "index_select(t, 0, index[0] % 3)": t[at % 3],
            "scatter_(zeros(x.shape, x.dtype), 1, index, t)": scattered,
            "argsort(t, 0)": np.argsort(t.astype(np.float64) if is_float(dtype) else t, 0, kind="stable"),
            "argsort(t, descending=True)": descending,
            "topk(t, 12)[0]": np.take_along_axis(t, descending[:, :12], 1),
            "topk(t, 12)[1]": descending[:, :12],
        }
        if dtype is not np.bool_:
            expected["index_add_(zeros(x.shape, x.dtype), 1, index[0], t)"] = added
        parameters = "x: Tensor([5, 21]), index: Tensor([5, 21]), m: Scalar(), n: Scalar()"
        source = returning(parameters, expected, "t = view(x, x.shape, [0, 0], [m, n])")
        assert_all_same(kernel(source, backend)(x, index, rows, columns), expected)


def test_nan_sorts_last(backend):
    x = np.array([2, np.nan, -np.inf, 2, np.nan, np.inf], np.float32)
    expected = {"argsort(x)": [2, 0, 3, 5, 1, 4], "topk(x, 3)[1]": [1, 4, 5], "topk(x, 2, largest=False)[1]": [2, 0]}
    assert_all_same(kernel(returning("x", expected), backend)(x), expected)


def test_positions_out_of_range_stop_the_kernel(backend):
    source = """
    @jit
    def k(x, read, written, added):
        y = zeros([10])
        scatter_(y, 0, written, 1)
        index_add_(y, 0, added, 2)
        return y, gather(view(x, [16], [0]), 0, read)
    """
    k, x = kernel(source, backend), sample(10)
    assert_same(k(x, *np.full((3, 19), 9))[0], np.array([0] * 9 + [39], np.float32))
    for which, line in enumerate([6, 4, 5]):
        for lane, position in [(0, 10), (15, -1), (18, 1 << 32)]:
            positions = np.zeros((3, 19), np.int64)
            positions[which, lane] = position
            with pytest.raises(tilec.KernelError, match=f":{line}:.*index {position} is out of range"):
                k(x, *positions)
