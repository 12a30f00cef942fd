"""The gradients of convolutions, which the standard library writes itself, against PyTorch's."""

import random

import pytest

import tilec

torch = pytest.importorskip("torch")


def agrees(name, x_shape, w_shape, backend, dtype=torch.float64, **settings):
    listed = ", ".join(f"{key}={value!r}" for key, value in settings.items())
    kernel = tilec.loads(f"@jit\ndef layer(x, w):\n    return {name}(x * 2, w, {listed})").layer.options(**backend)
    x, w = (torch.randn(shape, dtype=dtype, requires_grad=True) for shape in (x_shape, w_shape))
    y = getattr(torch.nn.functional, name)(x * 2, w, **settings)
    expected = torch.autograd.grad(y, (x, w), g := torch.randn_like(y))
    for ours, theirs in zip(tilec.grad(kernel)(x.detach(), w.detach(), grad_outputs=g), expected, strict=True):
        assert (ours - theirs).abs().max() <= 2000 * torch.finfo(dtype).eps * theirs.abs().max(), settings


@pytest.mark.parametrize("seed", range(60))
def test_any_geometry(seed):
    draw = random.Random(seed)
    count, groups, transposed = draw.choice([1, 2, 2, 3]), draw.choice([1, 1, 2, 3]), seed % 3 == 0
    inputs, outputs = draw.choice([1, 2, 17]), draw.choice([1, 3])
    kernel, stride, dilation = ([draw.randint(1, most) for _ in range(count)] for most in (4, 3, 2))
    settings = {"stride": stride, "padding": [draw.randint(0, 3) for _ in kernel], "dilation": dilation}
    if transposed:
        settings["output_padding"] = [draw.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]
    shape = [2, groups * inputs, *(draw.randint(7, 9) for _ in kernel)]
    filters = [groups * inputs, outputs, *kernel] if transposed else [groups * outputs, inputs, *kernel]
    agrees(f"conv{'_transpose' * transposed}{count}d", shape, filters, {"interpret": True}, groups=groups, **settings)


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("interpret", [True, False])
@pytest.mark.parametrize(
    ("name", "x", "w", "settings"),
    [
        ("conv2d", (2, 5, 53, 41), (7, 5, 3, 2), {"padding": "same"}),
        ("conv2d", (3, 37, 9, 8), (40, 37, 3, 3), {"stride": 2, "padding": 1}),
        ("conv1d", (2, 6, 4999), (4, 3, 5), {"stride": 3, "dilation": 2, "groups": 2}),
    ],
)
def test_ragged_bands_and_blocks(name, x, w, settings, interpret):
    agrees(name, x, w, {"interpret": interpret}, torch.float32, **settings)


def test_the_second_order():
    kernel = tilec.loads("@jit\ndef layer(x, w):\n    return tanh(conv2d(x, w, stride=2, padding=1))").layer
    x, w = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((1, 2, 4, 5), (2, 2, 3, 3)))
    assert torch.autograd.gradgradcheck(kernel.options(interpret=True), (x, w), fast_mode=True)


def test_the_gradient_for_a_weight_by_its_name():
    kernel = tilec.loads(
        "@jit\ndef of_weight(x, g):\n    return conv2d_weight(x, [6, 2, 3, 3], g, 2, 1, groups=2)"
    ).of_weight
    x, g = torch.randn(2, 4, 9, 8), torch.randn(2, 6, 5, 4)
    expected = torch.nn.grad.conv2d_weight(x, [6, 2, 3, 3], g, 2, 1, groups=2)
    torch.testing.assert_close(kernel.options(interpret=True)(x, g), expected, rtol=1e-4, atol=1e-4)
    with pytest.raises(tilec.Error, match="does not make"):
        kernel.options(interpret=True)(x, g[:, :5])
