"""What loops carry, and loops that must not be given to threads."""

import numpy as np
import pytest

import tilec
from pitfalls.inputs import ROWS, spread
from snippets import assert_all_same, kernel


def test_dependent_iterations_give_the_serial_result(options):
    source = """
    @jit
    def k(n: Scalar()):
        cell, chain, overlapped, evens = zeros([1], DT_INT64), ones([n], DT_INT64), zeros([n], DT_INT64), 10
        for i in loop(n):
            cell[0] += i
        for i in loop(1, n):
            chain[i] = chain[i - 1] + 2
        for i in loop(n):
            overlapped[i:i + 3] = i
        for i in loop(n):
            if i % 2 == 0:
                evens += 1
        return cell[0], chain, overlapped, evens, scatter_(zeros([2], DT_INT64), 0, arange(n) % 2, arange(n))
    """
    n = 50_000 if "target" in options else 100
    expected = {"cell": sum(range(n)), "chain": np.arange(n) * 2 + 1, "overlapped": np.arange(n), "evens": 10 + n // 2}
    assert_all_same(kernel(source, options)(n), expected | {"last": np.array([n - 2, n - 1])})


def test_carried_tiles_under_names_that_mean_something_in_c(options):
    source = """
    @jit
    def k(double, restrict: Scalar(), I: Scalar(), y1: Scalar()):
        expf, NAN, 行数, worker = double * 0, double, double * 0, 0
        for int in loop(restrict, I, y1):
            expf, NAN, worker = NAN, expf + NAN, worker * 10 + int
            if int % 2:
                行数 = 行数 + expf
        return expf, NAN, 行数, worker
    """
    k = kernel(source, options)
    for bounds, (a, b, some, digits) in {
        (0, 6, 1): (8, 13, 12, 12345),
        (7, 0, -3): (2, 3, 3, 741),
        (0, 7, 3): (2, 3, 1, 36),
        (4, 4, 1): (0, 1, 0, 0),
    }.items():
        expected = {"a": spread([a]), "b": spread([b]), "some": spread([some]), "digits": digits}
        assert_all_same(k(spread([1]), *bounds), expected)
    with pytest.raises(tilec.KernelError, match="step"):
        k(spread([1]), 0, 4, 0)


def test_a_ragged_tile_is_accumulated_or_refused(options):
    source = """
    @jit
    def k(x, adds: Scalar()):
        written, rebound, carried = zeros([len(x), 16]), zeros([len(x), 16]) + 0, zeros([len(x), 16])
        for j in loop(0, x.shape[1], 16):
            written += x[:, j:j + 16]
            rebound += x[:, j:j + 16]
        for j in loop(0, adds, 16):
            carried = carried + x[:, j:j + 16]
        return sum(written), sum(rebound), sum(carried)
    """
    k, x = kernel(source, options), np.ones((ROWS, 20), np.float32)
    assert k(x, 16) == (20 * ROWS, 20 * ROWS, 16 * ROWS)
    with pytest.raises(tilec.KernelError, match="from 16 to 4"):
        k(x, 20)
