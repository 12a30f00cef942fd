"""Each op's gradient is PyTorch's, at ties, zeros and kinks too. Each expression is read by both libraries."""

import re

import numpy as np
import pytest

import tilec
from snippets import kernel, sample
from tilec.frontend.names import SECTIONS

torch = pytest.importorskip("torch")

NAMES = vars(torch) | vars(torch.nn.functional) | {"softmax": torch.softmax, "log_softmax": torch.log_softmax}

SMOOTH = """
    x + y; x - y; x * y; x / y; -x; x ** y; x ** 3; x ** 0.5; 2 ** x; x % y; reciprocal(x); sqrt(x); rsqrt(x); exp(x);
    exp2(x); expm1(x); log(x); log2(x); log10(x); log1p(x); sin(x); cos(x); tan(x); asin(x); acos(x); atan(x);
    atan2(x, y); sinh(x); cosh(x); tanh(x); erf(x); erfc(x); sigmoid(x); gelu(x); gelu(x, approximate="tanh"); silu(x);
    softmax(x * y, 0); log_softmax(x / y, -1); logsumexp(x * y, 1); var(x, 0); std(x * y);
    layer_norm(x, [5], y[0], y[1]); hypot(x, y); copysign(x, -y); asinh(x); acosh(x + 1); atanh(x);
    rms_norm(x, [5], y[2], 0.1); x.detach() * y; x * amax(x, -1, keepdim=True); exp(x - amax(x, -1, keepdim=True));
    exp(x - amax(x, 0)) / sum(exp(x - amax(x, 0)), -1, keepdim=True)
"""
KINKED = """
    abs(x); relu(x); sign(x) * y; floor(x) + y; round(x) * x; maximum(x, y); minimum(x, y); clip(x, -0.9, 0.9);
    clip(x, y + 0.01, y + 0.99); where(x > y, x, y * y); x * (x > 0); x ** 2; x ** 0; amax(x, 1); amin(x, (0, 1));
    prod(x, 0); prod(x); cumprod(x, 1); cumsum(x, 0); cummax(x, 1)[0]; cummin(x, 0)[0]; sort(x, dim=1, stable=True)[0];
    sum(x * y); mean(x, 0, keepdim=True) * y; max_pool2d(x[None], 2, 1); max_pool2d(x[None], 3, 2, 1);
    avg_pool2d(x[None], 3, 2, 1)
"""
MOVED = """
    x.T; x[1:, ::2]; x[2, 3] * y; x.reshape(2, 10); x[:, :1].expand((3, 4, 5)); concat([x, y, x], 1); stack([x, y], 1);
    triu(x, 1); x.unfold(1, 3, 1); x.unfold(0, 2, 2); flip(x, [0, 1]); roll(x, 2, 1); split(x, [2, 3], 1)[1];
    pad(x, [1, 2, -1, 1]); pad(x, [3, 2], "reflect"); pad(x, [3, 2], "replicate"); pad(x, [3, 2], "circular");
    x[i]; gather(x, 1, i); gather(x, 0, i); gather(x, 1, i[:, :1]); gather(x, 1, i[:2, :1]); index_select(x, 1, i[0]);
    x @ y.T; x @ y[0]; x[0] @ y.T; stack([x, y]) @ y.T; einsum("ab,cb,cd->da", x, y, x)
"""
CONVOLUTIONS = """
    conv2d(x, y[:, :4]); conv2d(x, y[:, :4], y[:, 0, 0, 0], padding=1); conv2d(x, y[:, :4], stride=2, padding=(2, 0));
    conv2d(x, y[:, :4], dilation=2, padding=3); conv2d(x, y[:, :2], groups=2);
    conv2d(x, y[:4, :1], groups=4, padding=1); conv2d(x, y[:, :4, :1, :1]); conv1d(x[0], y[:, :, 0], padding=2)
"""


def cases(text, x, y):
    return [pytest.param(each.strip(), x, y, id=each.strip()) for each in text.split(";")]


