"""fp64 never passes through fp32 unless the author says so."""

import numpy as np
import pytest

import tilec
from snippets import assert_same, kernel

Y = np.array([0.1, 0.7])


def run(body, y=Y, backend=None):
    source = f"@jit\ndef k(y, dt: Scalar(DT_FP64), weak: Scalar()):\n    {body}"
    return kernel(source, backend or {"interpret": True})(y, 0.1, 0.1)


@pytest.mark.one_target
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return stack([y[1], -y[0]])", [0.7, -0.1]),
        ("return stack([sum(y) * weak, 0.3])", [Y.sum() * 0.1, 0.3]),
        ("return arange(2) * dt", [0, 0.1]),
        ("return arange(2) / (y[1] + 1)", [0, 1 / 1.7]),
        ("return where(y > 0.5, y[0], 0.3)", [0.3, 0.1]),
        ("return arange(2) * cast(weak, DT_FP64)", [0, 0.1]),
        ("s = 0.0\n    for i in loop(2): s += y[i]\n    return arange(2) * s", [0, Y.sum()]),
        ("s = y[0] if weak > 0 else 1.0\n    return stack([s, s])", [0.1, 0.1]),
        ("def grid(h: Scalar(DT_FP64)): return arange(2) * (h / 3)\n    return grid(0.1)", [0, 0.1 / 3]),
    ],
)
def test_numbers_from_fp64_make_fp64_tensors(body, expected, backend):
    assert_same(run(body, backend=backend), np.array(expected))


@pytest.mark.parametrize("body", ["stack([y[1], -y[0]])", "arange(2) * weak", "y * dt", "arange(2) * float(y[0])"])
def test_other_floats_make_fp32_tensors_as_in_pytorch(body):
    assert run(f"return {body}", Y.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    "write",
    ["t += y", "t[:] = y", "t[0] = y[0]", "t[1] *= dt", "index_add_(t, 0, arange(2), y)", "t = full([2], y[0])"],
)
@pytest.mark.parametrize("made", ["zeros([2]{})", "zeros_like(ones(2{}))"])
def test_a_local_with_no_stated_dtype_refuses_fp64(made, write):
    with pytest.raises(tilec.CompileError, match="rounds fp64 to fp32"):
        run(f"t = {made.format('')}\n    {write}\n    return t")
    if "full" not in write:
        assert run(f"t = {made.format(', DT_FP32')}\n    {write}\n    return t").dtype == np.float32


@pytest.mark.one_target
@pytest.mark.parametrize("product", ["a @ a", "a @ a[0]", "einsum('ij,jk->ik', a, a)", "a[0] @ a[1] + a * 0"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_a_product_of_narrow_integers_wraps_before_the_next_op(product, dtype, backend):
    a = np.full((2, 2), 200, dtype)
    result = kernel(f"@jit\ndef k(a):\n    return cast({product}, DT_FP32)", backend)(a)
    assert_same(result, eval(product, {"a": a, "einsum": np.einsum}).astype(np.float32))
