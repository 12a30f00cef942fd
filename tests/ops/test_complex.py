"""Complex numbers, against NumPy and PyTorch."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilec
from snippets import for_dtypes, guarded, kernel, returning

COMPLEX = [np.complex64, np.complex128]
NAMES = "abs angle sqrt exp exp2 expm1 log log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
FUNCTIONS = {name: getattr(np, name) for name in NAMES.split()}


def normal(shape, dtype, seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1]).astype(dtype)


def grid(numbers, dtype):
    numbers = [*numbers, *(-x for x in numbers)]
    return np.array([complex(*pair) for pair in itertools.product(numbers, numbers)], dtype)


def assert_near(actual, expected, what, ulps=8):
    """Relative to the magnitude, wherever the result is finite."""
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
    finite, info = np.isfinite(rounded), np.finfo(actual.dtype)
    assert_array_equal(np.isfinite(actual), finite, what)
    assert_allclose(actual[finite], expected[finite], ulps * info.eps, 4 * info.smallest_normal, err_msg=what)


@for_dtypes(COMPLEX, COMPLEX)
def test_functions_on_both_sides_of_their_cuts(dtype, backend):
    z = np.concatenate([grid([0.0, 1e-20, 1e-4, 0.5, 1.0, 1.001, 2.0, 30.0], dtype), normal([500], dtype) * 3])
    results = kernel(returning("z", [f"{name}(z)" for name in FUNCTIONS]), backend)(z)
    for result, (name, function) in zip(results, FUNCTIONS.items(), strict=True):
        with np.errstate(all="ignore"):
            assert result.dtype == function(z).dtype
            assert_near(result, function(z.astype(np.complex128)), name, 64 if name == "exp2" else 8)


@for_dtypes(COMPLEX, COMPLEX)
def test_nothing_overflows_on_the_way(dtype, backend):
    info = np.finfo(dtype)
    z = grid([float(info.max) * 0.7, float(info.max) ** 0.6, float(info.smallest_normal) * 4], dtype)
    magnitude, root, logarithm, quotient = kernel(
        returning("z", ["abs(z)", "sqrt(z)", "log(z)", "z / conj(z)"]), backend
    )(z)
    wide = z.astype(np.complex128)
    for result, expected in ((magnitude, abs(wide)), (root, np.sqrt(wide)), (logarithm, np.log(wide))):
        assert_near(result, expected, "")
    assert_near(quotient, np.exp(2j * np.angle(wide)), "the quotient")


@for_dtypes(COMPLEX, COMPLEX)
def test_finite_results_at_the_extremes(dtype, backend):
    info, names = np.finfo(dtype), ["asin", "acos", "atan", "asinh", "acosh", "atanh", "tanh", "exp"]
    z = grid([0.0, float(info.smallest_normal) / 64, 1.0, float(info.max) * 0.9, np.inf], dtype)
    for name, result in zip(names, kernel(returning("z", [f"{name}(z)" for name in names]), backend)(z), strict=True):
        with np.errstate(all="ignore"):
            expected = FUNCTIONS[name](z.astype(np.complex128))
            finite = np.isfinite(expected.astype(dtype))
        assert_near(result[finite], expected[finite], name)


def test_the_gradient_of_acosh_on_both_sides_of_its_cut(backend):
    k = kernel("@jit\ndef k(z):\n    return sum(acosh(z).real)", backend)
    assert_allclose(tilec.grad(k, "z")(np.array([complex(-2, 0.0), complex(-2, -0.0)])), -(3**-0.5), atol=1e-15)


def test_uint64_compares_exactly_and_its_elements_compute_in_fp64(backend):
    u, i = np.array([2**53 + 1, 2**64 - 1, 0, 5], np.uint64), np.array([2**53, -1, -7, 5])
    expressions = ["u == i", "i < u", "u <= i", "i != u[1]", "u[0] * 1e-9", "u[1] / 1000", "float(u[1])"]
    expected = [u == i, i < u, u <= i, i != u[1], u[0] * 1e-9, u[1] / 1000, float(u[1])]
    for result, wanted in zip(kernel(returning("u, i", expressions), backend)(u, i), expected, strict=True):
        assert_array_equal(result, wanted)


@for_dtypes(COMPLEX, COMPLEX)
def test_arithmetic_sums_products_and_movement(dtype, backend):
    expressions = {
        "a * b + 2j - a / b * x": lambda a, b, x, i: a * b + 2j - a / b * x,
        "a**3 + b**-2 + a**b": lambda a, b, x, i: a**3 + b**-2 + a**b,
        "polar(abs(x), x) + complex(x, 1) * a.real": lambda a, b, x, i: abs(x) * np.exp(1j * x) + (x + 1j) * a.real,
        "sum(a, 0) + mean(b) + prod(a, 0)": lambda a, b, x, i: a.sum(0) + b.mean() + a.prod(0),
        "cumsum(a, 1) + cumprod(b, 0)": lambda a, b, x, i: a.cumsum(1) + b.cumprod(0),
        "a @ b.mH + x @ a.T": lambda a, b, x, i: a @ b.conj().T + x @ a.T,
        "einsum('ij, ij -> i', a, conj(b))": lambda a, b, x, i: (a * b.conj()).sum(1),
        "concat([pad(a, [1, 2], value=1j), flip(b, 1)], 1)": lambda a, b, x, i: np.hstack(
            [np.pad(a, [(0, 0), (1, 2)], constant_values=1j), b[:, ::-1]]
        ),
        "where(a == b[:1], 0, a)[:, i]": lambda a, b, x, i: a[:, i],
        "var(a, 1)": lambda a, b, x, i: a.var(1, ddof=1),
    }
    k = kernel(returning("a, b, x, i", expressions), backend)
    for shape, step in (((5, 37), 1), ((3, 20), 1), ((4, 9), -2)):
        a, b = guarded(normal(shape, dtype)[:, ::step], "last"), guarded(normal(shape, dtype, 1)[:, ::step], "first")
        arguments = a, b, normal(a.shape, dtype, 2).real.copy(), np.array([3, 0, -1])
        for result, (text, function) in zip(k(*arguments), expressions.items(), strict=True):
            expected = function(*arguments)
            assert result.dtype == expected.dtype, text
            assert_allclose(result, expected, 0, 100 * np.finfo(dtype).eps * abs(expected).max(), err_msg=text)


def test_scalars_loops_and_writes(backend):
    source = """
    @jit
    def k(z, y, at, c: Scalar()):
        total = 0
        for i in loop(z.shape[0]):
            total = total * c + z[i]
        z *= z * c
        index_add_(y, 0, at, z[: at.shape[0]])
        return total, abs(c), total.imag
    """
    for c in (0.5j, 0.25 - 0.5j, 0.5):
        z, y, at = normal([21], np.complex128), np.zeros(3, np.complex128), np.array([2, 0, 2])
        squares, total = z * z * c, np.polyval(z, c)
        assert kernel(source, backend)(z, y, at, c) == pytest.approx((total, abs(c), total.imag))
        assert_allclose(z, squares)
        assert_allclose(y, [squares[1], 0, squares[0] + squares[2]])


def test_a_result_may_take_the_place_of_its_argument(backend):
    z = normal([100], np.complex64)
    expected = z * z
    assert_allclose(kernel("@jit\ndef k(z):\n    return z * z", backend)(z, out=z), expected, 1e-6)


def test_a_field_of_a_record_is_no_whole_number_of_elements_apart(backend):
    records = np.zeros(5, [("z", np.complex64), ("x", np.float32)])
    records["z"] = normal([5], np.complex64)
    assert_array_equal(kernel("@jit\ndef k(z):\n    return -z", backend)(records["z"]), -records["z"])


def test_dtypes_are_promoted_as_in_pytorch():
    torch = pytest.importorskip("torch")
    k = kernel(returning("a, b", ["a + b", "a * 1j"]))
    dtypes = [torch.bool, torch.int64, torch.float32, torch.float64, torch.complex64, torch.complex128]
    for first, second, shape in itertools.product(dtypes, dtypes[2:], ([2], [])):
        a, b = torch.ones(2, dtype=first), torch.ones(shape, dtype=second)
        assert [each.dtype for each in k(a, b)] == [(a + b).dtype, (a * 1j).dtype]


@pytest.mark.parametrize("text", ["z < 1", "amax(z)", "argmin(z)", "sort(z)", "maximum(z, z)", "floor(z)", "z % 2"])
def test_they_have_no_order(text):
    with pytest.raises(tilec.CompileError, match="no order"):
        kernel(returning("z", [text]))(normal([3], np.complex64))


@pytest.mark.parametrize("line", ["x[:] = z", "x[0] = z[0]", "x[:] = cast(z, DT_FP32)", "x += z"])
def test_an_imaginary_part_is_never_dropped(line):
    with pytest.raises(tilec.CompileError, match=r"real\("):
        kernel(f"@jit\ndef k(z, x):\n    {line}")(normal([3], np.complex64), np.zeros(3, np.float32))


def test_printing(backend, capfd):
    kernel("@jit\ndef k(z):\n    print(z, z[1])", backend)(np.array([1 + 2j, -0.5j]))
    assert capfd.readouterr().out == "tensor([(1+2j), (-0-0.5j)], complex128 [2]) (-0.0-0.5j)\n"


GRADIENTS = [
    *(f"{name}(z)" for name in FUNCTIONS),
    "z * w / (z + x)", "z**w", "conj(z) * z.imag", "polar(x, z.real)", "prod(z, 1)", "cumprod(z, 0)",
    "z @ w.T", "z[1:] + x[0]",
]  # fmt: skip


@pytest.mark.parametrize("text", GRADIENTS)
def test_gradients_follow_pytorch(text):
    torch = pytest.importorskip("torch")
    k = kernel(f"@jit\ndef k(z, w, x):\n    return {text}")
    z, w, x = (torch.from_numpy(normal([3, 4], np.complex128, seed)) for seed in range(3))
    inputs = {"z": z.requires_grad_(), "w": w.requires_grad_(), "x": x.real.abs().requires_grad_()}
    ours, theirs = k(**inputs), eval(text, vars(torch) | inputs)
    seed = torch.randn_like(theirs)
    gradients = (torch.autograd.grad(y, [*inputs.values()], seed, materialize_grads=True) for y in (ours, theirs))
    torch.testing.assert_close(*gradients)


def test_a_compiled_gradient_and_its_text():
    k = tilec.loads("@jit\ndef k(z, c: Scalar()):\n    return sum(abs(fft(exp(z * c))) ** 3)").k
    z = normal([12], np.complex128)
    tilec.check_grad(k, z, 0.5j)
    derived = tilec.grad(k, ("z",))
    again = tilec.loads(derived.emit(z, 0.5, stage="source")).k_grad.options(interpret=True)
    assert_allclose(again(z, 0.5), derived(z, 0.5))


def test_a_lazy_conjugate_is_refused_in_the_second_call_too():
    torch = pytest.importorskip("torch")
    k, z = tilec.loads("@jit\ndef k(z):\n    return -z").k, torch.randn(4, dtype=torch.complex64)
    torch.testing.assert_close(k(z), -z)
    with pytest.raises(tilec.ArgumentError, match="resolve_conj"):
        k(z.conj())
