"""Run-time integers wrap at 64 bits, and no proof may forget it."""

import sys

import numpy as np
import pytest

import tilec
from snippets import kernel

HIGHEST, LOWEST = sys.maxsize, -sys.maxsize - 1


def wrap(number):
    return (number - LOWEST) % 2**64 + LOWEST


@pytest.mark.one_target
@pytest.mark.parametrize("count", ["2000", "y.shape[0]", "n"])
def test_a_hash_of_a_loop_index(backend, count):
    source = f"""
        @jit
        def k(table, y, n: Scalar()):
            for i in loop({count}):
                h = i * i * i * 2654435761
                y[i, 0], y[i, 1], y[i, 2], y[i, 3] = max(h, 0), abs(h) % 1000, table[min(max(h, 0), 999)], h // 3
    """
    table = np.arange(1000) + 7
    for length in [2000] if count == "2000" else [100, 2000, 100]:
        kernel(source, backend)(table, y := np.zeros((length, 4), np.int64), length)
        hashes = [wrap(i**3 * 2654435761) for i in range(length)]
        assert y.tolist() == [[max(h, 0), abs(h) % 1000, table[min(max(h, 0), 999)], h // 3] for h in hashes]


@pytest.mark.one_target
def test_a_scalar_near_the_ends_of_its_range(backend):
    source = """
        @jit
        def k(n: Scalar(), d: Scalar()):
            return (ceildiv(n, 8), ceildiv(n, d), max(n + 1, n), max(max(n, 0) + 1, 0), max(abs(n), 0), n * 4 // 4,
                    min(max(n, -2**63), 2**63 - 1))
    """
    for n in (HIGHEST, HIGHEST - 7, LOWEST, LOWEST + 1, 0, -9, 9):
        for d in (1, 3, -2, HIGHEST, LOWEST):
            assert kernel(source, backend)(n, d) == (
                -(-n // 8), -(-n // d), max(wrap(n + 1), n), max(wrap(max(n, 0) + 1), 0), max(wrap(abs(n)), 0),
                wrap(n * 4) // 4, n,
            )  # fmt: skip


@pytest.mark.one_target
def test_sizes_may_be_large_enough_to_wrap(backend):
    source = "@jit\ndef k(x):\n    n = x.shape[0]\n    return max(n * n, 0), max(n * 64, 0)"
    for n in (5, 3037000500, 2**57 + 1):
        x = np.broadcast_to(np.int8(0), n)
        assert kernel(source, backend)(x) == (max(wrap(n * n), 0), max(wrap(n * 64), 0))


@pytest.mark.one_target
@pytest.mark.parametrize("access", ["x[max(n, 0) + 5]", "sum(x[max(n, 0) + 5:])", "sum(view(x, [2], [abs(n) + 5]))"])
def test_a_position_that_has_wrapped_is_checked(backend, access):
    source = f"@jit\ndef k(x, n: Scalar()):\n    t = 0.0\n    for i in loop(3):\n        t += {access}\n    return t"
    with pytest.raises(tilec.KernelError, match="-9223372036854775804"):
        kernel(source, backend)(np.ones(8), HIGHEST)


@pytest.mark.one_target
def test_positions_that_meet_only_by_wrapping_keep_their_order(backend):
    source = """
        @jit
        def k(x, y):
            for i in loop(x.shape[0]):
                at = i * i * i * i * 2**32
                if at == 0:
                    y[at] = y[at] * 2 + x[i]
    """
    x, y = np.arange(2048.0)[:, None] + np.zeros(4096), np.zeros((1, 4096))
    kernel(source, backend)(x, y)
    assert (y == sum(i * 2 ** (7 - i // 256) for i in range(0, 2048, 256))).all()


@pytest.mark.one_target
@pytest.mark.parametrize("bounds", ["a, b", "a, b, c", "5, b", "0, b, 2**61", "a, 7, -2"])
def test_a_loop_has_the_iterations_of_pythons_range(backend, bounds):
    source = f"""
        @jit
        def k(a: Scalar(), b: Scalar(), c: Scalar()):
            count, last = 0, 0
            for i in loop({bounds}):
                count, last = count + 1, i
                if count == 9:
                    break
            return count, last
    """
    ends = (LOWEST, LOWEST + 2, -3, 8, HIGHEST - 2, HIGHEST)
    for a, b, c in ((a, b, c) for a in ends for b in ends for c in (1, -1, 3, 2**62, HIGHEST, -HIGHEST)):
        expected = list(eval(f"range({bounds})")[:9])
        assert kernel(source, backend)(a, b, c) == (len(expected), expected[-1] if expected else 0), (a, b, c)


@pytest.mark.one_target
def test_a_threaded_loop_whose_length_would_wrap_is_empty(backend):
    source = "@jit\ndef k(a: Scalar(), b: Scalar()):\n    t = 0\n    for i in loop(a, b):\n        t += i\n    return t"
    assert kernel(source, backend)(HIGHEST, LOWEST + 9) == 0
    assert kernel(source, backend)(HIGHEST - 9000, HIGHEST) == wrap(sum(range(HIGHEST - 9000, HIGHEST)))


def test_a_size_never_wraps():
    with pytest.raises(tilec.ArgumentError, match="does not fit in 64 bits"):
        kernel("@jit\ndef k(n: Scalar()):\n    return zeros([4 * n + 4])")(2**62)


@pytest.mark.parametrize("position", ["i * z.shape[0] + j", "at[0] + i * 64 + j"])
def test_ordinary_positions_keep_their_threads_and_lanes(position):
    inner = "z.shape[0]" if "z" in position else "64"
    source = f"""
        @jit
        def k(x, y, z, at):
            base = at[0]
            for i in loop(x.shape[0]):
                for j in loop({inner}):
                    y[{position.replace("at[0]", "base")}] = x[i] * z[j]
    """
    text = kernel(source, {"target": "avx2"}).emit(*np.ones((3, 9)), np.zeros(1, int))
    assert "TC_PARALLEL" in text and "vstore_f64(" in text