INSIDE = np.random.default_rng(0).uniform(0.1, 0.9, (2, 4, 5))
WHOLE = np.random.default_rng(0).integers(-1, 3, (2, 4, 5)).astype(np.float64)
CASES = [
    *cases(SMOOTH, *INSIDE),
    *cases(KINKED, *WHOLE),
    *cases(MOVED, *INSIDE),
    *cases(CONVOLUTIONS, sample((2, 4, 7, 6), np.float64), sample((6, 7, 3, 2), np.float64)),
]


@pytest.mark.one_target(turn=None)
@pytest.mark.parametrize(("expression", "x", "y"), CASES)
def test_the_gradient_is_pytorchs(expression, x, y, backend):
    i = np.array([[0, 3, 3], [1, 1, 1], [2, 0, 2], [3, 2, 1]])
    leaves = [torch.tensor(array, requires_grad=True) for array in (x, y)]
    result = eval(expression, NAMES | {"x": leaves[0], "y": leaves[1], "i": torch.tensor(i)})
    seed = sample(result.shape, np.float64, 3)
    expected = torch.autograd.grad(result, leaves, torch.tensor(seed), materialize_grads=True)
    forward = kernel(f"@jit\ndef k(x, y, i):\n    return {expression}", backend)
    for actual, wanted in zip(tilec.grad(forward)(x, y, i, grad_outputs=seed), expected, strict=True):
        np.testing.assert_allclose(actual, wanted.detach(), rtol=1e-9, atol=1e-11, strict=True)


def test_the_slope_of_rsqrt_does_not_underflow_before_it_is_scaled():
    forward, x = kernel("@jit\ndef k(x):\n    return rsqrt(x)", {}), np.float32([1e32])
    np.testing.assert_allclose(tilec.grad(forward, "x")(x, grad_outputs=np.float32([1e30])), -5e-19, rtol=1e-5)


def test_every_maths_function_is_among_the_cases():
    """An entry without a derivative counts as a step function, so a new one must not be forgotten."""
    (section,) = (section for section in SECTIONS if section.title == "Functions")
    checked_by_differences = {"fma", "lgamma"}
    assert set(section.ops) - set(re.findall(r"\w+", SMOOTH)) == checked_by_differences


def gradient_of(body, x, order=1):
    k = tilec.loads(f"@jit\ndef k(x):\n    {body}").k.options(interpret=True)
    first = tilec.grad(k, "x")
    return first(x) if order == 1 else tilec.grad(first, "x")(x, grad_outputs=np.ones_like(x))


def test_the_second_derivative_of_a_polynomial_at_zero():
    assert gradient_of("return sum(sum([x**i for i in range(6)]))", np.zeros(2), order=2).tolist() == [2, 2]


def test_the_gradient_of_std_at_a_constant_row_is_zero():
    x = np.array([[2.0, 2, 2], [1, 2, 3]])
    assert gradient_of("return sum(std(x, 1))", x).tolist() == [[0, 0, 0], [-0.5, 0, 0.5]]


def test_a_border_never_takes_the_gradient_of_max_pool2d():
    x = np.full((1, 2, 2), -np.inf)
    assert gradient_of("return sum(max_pool2d(x, 3, 2, 1))", x).tolist() == [[[1, 0], [0, 0]]]


@pytest.mark.parametrize(
    "unused",
    ["log(x) @ x", "x @ log(x)", "cumprod(log(x), 1)", "x * prod(log(x))", "x * amax(sqrt(x - 1), 0)"],
)
def test_what_only_an_untaken_branch_uses_has_no_say_in_a_gradient(unused):
    body = f"h, y = {unused}, x * 2\n    if amin(x) > 0:\n        y = h\n    return sum(y)"
    assert gradient_of(body, np.array([[0.0, 1], [2, 3]])).tolist() == [[2, 2], [2, 2]]


def test_rows_of_a_product_that_no_branch_takes_have_no_say_in_a_gradient():
    body = "h, s = log(x) @ x, 0.0\n    for i in loop(2):\n        if x[i, 0] > 0: s += sum(h[i])\n    return s"
    x = np.array([[0.0, 1], [2, 3]])
    np.testing.assert_allclose(gradient_of(body, x), gradient_of("return sum(log(x[1]) @ x)", x))
