"""Reductions and scans, on a tile of which `rows` by `columns` elements are valid."""

import numpy as np
import pytest

from snippets import (
    DTYPES,
    ONE_OF_EACH_KIND,
    assert_all_same,
    assert_same,
    for_dtypes,
    is_float,
    kernel,
    returning,
    sample,
)


def expectations(t):
    floats = is_float(t.dtype)
    wide = t.astype(np.float64 if floats else np.int64)
    total, real = (t.dtype, t.dtype) if floats else (np.int64, np.float32)
    limits = (
        (-np.inf, np.inf) if floats else (0, 1) if t.dtype == bool else (np.iinfo(t.dtype).min, np.iinfo(t.dtype).max)
    )
    rows, columns = t.shape
    return {
        "sum(t, 0)": wide.sum(0).astype(total),
        "sum(t, -1, keepdim=True)": wide.sum(-1, keepdims=True).astype(total),
        "sum(t)": wide.sum(),
        "prod(t[:3], 0)": wide[:3].prod(0).astype(total),
        "prod(t[:, :3], 1)": wide[:, :3].prod(1).astype(total),
        "amax(t, 1)": wide.max(1, initial=limits[0]).astype(t.dtype),
        "amin(t, 0)": wide.min(0, initial=limits[1]).astype(t.dtype),
        "amin(t, (0, 1), True)": wide.min(initial=limits[1], keepdims=True).astype(t.dtype),
        "argmax(t, 1)": wide.argmax(1) if columns else np.zeros(rows, np.int64),
        "argmin(t, 0)": wide.argmin(0) if rows else np.zeros(columns, np.int64),
        "argmax(t)": wide.argmax() if t.size else 0,
        "cumsum(t, 0)": wide.cumsum(0).astype(total),
        "cumsum(t, -1)": wide.cumsum(-1).astype(total),
        "mean(t, 1)": (wide.sum(1, dtype=np.float64) / columns).astype(real),
    }


@for_dtypes(DTYPES, compiled=ONE_OF_EACH_KIND)
def test_reductions_cover_valid_elements_only(dtype, backend):
    x = sample((7, 37), dtype)
    for rows, columns in [(7, 37), (5, 19), (3, 0), (0, 5)]:
        with np.errstate(all="ignore"):
            expected = expectations(x[:rows, :columns])
        source = returning("x, m: Scalar(), n: Scalar()", expected, "t = view(x, [8, 40], [0, 0], [m, n])")
        for result, (name, value) in zip(kernel(source, backend)(x, rows, columns), expected.items(), strict=True):
            assert_same(result, value, f"{name} over {rows}x{columns}", ulps=1)


@pytest.mark.one_target
def test_several_axes_at_once(backend):
    x = sample((3, 4, 5, 19))
    expected = {
        "sum(x, (0, 2))": x.sum((0, 2)),
        "amax(x, (1, -1), keepdim=True)": x.max((1, -1), keepdims=True),
        "mean(x, 1)": x.mean(1),
        "argmin(x, (2, 3))": x.reshape(3, 4, -1).argmin(-1),
    }
    assert_all_same(kernel(returning("x", expected), backend)(x), expected)


def test_nan_wins_and_ties_go_to_the_first(backend):
    x = np.zeros((6, 40), np.float32)
    x[0, [3, 17, 33]], x[1], x[2, 0], x[3, [15, 20]], x[4, 39], x[5, 1] = 1, -np.inf, np.nan, np.nan, np.nan, 9
    expected = {
        "amax(x, 1)": x.max(1),
        "amin(x, 1)": x.min(1),
        "amax(x, 0)": x.max(0),
        "argmax(x, 1)": x.argmax(1),
        "argmin(x, 1)": x.argmin(1),
        "argmax(transpose(x[:2], 0, 1))": x[:2].T.argmax(),
    }
    assert_all_same(kernel(returning("x", expected), backend)(x), expected)
