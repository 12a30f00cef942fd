"""The work of compiling grows with the program, and no faster."""

import numpy as np
import pytest

from kernels import kernel


@pytest.mark.parametrize(
    ("step", "reference"),
    [
        ("concat([x[1:], x[:1]])", lambda x: np.roll(x, -1)),
        ("concat([x[-2:], x[:-2]])", lambda x: np.roll(x, 2)),
        ("concat([x[::2], x[1::2]])", lambda x: np.concatenate([x[::2], x[1::2]])),
    ],
)
def test_a_chain_of_slices_and_joins(step, reference):
    def chain(count):
        return f"@jit\ndef k(x):\n    for _ in range({count}):\n        x = {step}\n    return x"

    x = expected = np.arange(23.0)
    short, long = (len(kernel(chain(count), {"target": "scalar"}).emit(x)) for count in (7, 14))
    assert long < 3 * short
    for _ in range(14):
        expected = reference(expected)
    for backend in ({"interpret": True}, {"target": "scalar"}):
        assert kernel(chain(14), backend)(x).tolist() == expected.tolist()


@pytest.mark.parametrize(("header", "ending"), [("loop(n)", "pass"), ("range(1)", "if n > 5: break")])
def test_nested_loops_that_each_need_a_second_attempt(header, ending):
    depth = 16
    lines = [f"{'  ' * d} s{d} = 0\n{'  ' * d} for i{d} in {header}:" for d in range(depth)]
    lines += [f"{'  ' * depth} s{depth} = x[0]"]
    lines += [f"{'  ' * d}   s{d} += s{d + 1} * 2\n{'  ' * d}   {ending}" for d in reversed(range(depth))]
    source = "\n".join(["@jit", "def k(x, n: Scalar()):", *lines, " return s0"])
    assert kernel(source)(np.array([0.5]), 1) == 2.0**15


def test_what_one_call_of_a_helper_needs_does_not_widen_another():
    source = """
        def total(x):
            s = 0
            for i in loop(2):
                s += x[i]
            return s

        @jit
        def k(a, b):
            t, u = 0, 0
            for i in loop(1):
                t, u = [total(x) for x in (a, b)]
            return t, u
    """
    assert kernel(source)(np.ones(2), np.array([2**60, 1])) == (2.0, 2**60 + 1)
