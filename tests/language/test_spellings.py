"""What someone who knows PyTorch would try first."""

import dataclasses
from collections import namedtuple

import numpy as np
import pytest

import tilec
from snippets import assert_same, kernel, returning, sample


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    gain: float


def test_tensors_inside_containers(backend):
    source = """
        @jit
        def k(w, layers, pair):
            w["sums"][0][:] += pair.left
            return sum([layer.weight * layer.gain for layer in layers]) + w["bias"]
    """
    pair = namedtuple("Pair", "left right")
    for length in (5, 5, 19):  # the second call takes the fast path
        a, b, c = (sample(length, seed=seed + length) for seed in range(3))
        total = np.ones(length, np.float32)
        result = kernel(source, backend)({"bias": a, "sums": [total]}, (Layer(b, 2), Layer(c, 3)), pair(a, None))
        assert_same(result, b * 2 + c * 3 + a)
        assert_same(total, a + 1)


def test_leading_dots():
    k = kernel('@jit\ndef k(x: Tensor([..., "N"]), v: Tensor(["N"])):\n    return x * v')
    assert k(np.ones((2, 4, 3)), np.ones(3)).shape == (2, 4, 3)
    with pytest.raises(tilec.ArgumentError, match='"N" is 3'):
        k(np.ones((2, 3)), np.ones(4))


def test_a_tensor_of_rank_0_is_read_written_and_returned(backend):
    k = kernel("@jit\ndef k(x, total):\n    total += sum(x)\n    return total * 2", backend)
    total = np.array(1, np.float16)
    assert_same(k(np.ones(5, np.float16), total), np.array(12, np.float16))
    assert total == 6


@pytest.mark.one_target
def test_buffers_are_swapped_in_a_time_loop(backend):
    source = """
        @jit
        def k(x, steps: Scalar()):
            a, b = zeros_like(x), zeros_like(x)
            a[:] = x
            for step in loop(steps):
                b[1:-1] = a[:-2] + a[2:]
                a, b = b, a
            return a, b
    """
    for steps in range(4):
        a, b = sample(37), np.zeros(37, np.float32)
        results = kernel(source, backend)(a, steps)
        for _ in range(steps):
            b[1:-1] = a[:-2] + a[2:]
            a, b = b, a
        assert_same(results[0], a)
        assert_same(results[1], b)


def test_an_authors_name_hides_the_library_but_not_from_itself():
    source = "def exp(t):\n    return t\ndef gelu(t):\n    return 7\n" + returning("x", ["gelu(x)", "softmax(x)"])
    seven, weights = kernel(source)(np.log(np.array([1.0, 3.0])))
    assert seven == 7 and np.allclose(weights, [0.25, 0.75])


def test_a_bundled_program_is_imported_by_name():
    (result,) = kernel("from swiglu import swiglu\n" + returning("x", ["swiglu(x, x)"]))(np.zeros(3))
    assert not result.any()


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("unfold(x, 1, 7, 1)", r"a window of 7 does not fit axis 1.*6"),
        ("pad(x, [6, 0], 'reflect')", r'"reflect" needs 7 or more.*6'),
        ("pad(x, [-4, -3])", r"crops more than all.*6"),
        ("x[arange(2) - 5]", r"-5 is out of range.*4"),
        ("split(x, [1, 2])", r"into parts of \[1, 2\].*4"),
    ],
)
@pytest.mark.one_target(turn=0)
def test_a_bad_window_pad_or_subscript_gives_the_sizes(expression, message, backend):
    with pytest.raises(tilec.Error, match=f"(?s){message}"):
        kernel(f"@jit\ndef k(x):\n    return {expression}", backend)(sample((4, 6)))
