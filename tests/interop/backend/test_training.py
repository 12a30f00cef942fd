"""Forward and backward graphs leave only random numbers to PyTorch, and give eager mode's gradients."""

import copy
import re

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from interop.backend.compiling import assert_close, compiled  # noqa: E402

LAYERS = {
    "convolutions": (2, lambda: nn.Sequential(nn.Conv2d(6, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8))),
    "dilated groups": (1, lambda: nn.Conv1d(6, 4, 3, 2, 3, 2, groups=2)),
    "transposed": (2, lambda: nn.ConvTranspose2d(6, 4, 3, 2, 1, 1)),
    "three axes": (3, lambda: nn.Sequential(nn.Conv3d(6, 3, 2), nn.MaxPool3d(2), nn.AvgPool3d(2, 1))),
    "max pool": (2, lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
    "max pool of one axis": (1, lambda: nn.MaxPool1d(2)),
    "dilated max pool": (2, lambda: nn.MaxPool2d(3, 1, 1, 2)),
    "average pool": (2, lambda: nn.AvgPool2d((3, 2), 2, 1, ceil_mode=True)),
    "average pool inside": (2, lambda: nn.AvgPool2d(3, (1, 4), 1, count_include_pad=False)),
    "adaptive pools": (2, lambda: nn.Sequential(nn.AdaptiveAvgPool2d((4, 13)), nn.AdaptiveMaxPool2d(3))),
    "saved in another layout": (
        2,
        lambda: nn.Sequential(nn.Conv2d(6, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()),
    ),
}


def gradients(run, model, x):
    (run(x := x.clone().requires_grad_()) ** 2).sum().backward()
    return [x.grad, *(weight.grad for weight in model.parameters())]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_layer_has_eagers_gradients(name, dynamic):
    (count, make), reports = LAYERS[name], []
    ours = copy.deepcopy(theirs := make())
    run = compiled(ours, reports, dynamic, strict=not dynamic)
    for sizes in [(9, 10, 7), (12, 7, 8)][: 1 + dynamic]:
        x = torch.randn(2, 6, *sizes[:count])
        assert_close(gradients(run, ours, x), gradients(theirs, theirs, x), 1e-3)


def test_a_seed_gives_eagers_dropout():
    theirs, x, reports = (
        nn.Sequential(nn.Linear(9, 33), nn.Dropout(0.3), nn.Tanh(), nn.Dropout()),
        torch.randn(5, 9),
        [],
    )
    ours, results = copy.deepcopy(theirs), []
    for run, model in ((compiled(ours, reports, strict=False), ours), (theirs, theirs)):
        torch.manual_seed(3)
        results.append([gradients(run, model, x) for _ in range(2)])
    assert_close(*results)
    assert set(re.findall(r"aten\.(\w+)", "".join(reports))) == {"bernoulli"}


def test_a_seed_gives_eagers_dropout_in_another_layout():
    x, results = torch.randn(6, 7).t().requires_grad_(), []
    for run in (compiled(nn.Dropout(), strict=False), nn.Dropout()):
        torch.manual_seed(3)
        results.append(run(x))
    assert_close(*results)


def test_saved_tensors_may_come_back_in_any_layout():
    theirs, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Sigmoid(), nn.Conv2d(4, 2, 3)), torch.randn(2, 3, 8, 9)
    run = compiled(ours := copy.deepcopy(theirs))
    assert_close(gradients(run, ours, x), gradients(theirs, theirs, x))
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda saved: saved):
        assert_close(gradients(run, ours, x), gradients(theirs, theirs, x))
