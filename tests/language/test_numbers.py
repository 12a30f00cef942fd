"""The rules for precision, rounding and integer traps."""

import math

import numpy as np
import pytest

import tilec
from snippets import BF16, assert_all_same, assert_same, kernel, returning

pytestmark = pytest.mark.one_target


def spread(values, dtype=np.float32):
    """Repeated, so that each value lands in several lanes and in the tail."""
    return np.resize(np.array(values, dtype), 37)


def test_sixteen_bit_values_are_rounded_only_by_casts_and_writes(backend):
    source = """
    @jit
    def k(x, ones):
        stored, carried = tensor(x.shape, x.dtype), x + 0
        stored[:] = x + 1
        for i in loop(2):
            carried = carried + 1
        return x + 1 - x, cast(x + 1, x.dtype) - x, stored - x, carried, sqrt(mean(x * x)), sum(ones)
    """
    x = spread([2048], np.float16)
    expected = {"held": x * 0 + 1, "cast": x * 0, "stored": x * 0, "carried": x + 2, "rms": 2048.0, "sum": 4096.0}
    assert_all_same(kernel(source, backend)(x, np.ones(4096, BF16)), expected)


def test_scalars_follow_python(backend):
    expressions = [
        "a // b",
        "a % b",
        "a / b",
        "a // 2",
        "a % -2",
        "a ** 2",
        "a >> 1",
        "a << 3",
        "a & b",
        "~a",
        "abs(a)",
    ]
    expressions += ["a + f", "f // b", "f % b", "int(f)", "round(f)", "float(a)", "math.floor(f)", "bool(a)", "a < f"]
    k = kernel(returning("a: Scalar(), b: Scalar(), f: Scalar()", [*expressions, "ceildiv(a, b)"]), backend)
    for a, b, f in [(-7, 2, -2.5), (7, -2, 3.5), (0, 5, 0.25)]:
        expected = {text: eval(text, {"a": a, "b": b, "f": f, "math": math}) for text in expressions}
        assert_all_same(k(a, b, f), expected | {"ceildiv": -(-a // b)})
    with pytest.raises(tilec.KernelError, match="division by zero"):
        k(5, 0, 1.0)


def test_only_valid_lanes_trap(backend):
    k = kernel(returning("a, b, n: Scalar()", ["view(a, [37], [0], [n]) % b[:37]", "a[:n] ** (b - 1)[:n]"]), backend)
    a, b = spread([7, 8, 9], np.int32), spread([2, 3, 4, 0], np.int32)
    assert_all_same(k(a, b, 3), {"%": np.array([1, 2, 1], np.int32), "**": np.array([7, 64, 729], np.int32)})
    with pytest.raises(tilec.KernelError, match="division by zero"):
        k(a, b, 4)
    with pytest.raises(tilec.KernelError, match="negative power -3"):
        k(a, np.where(b, b, -2), 4)


def test_a_run_time_scalar_must_fit_an_integer_tensor(backend):
    k, x = kernel("@jit\ndef k(x, s: Scalar()):\n    return x + s", backend), spread([100], np.int8)
    assert_same(k(x, 127), spread([-29], np.int8))
    with pytest.raises(tilec.KernelError, match="128 is out of range for int8"):
        k(x, 128)
