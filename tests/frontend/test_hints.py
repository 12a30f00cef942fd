"""Following a hint gives a program that works, and loses no precision."""

import re
import traceback

import numpy as np
import pytest

import tilec
from snippets import BF16, dtype_name, kernel, returning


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


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("x.cast(float32)", "use DT_FP32"),
        ("np.exp(x)", "own ops"),
        ("x > 0 & x < 1", r"\(a > 0\) & \(b < 1\)"),
        ("x - x.mean(-1)", "keepdim=True"),
        ("all_gather(sum(x))", "keepdim=True"),
    ],
)
def test_habits_from_numpy_and_pytorch_get_a_hint(line, hint):
    with pytest.raises(tilec.Error, match=hint):
        kernel(f"@jit\ndef k(x):\n    return {line}")(np.ones((2, 3), np.float32))


def test_another_librarys_function_is_answered_with_ours():
    for function, hint in [(lambda t: np.sqrt(t), "write tilec.sqrt"), (lambda t: np.max(t), r"use amax\(t\)")]:
        with pytest.raises(tilec.CompileError, match=hint):
            tilec.jit(function)(np.ones(3))


@pytest.mark.parametrize("op", [tilec.exp, tilec.sum, tilec.softmax, lambda x: tilec.reshape(x, [3])])
def test_an_op_on_an_array_asks_for_a_kernel(op):
    with pytest.raises(tilec.CompileError, match=r"(?s)only inside a kernel.*@tilec\.jit"):
        op(np.ones(3))


def test_a_reflection_that_is_too_wide_shows_the_authors_shape_and_a_way_out():
    with pytest.raises(tilec.CompileError, match=r"(?s)axis 0 of \[2, 3\] by 2 and 2.*pad by less"):
        kernel("@jit\ndef k(x: Tensor([2, 3])):\n    return pad(x, [1, 1, 2, 2], 'reflect')")(np.ones((2, 3)))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda k: k(np.ones(3)),
        lambda k: k.emit(np.ones(3)),
        lambda k: tilec.explain(k, np.ones(3)),
        lambda k: k("no tensor", 2),
        lambda k: tilec.loads("a = b"),
    ],
)
def test_the_traceback_of_a_mistake_has_only_the_users_frames(mistake):
    with pytest.raises(tilec.Error) as caught:
        mistake(tilec.loads("@jit\ndef k(x):\n    return x.sqr()").k)
    assert set(re.findall(r'File "(.*)"', "".join(traceback.format_exception(caught.value)))) == {__file__}
