import subprocess
import sys

import numpy as np
import pytest

from snippets import (
    BF16,
    FLOATS,
    assert_all_same,
    assert_same,
    dtype_name,
    for_dtypes,
    kernel,
    returning,
    sample,
)


@for_dtypes([*FLOATS, np.int8])
def test_products_use_valid_elements_only(dtype, backend):
    x, y = sample((2, 7, 21), dtype), sample((21, 19), dtype, seed=1)
    natural = np.int32 if dtype is np.int8 else dtype
    for rows, depth in [(7, 21), (5, 9), (2, 0)]:
        a = x[:, :rows, :depth].astype(np.float64)
        product = a @ y[:depth].astype(np.float64) + 0
        expected = {
            "a @ y": product.astype(natural),
            "matmul(y, a, DT_FP32, a_trans=True, b_trans=True)": product.transpose(0, 2, 1).astype(np.float32),
            "matmul(a, a, b_trans=True)": (a @ a.transpose(0, 2, 1) + 0).astype(natural),
        }
        source = returning("x, y, m: Scalar(), k: Scalar()", expected, "a = view(x, x.shape, [0, 0, 0], [2, m, k])")
        assert_all_same(kernel(source, backend)(x, y, rows, depth), expected)


@pytest.mark.one_target
def test_sixteen_bit_operands_are_rounded_and_their_sum_is_not(backend):
    x = np.full((2, 2), 2048, np.float16)
    (result,) = kernel(returning("x", ["matmul(x + 1, x, DT_FP32)"]), backend)(x)
    assert_same(result, np.full((2, 2), 2 * 2048 * 2048, np.float32))


PADDED = """
@jit
def k(a, b, m: Scalar(), k: Scalar(), n: Scalar()):
    return view(a, a.shape, [0, 0], [m, k]) @ view(b, b.shape, [0, 0], [k, n])
"""
AROUND_BLOCKS = [
    *((m, 19, 21) for m in (0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 13, 95, 97, 511, 513)),
    *((m, k, 21) for m in (1, 7) for k in (0, 1, 3, 15, 17, 63, 65, 255, 257, 511, 513, 1025, 2047, 2049, 4097)),
    *((m, 67, n) for m in (3, 7) for n in (0, 1, 3, 4, 7, 15, 16, 17, 31, 33, 47, 49, 63, 64, 65, 255, 257, 1031)),
]
# The first three have instructions of their own on some target. The others differ from fp32 in width or in packing.
SWEPT = [
    np.float32,
    np.int8,
    BF16,
    *(pytest.param(t, marks=pytest.mark.one_target(turn=i)) for i, t in enumerate([np.float64, np.float16])),
]


@pytest.mark.parametrize("dtype", SWEPT, ids=dtype_name)
def test_sizes_around_every_block_with_nan_in_the_padding(dtype, target):
    def padded(values, order):
        whole = np.full((values.shape[0] + 2, values.shape[1] + 2), 127 if dtype is np.int8 else np.nan, dtype, order)
        whole[: values.shape[0], : values.shape[1]] = values
        return whole

    product = kernel(PADDED, {"target": target.name})
    for m, k, n in AROUND_BLOCKS:
        a, b = sample((m, k), dtype), sample((k, n), dtype, seed=1)
        expected = (a.astype(np.float64) @ b.astype(np.float64) + 0).astype(np.int32 if dtype is np.int8 else dtype)
        for order in "CF":
            assert_same(product(padded(a, order), padded(b, order), m, k, n), expected, f"{m}x{k}x{n} {order}")


IN_A_LOOP = """
@jit
def k(a, b, depth: Scalar()):
    whole, short = tensor([a.shape[0], b.shape[1]], DT_FP32), tensor([a.shape[0], b.shape[1]], DT_FP32)
    for i in loop(0, a.shape[0], 20):
        whole[i : i + 20] = matmul(a[i : i + 20], b, DT_FP32)
        short[i : i + 20] = matmul(view(a, [20, a.shape[1]], [i, 0], [20, depth]), b, DT_FP32)
    return matmul(a, b, DT_FP32), whole, short
"""


@pytest.mark.parametrize(
    ("left", "right"),
    [(-130, 100), (100, -130), (-70, -70), (-57, -75), (-56, -56), (0, 0)],
    ids=lambda exponent: f"2^{exponent}",
)
def test_bf16_products_keep_subnormal_operands_and_sums(left, right, target):
    a, b = np.zeros((31, 77), BF16), np.zeros((77, 83), BF16)
    a[[3, 30], 76], b[76, [0, 82]] = 2.0**left, 2.0**right
    a[5, :2], b[:2, 70] = [2.0**left, -(2.0**left)], [2.0**right, 1.0078125 * 2.0**right]
    expected = (a.astype(np.float64) @ b.astype(np.float64) + 0).astype(np.float32)
    assert expected[30, 82] == 2.0 ** (left + right)
    for product in kernel(IN_A_LOOP, {"target": target.name})(a, b, 77):
        assert_same(product, expected)


def test_a_bf16_product_that_stops_short_does_not_meet_the_next_row(target):
    a, b = sample((31, 77), BF16), sample((77, 83), BF16, seed=1)
    b[9] = np.inf
    *_, short = kernel(IN_A_LOOP, {"target": target.name})(a, b, 9)
    assert_same(short, a[:, :9].astype(np.float32) @ b[:9].astype(np.float32) + 0)


FUSED = """
@jit
def k(a, b, weights, scales):
    rows = tensor([a.shape[0], b.shape[1]], a.dtype)
    for i in loop(0, a.shape[0], 50):
        rows[i : i + 50] = a[i : i + 50] @ b
    total = ones(rows.shape, a.dtype)
    for j in loop(0, a.shape[1], 32):
        total += a[:, j : j + 32] @ b[j : j + 32]
    dequantised = matmul(a * 2, cast(weights, a.dtype) * scales[:, None], b_trans=True)
    set_cube_tile_shapes(5, [4, 7], 9)
    return rows, total, dequantised, relu(a @ b - 1) * (a @ abs(b)), matmul(a[:1], cast(weights, a.dtype), b_trans=True)
"""


@pytest.mark.one_target
def test_products_fuse_on_both_sides(target):
    arguments = sample((123, 70)), sample((70, 141), seed=1), sample((77, 70), np.int8), sample(77)
    for actual, expected in zip(
        kernel(FUSED, {"target": target.name})(*arguments), kernel(FUSED)(*arguments), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


def test_an_invariant_operand_is_packed_once_and_a_sum_of_products_accumulates_in_place():
    text = kernel(FUSED).emit(sample((2, 2)), sample((2, 2)), sample((2, 2), np.int8), sample(2), stage="fuse")
    assert text.index("tc_pack_f32") < text.index("for i in")
    assert "add total[" in text


def test_attention_needs_little_memory_however_long():
    script = """
import resource, numpy as np, tilec
attention = tilec.load("attention").attention.options(threads=2)
x = np.ones((1, 1, 16384, 64), np.float32)
attention(x[:, :, :2], x[:, :, :2], x[:, :, :2], True)
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
before = resident()
result = attention(x, x, x, True)
print(resident() - before - result.nbytes)
"""
    assert int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) < 16 << 20
