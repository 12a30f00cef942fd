import numpy as np
import pytest

import tilec
from snippets import assert_same, kernel

HALF_WRITTEN = """
@jit
def k(y):
    t = tensor([4, 4])
    t[:2] = 1
    {}
"""


def run(statement):
    return kernel(HALF_WRITTEN.format(statement))(np.zeros((4, 4), np.float32))


@pytest.mark.parametrize(
    ("statement", "place"),
    [
        ("return t", r"t\[2, 0\]"),
        ("return t * 0", r"result\[2, 0\]"),
        ("return transpose(t, 0, 1)", r"result\[0, 2\]"),
        ("return sum(t, 0)", r"result\[0\]"),
        ("return cumsum(t, 0)[1:]", r"result\[1, 0\]"),
        ("return y @ t", r"result\[0, 0\]"),
        ("return argsort(t, 0)", r"result\[0, 0\]"),
        ("return index_select(t, 0, arange(2) * 3)", r"result\[1, 0\]"),
        ("return t[3, 3]", "result"),
        ("t += 1; return t", r"t\[2, 0\]"),
        ("index_add_(t, 0, arange(4), y); return t", r"t\[2, 0\]"),
        ("y[1:] = t[1:]", r"y\[2, 0\]"),
        ("index_add_(y, 0, arange(4) // 4, t)", r"y\[0, 0\]"),
    ],
)
def test_an_unwritten_element_that_reaches_a_result_names_its_tensor(statement, place):
    with pytest.raises(tilec.KernelError, match=rf":3:9: an unwritten element of this tensor reaches `{place}`"):
        run(statement)


@pytest.mark.parametrize(
    "statement",
    ["if t[3, 0] > 0: pass", "y[int(t[3, 0])] = 1", "assert t[3, 0] == 0", "y[:] = gather(y, 0, cast(t, DT_INT32))"],
)
def test_an_unwritten_element_must_not_steer_the_kernel(statement):
    with pytest.raises(tilec.KernelError, match=r":5:\d+: this uses an unwritten element .*:3:9"):
        run(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "return (t * t)[:2]",
        "return expand(mean(t, 1, True), [4, 4])[:2]",
        "return (t @ (y + 0.25))[:2]",
        "return where(arange(4)[:, None] < 2, t, 1)[1:3]",
        "return index_select(t, 0, arange(2))",
        "return concat([t, t])[4:6]",
        "return fillpad(view(t, [2, 4], [1, 0], [1, 4]), value=1)",
        "y[:] = t; y[2:] = 1; return y[1:3]",
        "scatter_(t, 0, full([1, 4], 2, DT_INT8), 1); return t[1:3]",
    ],
)
def test_unwritten_elements_that_go_nowhere_are_harmless(statement):
    assert_same(run(statement), np.ones((2, 4), np.float32))


def test_a_tensor_made_in_a_loop_starts_afresh():
    source = """
    @jit
    def k(y):
        for i in loop(2):
            t = tensor([1])
            if i == 0:
                t[0] = 1
            y[i] = t[0]
    """
    with pytest.raises(tilec.KernelError, match=r":4:13: .*`y\[1\]`"):
        kernel(source)(np.zeros(2, np.float32))
