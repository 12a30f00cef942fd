"""Linear algebra, against PyTorch."""

import pytest

import tilec
from snippets import kernel

torch = pytest.importorskip("torch")
CALLS = [
    "solve(a, b)", "solve(a, b[..., 0])", "solve(a, b.mT, left=False)", "inv(a)", "det(a)", "slogdet(a)",
    "solve_triangular(h, b, upper=True)", "solve_triangular(h / 99, b.mT, upper=False, left=False, unitriangular=True)",
    "cholesky(h + h.mH)", "cholesky(h + h.mH, upper=True)", "qr(a)", "qr(b)", "qr(b.mT)", "qr(b, 'complete')",
]  # fmt: skip
ONE_OF_EACH = ["solve(a, b)", "slogdet(a)", "cholesky(h + h.mH)", "qr(b)"]
SLOW = pytest.mark.exhaustive


def system(batch, n, dtype, seed=0):
    torch.manual_seed(seed)
    a = torch.linalg.qr(torch.randn(*batch, n, n, dtype=dtype))[0] * (1 + torch.rand(n))
    return {"a": a, "b": torch.randn(*batch, n, max(2, n * 3 // 5), dtype=dtype), "h": a @ a.mH}


def both(text, backend, inputs):
    ours = kernel(f"@jit\ndef k(a, b, h):\n    return {text}", backend)(**inputs)
    theirs = eval(text, vars(torch.linalg) | inputs)
    listed = (each if isinstance(each, tuple) else [each] for each in (ours, theirs))
    return [list(each) for each in listed]


def agree(text, backend, batch, n, dtype):
    share = 1e-10 if dtype.to_real() is torch.float64 else 2e-4
    torch.testing.assert_close(*both(text, backend, system(batch, n, dtype)), rtol=share, atol=share)


@pytest.mark.parametrize("text", CALLS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_interpreted(text, dtype):
    for batch, n in (((), 1), ((), 4), ((2, 9), 3), ((0,), 2), ((), 35)):
        agree(text, {"interpret": True}, batch, n, dtype)


@pytest.mark.parametrize("text", [each if each in ONE_OF_EACH else pytest.param(each, marks=SLOW) for each in CALLS])
@pytest.mark.parametrize(
    "dtype", [torch.float64, *(pytest.param(each, marks=SLOW) for each in (torch.float32, torch.complex64))]
)
def test_compiled(text, dtype):
    for batch, n in (((19,), 5), ((3,), 2), ((2,), 70), ((3,), 33)):
        agree(text, {}, batch, n, dtype)


@SLOW
@pytest.mark.parametrize("text", ONE_OF_EACH)
@pytest.mark.parametrize(("batch", "n"), [((1000,), 2), ((300,), 7), ((50,), 16), ((17,), 32), ((), 3), ((), 257)])
def test_with_sizes_compiled_in(text, batch, n):
    agree(text, {}, batch, n, torch.float64)


@pytest.mark.parametrize("text", CALLS[:-1])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradients_of_two_orders(text, dtype):
    inputs = {name: x.requires_grad_() for name, x in system((2,), 3, dtype).items()}
    outcomes = []
    for results in both(text, {"interpret": True}, inputs):
        torch.manual_seed(1)
        for _ in range(2):
            used = [y for y in results if y.requires_grad]
            loss = sum(((y * torch.randn(y.shape, dtype=y.dtype)).real ** 2).sum() for y in used)
            results = torch.autograd.grad(loss, [*inputs.values()], create_graph=True, materialize_grads=True)
            outcomes.append(results)
    torch.testing.assert_close(outcomes[:2], outcomes[2:])


@pytest.mark.parametrize(
    ("text", "message"), [("solve(a, b)", "matrix 17 of `solve` is singular"), ("cholesky(h)", "matrix 17 .* definite")]
)
def test_a_bad_matrix_is_named(text, message, backend):
    inputs = system((19,), 5, torch.float64)
    inputs["a"][17, 2], inputs["h"][17, 4, 4] = 0, -1
    with pytest.raises(tilec.KernelError, match=message):
        both(text, backend, inputs)


def test_a_singular_matrix_has_a_determinant():
    inputs = system((2,), 3, torch.float64)
    inputs["a"][1, :, 0] = 0
    for text in ("det(a)", "slogdet(a)"):
        torch.testing.assert_close(*both(text, {"interpret": True}, inputs))


def test_a_ragged_tile_of_a_batch(backend):
    source = """
    @jit
    def k(a):
        y = tensor(a.shape, a.dtype)
        for i in loop(0, a.shape[0], 8):
            y[i:] = inv(a[i : i + 8])
        return y
    """
    a = system((11,), 3, torch.float64)["a"]
    torch.testing.assert_close(kernel(source, backend)(a), a.inverse())


@pytest.mark.parametrize("n", [2, 40])
def test_a_subnormal_pivot(n, backend):
    a = torch.eye(n, dtype=torch.float64)
    a[0, 0] = 1e-310
    k = kernel("@jit\ndef k(a, b):\n    return det(a), solve(a, b)", backend)
    determinant, x = k(a, a.sum(1))
    assert determinant == 1e-310
    torch.testing.assert_close(x, torch.ones_like(x))
