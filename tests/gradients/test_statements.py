"""Gradients through memory and control flow, against finite differences."""

import numpy as np
import pytest

import tilec
from snippets import BF16, kernel
from tilec.gradients import tapes

BODIES = {
    "ragged tiles": """
        out = tensor(x.shape, x.dtype)
        for r in loop(0, x.shape[0], 4):
            for c in loop(0, x.shape[1], 8):
                t = fillpad(view(x, [4, 8], [r, c]), value=sum(y) / 50)
                assemble(t * amax(t, -1, keepdim=True), [r, c], out)
        return out""",
    "overlapping writes": """
        out = zeros(x.shape, x.dtype)
        for r in loop(x.shape[0] - 1):
            out[r : r + 2] = sin(x[r : r + 2]) * y[r]
        return out""",
    "a recurrence": """
        h, out = zeros([x.shape[1]], x.dtype), tensor(x.shape, x.dtype)
        for t in loop(x.shape[0]):
            h = tanh(h * y[t] + x[t])
            out[t] = h
        return out, sum(h * h)""",
    "gates from one product": """
        h, w = x[:, :3] * 1, y[:3, :9]
        for t in loop(3):
            keep, new, gate = chunk(x[:, t : t + 9] + h @ w, 3, -1)
            h = sigmoid(keep) * h + sigmoid(gate) * tanh(new)
        return h""",
    "products of ragged tiles, with jumps": """
        h = zeros([x.shape[0], 1], x.dtype)
        for j in loop(0, y.shape[0], 4):
            if y[j, 0] > 9:
                continue
            scores = matmul(x + h, view(y, [4, y.shape[1]], [j, 0]), b_trans=True)
            h = tanh(h + mean(sin(scores), -1, keepdim=True))
            if amax(h) > 2:
                break
        return h""",
    "a stencil in place": """
        u = zeros(x.shape, x.dtype)
        u[:] = x
        for t in loop(3):
            u[1:] = sin(u[:-1]) * y[1:] + u[1:]
        return u""",
    "branches and jumps": """
        total = cast(1, x.dtype)
        for r in loop(x.shape[0]):
            if x[r, 0] > 0.5:
                continue
            total = total * cos(x[r, 1]) + (y[r, 0] if y[r, 0] > 0 else total)
            if r > 6:
                break
        return total""",
    "until it converges": """
        root = abs(x) + 1
        while amax(abs(root * root - (y * y + 1))) > 1e-3:
            root = (root + (y * y + 1) / root) / 2
        return root""",
    "scatters": """
        out, places = zeros([3, x.shape[1]], x.dtype), arange(x.shape[0]) % 3
        index_add_(out, 0, places, x * y)
        scatter_(out, 1, cast(abs(x[:3, :4]) * 0, DT_INT64), y[:3, :4])
        scatter_add_(out, 1, arange(2)[None] // 2, x[:1, :2] ** 2)
        return out * out""",
    "a written parameter": """
        y[:] = y * exp(x)
        return sum(y, 0)""",
    "top k and lgamma": "return topk(x * y, 3)[0] * lgamma(abs(x[:, :3]) + 0.5), fma(x, y, x)",
}


def with_body(body, backend):
    return kernel("@jit\ndef k(x, y):\n        " + body.strip(), backend)


def inputs(dtype=np.float64, shape=(9, 11)):
    return list(np.random.default_rng(1).standard_normal((2, *shape)).astype(dtype))


@pytest.mark.one_target
@pytest.mark.parametrize("name", BODIES)
def test_the_gradient_agrees_with_differences(name, backend):
    tilec.check_grad(with_body(BODIES[name], backend), *inputs())


@pytest.mark.parametrize("name", BODIES)
def test_the_gradients_source_means_the_same(name):
    forward, arguments = with_body(BODIES[name], {"interpret": True}), inputs()
    results = forward(*inputs())
    seeds = results if isinstance(results, tuple) else (results,)
    derived = tilec.grad(forward)
    again = tilec.loads(derived.emit(*arguments, seeds, stage="source")).k_grad.options(interpret=True)
    np.testing.assert_allclose(again(*arguments, seeds), derived(*arguments, seeds), rtol=1e-12)
    np.testing.assert_array_equal(arguments, inputs())


def test_a_value_that_only_an_untaken_branch_uses_gives_no_nan(backend):
    body = """
        total = sum(y)
        for i in loop(x.shape[0]):
            inverse = 1 / x[i]
            if x[i] > 0:
                total = total + inverse
        return total"""
    gradient = tilec.grad(with_body(body, backend), "x")(np.array([2.0, 0.0, 4.0]), np.ones(3))
    np.testing.assert_array_equal(gradient, [-0.25, 0, -0.0625])


def test_a_loop_carries_a_convolution_that_keeps_the_size():
    source = """
@jit
def k(h, w):
    for t in loop(3):
        h = tanh(conv2d(h, w, padding=1))
    return h"""
    smoothed, random = kernel(source, {}), np.random.default_rng(0)
    h = random.standard_normal((1, 2, 7, 8))
    tilec.check_grad(smoothed, h, random.standard_normal((2, 2, 3, 3)) / 3)
    with pytest.raises(tilec.ArgumentError, match="`h` changes from"):
        smoothed(h, np.ones((2, 2, 5, 5)))


def test_a_recurrence_keeps_its_products():
    source = """
@jit
def k(h, w):
    for t in loop(5):
        h = tanh(h @ w)
    return h"""
    h, w = np.random.default_rng(0).standard_normal((2, 4, 4))
    tilec.check_grad(kernel(source, {}), h, w)
    derived = tilec.grad(kernel(source, {}), "h").emit(h, w, h, stage="source")
    assert derived.count(" @ ") + derived.count("matmul(") == 2  # one forward, and one back


def test_a_loop_that_outruns_its_tape_runs_again(monkeypatch):
    source = "@jit\ndef k(x):\n    while x[0] < 1000:\n        x = x * 1.5\n    return sum(x)"
    monkeypatch.setattr(tapes, "_RING_ITERATIONS", 4)
    gradient = tilec.grad(tilec.loads(source).k, "x")(np.ones(3))
    np.testing.assert_allclose(gradient, 1.5**18)


def test_a_16_bit_gradient_is_summed_in_fp32_and_alike_on_any_threads():
    lookup = tilec.grad(kernel("@jit\ndef k(table, ids):\n    return table[ids]", {}), "table")
    table, ids = np.ones((2, 64), BF16), np.arange(4096) % 2
    for threads in (1, 2, 5):
        assert (lookup.options(threads=threads)(table, ids, np.ones((4096, 64), BF16)) == 2048).all()


def test_a_tiled_kernel_keeps_its_threads_and_small_scratch(capsys):
    x = np.zeros((4096, 1024), np.float32)
    tilec.explain(tilec.grad(tilec.load("softmax").softmax), x, grad_outputs=x)
    explained = capsys.readouterr().out
    assert "threaded" in explained
    assert "MiB" not in explained
