"""The work of compiling grows with the program, and no faster."""

import numpy as np
import pytest

import tilec
from snippets import kernel
from tilec.ir import index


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


@pytest.mark.parametrize(
    ("step", "reference"),
    [
        ("roll(x, 1, 1) + 1", lambda x: np.roll(x, 1, 1) + 1),
        ("roll(x.T, 2, 0).T + 1", lambda x: np.roll(x, 2, 1) + 1),
        ("pad(x, [1, 1, 1, 0], 'reflect')[:-1, 2:]", lambda x: np.pad(x, [(1, 0), (1, 1)], "reflect")[:-1, 2:]),
        ("pad(x, [1, 0])[:, :-1] + 1", lambda x: np.pad(x, [(0, 0), (1, 0)])[:, :-1] + 1),
    ],
)
def test_a_chain_of_rolls_or_pads_and_its_gradient(step, reference):
    def chain(count):
        return kernel(
            f"@jit\ndef k(x):\n    for _ in range({count}):\n        x = {step}\n    return x", {"target": "scalar"}
        )

    x = expected = np.arange(35.0).reshape(5, 7)
    short, long = (
        len(chain(count).emit(x)) + len(tilec.grad(chain(count)).emit(x, grad_outputs=x)) for count in (4, 8)
    )
    assert long < 2.5 * short
    for _ in range(8):
        expected = reference(expected)
    assert chain(8)(x).tolist() == expected.tolist()


@pytest.mark.parametrize("line", ["y[i + 1] = y[i] * x[i] + 1", "y = tanh(y * x + i)"])
def test_an_unrolled_recurrence_asks_the_prover_no_more_for_each_step(line):
    def questions(count):
        source = (
            f"@jit\ndef k(x):\n    y = zeros(x.shape)\n    for i in {list(range(count))}:\n        {line}\n    return y"
        )
        before = index.nonnegative.cache_info()
        tilec.grad(kernel(source, {"target": "scalar"})).emit(x, grad_outputs=x, stage="fuse")
        after = index.nonnegative.cache_info()
        return after.hits + after.misses - before.hits - before.misses

    x = np.ones((130, 8), np.float32)
    assert questions(120) < 4 * questions(40)


def test_the_gradient_of_a_small_convolution_is_built_for_its_filter():
    k = kernel("@jit\ndef k(x, w):\n    return sum(conv2d(x, w, stride=2, groups=2) ** 2)", {"target": "avx2"})
    small, large = (tilec.grad(k).emit(np.ones((2, 4, n, n)), np.ones((6, 2, 3, 2))) for n in (9, 40))
    assert len(small) < 1.5 * len(large)
