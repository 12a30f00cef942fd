"""What `tilec.grad` takes and returns, its errors, and an author's own backward."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import tilec

PROGRAM = tilec.loads("""
@jit
def loss(x, w, gain: Scalar() = 2.0, power=2):
    return sum((x * w["scale"] + w["shift"]) ** power) * gain

@jit
def pair(x, ids):
    return x * x, argmax(x), x[ids]

@jit
def halved(x):
    return bitcast(bitcast(x, DT_INT64) - (1 << 52), DT_FP64)

@jit
def counted(x):
    return argmax(x)

def straight_through(x, grad_outputs):
    return grad_outputs

@jit(backward=straight_through)
def rounded(x):
    return round(x)

@jit
def twice_rounded(x):
    return rounded(x) * 2

@jit(backward=lambda x, y, grad_outputs: grad_outputs)
def too_few(x, y):
    return x + y
""")
X, IDS = np.array([1.0, 2.25, 3.0]), np.array([2, 2])
W = {"scale": np.ones(3), "shift": np.zeros(3)}


def grad(name, wrt=None):
    return tilec.grad(getattr(PROGRAM, name).options(interpret=True), wrt)


def test_gradients_come_in_the_order_of_wrt():
    np.testing.assert_array_equal(grad("loss")(X, W), [4 * X, 4 * X * X, 4 * X])
    np.testing.assert_array_equal(grad("loss", "x")(X, W, power=3), 6 * X * X)
    gain, scale = grad("loss", ("gain", "w['scale']"))(X, W, grad_outputs=0.5)
    assert gain == (X * X).sum() / 2
    np.testing.assert_array_equal(scale, 2 * X * X)


def test_each_float_result_has_a_seed_or_none():
    np.testing.assert_array_equal(grad("pair", "x")(X, IDS, (np.ones(3), np.ones(2))), 2 * X + [0, 0, 2])
    np.testing.assert_array_equal(grad("pair", "x")(X, IDS, (None, np.ones(2))), [0, 0, 2])


def test_a_gradient_has_a_gradient():
    second = tilec.grad(grad("loss", "x"), "x")
    np.testing.assert_array_equal(second(X, W, power=3, grad_outputs=np.ones(3)), 12 * X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad("halved")(X, X), tilec.CompileError, r":12:.*`bitcast` has no derivative"),
        (lambda: grad("counted")(X), tilec.CompileError, "neither returns nor writes a float"),
        (lambda: grad("pair", "ids")(X, IDS), tilec.CompileError, "`ids` has no gradient"),
        (lambda: grad("pair")(X, IDS, X), tilec.CompileError, "a gradient for each of the kernel's float results"),
        (lambda: grad("pair")(X, IDS, (X, X)), tilec.ArgumentError, "grad_outputs has"),
        (lambda: grad("pair", "y"), tilec.ArgumentError, "has no parameter `y`"),
        (lambda: grad("pair", ()), tilec.ArgumentError, "wrt must be"),
        (lambda: tilec.grad(np.sin), tilec.ArgumentError, "takes a kernel"),
        (lambda: grad("too_few")(X, X, X), tilec.CompileError, "a gradient for each of x, y, but returns 1"),
        (lambda: grad("twice_rounded")(X, X), tilec.CompileError, "backward"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def _wrong(x, grad_outputs):
    return grad_outputs * x


@tilec.jit(backward=_wrong)
def squared(x):
    return x * x


def test_an_authors_backward_replaces_the_derived_one():
    np.testing.assert_array_equal(grad("rounded", "x")(X, X), X)
    with pytest.raises(tilec.KernelError, match="finite differences"):
        tilec.check_grad(squared.options(interpret=True), X)


def test_gradients_can_be_pickled():
    for derived in (grad("rounded"), tilec.grad(squared.options(interpret=True))):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(derived))(X, X), derived(X, X))


def test_the_rounding_of_bf16_does_not_hide_a_wrong_gradient():
    source = "def b(x, grad_outputs):\n    return grad_outputs * x * {}\n@jit(backward=b)\ndef k(x):\n    return x * x"
    right, wrong = (tilec.loads(source.format(factor)).k.options(interpret=True) for factor in (2, 2.02))
    x = np.random.default_rng(0).standard_normal((64, 64)).astype(ml_dtypes.bfloat16)
    tilec.check_grad(right, x)
    with pytest.raises(tilec.KernelError, match="finite differences"):
        tilec.check_grad(wrong, x)
