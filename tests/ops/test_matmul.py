import numpy as np

from kernels import (
    FLOATS,
    assert_all_same,
    assert_same,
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


def test_sixteen_bit_operands_are_rounded_and_their_sum_is_not(backend):
    x = np.full((2, 2), 2048, np.float16)
    (result,) = kernel(returning("x", ["matmul(x + 1, x, DT_FP32)"]), backend)(x)
    assert_same(result, np.full((2, 2), 2 * 2048 * 2048, np.float32))
