"""Following a hint gives a program that works, and loses no precision."""

import numpy as np
import pytest

import tilec
from kernels import BF16, dtype_name, kernel, returning


@pytest.mark.parametrize("operator", ["*", "@"])
@pytest.mark.parametrize(
    ("left", "right"),
    [(BF16, np.float32), (BF16, np.float16), (np.uint8, np.int8), (np.int32, np.int32)],
    ids=dtype_name,
)
def test_mixed_dtypes_need_no_hint_and_lose_nothing(operator, left, right):
    a, b = np.full((1, 1), 100, left), np.full((1, 1), 1 + 2**-10).astype(right)
    (result,) = kernel(returning("a, b", [f"a {operator} b"]))(a, b)
    assert result.item() == 100 * float(b.item())


def test_the_hint_for_a_swap_in_a_branch():
    head = "@jit\ndef k(x, n: Scalar()):\n    a, b = ones([4]), zeros([4])\n    for step in loop(n):\n"
    head += "        b[:] = a + x\n        if step > 0:\n"
    with pytest.raises(tilec.CompileError, match=r"(?s)rebound .*a\[:\] = b"):
        kernel(head + "            a, b = b, a\n    return a")(np.ones(4, np.float32), 3)
    followed = kernel(head + "            a[:] = b\n    return a")
    assert followed(np.ones(4, np.float32), 3).tolist() == [3] * 4
