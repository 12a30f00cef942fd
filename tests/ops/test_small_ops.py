"""uint64, the functions that are formulas of others, and the library's makers of tensors."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec
from snippets import assert_all_same, assert_same, for_dtypes, kernel, returning, sample


@for_dtypes([np.float32, np.float64])
def test_functions_at_their_extremes(dtype, backend):
    info = np.finfo(dtype)
    numbers = [
        0,
        info.smallest_normal,
        1e-10,
        0.3,
        1 - info.epsneg,
        1,
        1 + info.eps,
        2.5,
        1e9,
        info.max,
        np.inf,
        np.nan,
    ]
    numbers += list(np.exp(np.random.default_rng(0).uniform(-4, 4, 30)))
    a, b = np.array(list(itertools.product([*numbers, *(-dtype(x) for x in numbers)], repeat=2)), dtype).T.copy()
    calls = ["hypot(a, b)", "asinh(a)", "acosh(a)", "atanh(a)", "copysign(a, b)", "fmod(a, b)"]
    for text, result in zip(calls, kernel(returning("a, b", calls), backend)(a, b), strict=True):
        with np.errstate(all="ignore"):
            expected = eval(text, vars(np) | {"a": a.astype(np.float64), "b": b.astype(np.float64)}).astype(dtype)
        assert_same(result, expected, text, 0 if text in calls[-2:] else 4)


def test_uint64(backend):
    edges = [1, 2, 3, 63, 64, 10**18, 2**63 - 1, 2**63, 2**63 + 1025, 2**64 - 1]
    a, b = np.array(list(itertools.product([0, *edges, *sample(9, np.uint64)], edges)), np.uint64).T.copy()
    x = np.array([-1, 0.5, 2.0**63, 2.0**64 - 2048, 2.0**64, np.nan])
    expected = {text: eval(text, vars(np) | {"a": a, "b": b}) for text in (
        "a * b - 1", "a // b", "a % b", "a >> b", "a << b", "a ** b", "a < b", "a >= 2**63", "maximum(a, b)", "sign(a)",
        "amax(a)", "argmin(b)", "sum(a)",
    )} | {
        "sort(a).values": np.sort(a), "cummax(a, 0).values": np.maximum.accumulate(a),
        "cast(a, DT_FP32)": a.astype(np.float32), "cast(a, DT_FP64)": a.astype(np.float64),
        "cast(x, DT_UINT64)": np.array([0, 0, 2**63, 2**64 - 2048, 2**64 - 1, 0], np.uint64),
    }  # fmt: skip
    assert_all_same(kernel(returning("a, b, x", expected), backend)(a, b, x), expected)


def test_a_hash_is_carried_in_uint64(backend, capfd):
    source = """
    @jit
    def k(data, seed: Scalar(DT_UINT64)):
        h = seed
        for byte in data:
            h = (h ^ byte) * 0x100000001B3
        print(h)
        return h
    """
    assert kernel(source, backend)(np.frombuffer(b"a", np.uint8), 0xCBF29CE484222325) == 0xAF63DC4C8601EC8C
    assert str(0xAF63DC4C8601EC8C) in capfd.readouterr().out


def test_a_uint64_that_no_number_holds_is_no_index(backend):
    with pytest.raises(tilec.KernelError, match="too large"):
        kernel(returning("x, i", ["x[i[0]]"]), backend)(np.zeros(3), np.array([2**64 - 1], np.uint64))


def test_makers_of_tensors(backend):
    x, i = sample(7), np.arange(-7, 7, dtype=np.int32)
    expected = {
        "linspace(-1, 2, len(x))": np.linspace(-1, 2, 7, dtype=np.float32),
        "linspace(3, 9, 1, DT_FP64)": np.array([3.0]),
        "eye(len(x), 3)": np.eye(7, 3, dtype=np.float32),
        "outer(x, x)": np.outer(x, x),
        "dot(x, x)": float(x @ x),
        "fmod(i, -3)": np.fmod(i, -3),
        "y": np.where(np.arange(7) == 2, 9, x),
    }
    before = x.copy()
    assert_all_same(kernel(returning("x, i", expected, "y = clone(x); y[2] = 9"), backend)(x, i), expected)
    assert_array_equal(x, before)
