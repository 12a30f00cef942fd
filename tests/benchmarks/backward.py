"""A forward and a backward pass through autograd. Our backward is derived from the kernel as it is written."""

from functools import partial

import torch
from harness import Race, Row, as_torch, compiled, normal
from torch.nn import functional

import tilec

AIM = 2.0
LOSSES = tilec.loads("""
@jit
def cross_entropy(logits, labels):
    shifted = logits - amax(logits, -1, keepdim=True)
    log_shares = shifted - log(sum(exp(shifted), -1, keepdim=True))
    return -mean(gather(log_shares, 1, labels[:, None]))
""")


def both_passes(kernel, formula, inputs, *others, tolerance=1e-4):
    leaves = [as_torch(array).requires_grad_() for array in inputs]
    shape = formula(*leaves, *others).shape
    seed = as_torch(normal(*shape, seed=9)) if shape else None

    @torch.enable_grad()
    def run(function):
        y = function(*leaves, *others)
        return y.detach(), *torch.autograd.grad(y, leaves, seed)

    peers = {"torch": partial(run, formula), "torch.compile": partial(run, compiled(formula))}
    return Race(partial(run, kernel), peers, tolerance=tolerance)


def layer_norm(rows=4096, width=1024):
    inputs = normal(rows, width), normal(width, seed=1), normal(width, seed=2)
    return both_passes(
        tilec.load("layer_norm").layer_norm, lambda x, *affine: functional.layer_norm(x, [width], *affine), inputs
    )


def swiglu(shape=(4096, 1024)):
    inputs = normal(*shape), normal(*shape, seed=1)
    return both_passes(tilec.load("swiglu").swiglu, lambda gate, up: functional.silu(gate) * up, inputs)


def cross_entropy(rows=512, classes=8192):
    labels = torch.randint(classes, (rows,), generator=torch.Generator().manual_seed(0))
    return both_passes(LOSSES.cross_entropy, functional.cross_entropy, [normal(rows, classes)], labels)


def softmax():
    return both_passes(tilec.load("softmax").softmax, lambda x: x.softmax(-1), [normal(4096, 1024)])


def attention():
    inputs = [normal(2, 8, 1024, 64, seed=seed) for seed in range(3)]
    return both_passes(tilec.load("attention").attention, functional.scaled_dot_product_attention, inputs)


def linear_gelu():
    inputs = normal(1024, 768), normal(768, 3072) / 28, normal(3072)
    return both_passes(
        tilec.load("linear_gelu").linear_gelu, lambda x, w, b: functional.gelu(torch.addmm(b, x, w)), inputs
    )


def convolution():
    inputs = normal(8, 64, 56, 56), normal(64, 64, 3, 3) / 24
    kernel = tilec.loads("@jit\ndef convolve(x, w):\n    return conv2d(x, w, padding=1)").convolve
    return both_passes(kernel, partial(functional.conv2d, padding=1), inputs, tolerance=1e-3)


MUSTS = {
    layer_norm: 1.2,
    swiglu: 1.2,
    cross_entropy: 1.2,
    attention: 1.0,
    softmax: 1.0,
    linear_gelu: 1.05,
    convolution: 1.3,
}
ROWS = [Row(f"{build.__name__} + backward", build, must, AIM, ("backward",)) for build, must in MUSTS.items()]
