"""Following a hint gives a program that works, and loses no precision."""

import re

import numpy as np
import pytest

import tilec
from kernels import BF16, dtype_name, kernel, returning

NAMES = {"float32": "fp32", "float64": "fp64", "float16": "fp16", "bfloat16": "bf16"}
PAIRS = [(BF16, np.float32), (np.float32, BF16), (BF16, np.float16), (np.uint8, np.int8), (np.int32, np.int8)]
PAIRS += [(BF16, np.int16), (np.int32, np.int32)]


@pytest.mark.parametrize("operator", ["*", "@"])
@pytest.mark.parametrize(("left", "right"), PAIRS, ids=dtype_name)
def test_a_hint_about_dtypes(operator, left, right):
    a, b = np.full((1, 1), 100, left), np.full((1, 1), 1 + 2**-10 if right != np.int16 else 257).astype(right)
    operands = {"a": "a", "b": "b"}
    if (operator, left) != ("*", right):
        with pytest.raises(tilec.CompileError) as caught:
            kernel(returning("a, b", [f"a {operator} b"]))(a, b)
        (cast,) = re.findall(r"cast\(t, \w+\)", hint := caught.value.hint)
        for name, array in (("a", a), ("b", b)):
            if "both" in hint or f"the {NAMES.get(array.dtype.name, array.dtype.name)} " in hint:
                operands[name] = cast.replace("(t", f"({name}")
    (result,) = kernel(returning("a, b", [f" {operator} ".join(operands.values())]))(a, b)
    assert result.item() == 100 * float(b.item())


def test_the_hint_for_a_swap_names_the_swap():
    head = "@jit\ndef k(x, n: Scalar()):\n    a, b = ones([4]), zeros([4])\n    for step in loop(n):\n"
    with pytest.raises(tilec.CompileError, match=r"(?s)rebound .* swap.*a\[:\] = b"):
        kernel(head + "        b[:] = a + x\n        a, b = b, a\n    return a")(np.ones(4, np.float32), 3)
    followed = kernel(head + "        b[:] = a + x\n        a[:] = b\n    return a")
    assert followed(np.ones(4, np.float32), 3).tolist() == [4] * 4


def test_the_hint_for_leading_dots():
    with pytest.raises(tilec.CompileError, match=r"(?s)only last.*Tensor\(\).*x.shape\[-1\]"):
        kernel('@jit\ndef k(x: Tensor([..., "N"])):\n    return x')
    assert kernel("@jit\ndef k(x: Tensor()):\n    return x.shape[-1]")(np.ones((2, 3))) == 3
