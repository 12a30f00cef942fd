"""Tails, padding, empty tensors, strides and overlaps."""

import mmap

import numpy as np
import pytest

import tilec
from pitfalls.inputs import ROWS, rows, spread
from snippets import assert_all_same, assert_same, kernel, returning

INF, NAN = np.inf, np.nan


def test_padding_never_enters_a_reduction(options):
    """The padding holds NaN, which would show in any result that it reached."""
    expressions = ["amax(-t, 1)", "amin(t, 1)", "prod(t, 1)", "mean(t, 1)", "sum(exp(t * 0), 1)"]
    expressions += ["sum(cast(t, DT_FP16), 1)", "sum(transpose(t, 0, 1), 0)", "sum(reshape(t, [len(x), 1, 16]), 2)"]
    expressions += ["sum(expand(t[:, None], [len(x), 2, 16]), (1, 2))", "t @ transpose(t[:2], 0, 1)"]
    prelude = "t = view(x, [len(x), 16], [0, 0], [m, n])"
    k = kernel(returning("x, m: Scalar(), n: Scalar()", expressions, prelude), options)
    x = rows([5, 3, 9] + [NAN] * 13)
    for result, text, value in zip(
        k(x, ROWS, 3), expressions, [-3, 3, 135, 17 / 3, 3, 17, 17, 17, 34, 115], strict=True
    ):
        assert len(result) == ROWS and np.allclose(result, value, rtol=1e-6), text
    for result, text, value in zip(k(x, 3, 0), expressions, [-INF, INF, 1, NAN, 0, 0, 0, 0, 0, 0], strict=True):
        np.testing.assert_array_equal(result, np.full((3, *result.shape[1:]), value), text)
    assert {len(result) for result in k(x[:0], 0, 3)} == {0}


def test_tails_are_done_once_and_tiles_may_have_any_width(options):
    source = """
    @jit
    def k(y, ramp):
        for i in loop(0, len(y), 8):
            y[i:i + 8] += 1
        totals = zeros([4])
        for at, width in enumerate([3, 24, 40, 100]):
            set_tile_shapes(width)
            totals[at] = sum(view(ramp, [width], [0]))
        count = full([1], 10, DT_INT64)
        for i in loop(100):
            if i % 2 == 0:
                count += 1
        return totals, count[0]
    """
    for height in (21, 8 * ROWS + 5):
        frame = np.zeros((height + 2, 21), np.float32)
        totals, count = kernel(source, options)(frame[1:-1, 1:-1], np.arange(1, 200, dtype=np.float32))
        assert_same(frame, np.pad(np.ones((height, 19), np.float32), 1))
        assert (totals.tolist(), count) == ([6, 300, 820, 5050], 60)


def test_only_valid_elements_are_kept_divided_and_gathered(options):
    expressions = ["fillpad(t, value=-1)", "t % view(b, t.shape, [0, 0])", "index_select(a, 0, picked)"]
    prelude = "t = view(a, [len(a), 16], [at, 0], [m, n])"
    k = kernel(returning("a, b, picked, at: Scalar(), m: Scalar(), n: Scalar()", expressions, prelude), options)
    a, b, picked = rows(range(7, 23), np.int32), rows([*range(2, 17), 0], np.int32), np.array([ROWS - 1])
    cases = [(0, ROWS, 1, ROWS), (0, ROWS + 1, 15, ROWS), (ROWS - 2, 4, 3, 2), (ROWS + 2, 4, 3, 0)]
    for at, m, n, height in [*cases, (0, 0, 3, 0), (0, -2, 3, 0)]:
        t = a[:height, :n]
        filled = np.pad(t, [(0, ROWS - height), (0, 16 - n)], constant_values=-1)
        assert_all_same(k(a, b, picked, at, m, n), {"filled": filled, "%": t % b[:height, :n], "row": a[-1:]})
    for arguments, message in [
        ((picked, -1, 4, 3), "offset -1 is negative"),
        ((picked, 0, ROWS, 16), "division by zero"),
        ((picked + 1, 0, 4, 3), f"index {ROWS} is out of range"),
    ]:
        with pytest.raises(tilec.KernelError, match=message):
            k(a, b, *arguments)


def test_an_empty_tensor_may_have_no_memory_and_any_strides(options):
    torch = pytest.importorskip("torch")  # NumPy gives even an empty array an address
    k = kernel(returning("a, b", ["a + 1", "sum(a, 1)", "a @ b"]), options)
    a, b = torch.empty_strided((2, 0), (1 << 40, 7)), torch.empty_strided((0, 2), (3, 1 << 40))
    assert a.data_ptr() == b.data_ptr() == 0
    for _ in range(2):  # the second call hands the pointers straight to C
        assert [result.tolist() for result in k(a, b)] == [[[], []], [0, 0], [[0, 0], [0, 0]]]


def test_any_strides_and_overlaps(options):
    k, x = kernel("@jit\ndef k(a, b):\n    return a * 2 - b", options), spread(range(1000))
    at_byte_one = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    at_byte_one[...] = x
    for a in [
        np.asfortranarray(x), x.repeat(2, 1)[:, ::2], x[::-1, ::-1], np.broadcast_to(x[:, :1], x.shape),
        np.append(x[0, 0], x)[1:].reshape(x.shape), at_byte_one,
    ]:  # fmt: skip
        table = np.zeros((*x.shape, 3), np.float32)
        k(a, x, out=table[..., 1])
        assert_same(table, np.pad((a * 2 - x)[..., None], [(0, 0), (0, 0), (1, 1)]))
    y = x.copy()
    k(y[:-1], y[1:], out=y[1:])
    assert_same(y, np.vstack([x[:1], x[:-1] * 2 - x[1:]]))
    y = x.copy()
    k(y, np.broadcast_to(y[:1], y.shape), out=y)
    assert_same(y, x * 2 - x[:1])


def test_addresses_beyond_32_bits(options):
    stride = 2**30 + 8
    sparse = np.frombuffer(mmap.mmap(-1, 2 * stride + 37, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), np.int8)
    x = np.ndarray((3, 37), np.int8, sparse, 0, (stride, 1))
    x[:] = [[1], [2], [3]]
    expected = {"x + 1": x + 1, "view(flat, [37], [at[0] * at[1]])": x[2], "index_select(x, 0, at[:1])": x[2:]}
    k = kernel(returning("x, flat, at", expected), options)
    assert_all_same(k(x, sparse, np.array([2, stride], np.int32)), expected)
