"""Each kind of layer is compiled whole, frozen or not, and for sizes that change."""

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

from interop.backend.compiling import assert_close, compiled  # noqa: E402


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = nn.Linear(24, 32), nn.Linear(24, 16), nn.Linear(24, 16)

    def forward(self, x):
        q, k, v = (layer(x).unflatten(-1, (-1, 8)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        return nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)


# With the number of axes after the channels.
LAYERS = {
    "conv3d": (3, lambda: nn.Conv3d(6, 10, (1, 3, 2), (1, 2, 1), 1, groups=2)),
    "transposed 1-D": (1, lambda: nn.ConvTranspose1d(6, 9, 4, 3, 1, 2, groups=3, dilation=2)),
    "transposed 2-D": (2, lambda: nn.Sequential(nn.ConvTranspose2d(6, 10, 3, 2, 1, 1), nn.BatchNorm2d(10))),
    "transposed 3-D": (3, lambda: nn.ConvTranspose3d(6, 4, 2, 2, bias=False)),
    "max pool 1-D": (1, lambda: nn.MaxPool1d(3, 2, 1, ceil_mode=True, return_indices=True)),
    "max pool 3-D": (3, lambda: nn.MaxPool3d(2, 1, dilation=2, return_indices=True)),
    "average pools": (3, lambda: nn.Sequential(nn.AvgPool3d(3, 2, 1), nn.Flatten(2), nn.AvgPool1d(2))),
    "adaptive average": (2, lambda: nn.AdaptiveAvgPool2d((3, None))),
    "adaptive max": (3, lambda: nn.AdaptiveMaxPool3d((2, 3, 4), return_indices=True)),
    "group norm": (2, lambda: nn.Sequential(nn.GroupNorm(3, 6), nn.SiLU())),
    "nearest": (2, lambda: nn.Upsample(scale_factor=1.7)),
    "linear": (1, lambda: nn.Upsample(11, mode="linear", align_corners=True)),
    "bicubic": (2, lambda: nn.Upsample(scale_factor=(2, 0.6), mode="bicubic")),
    "trilinear": (3, lambda: nn.Upsample(scale_factor=2, mode="trilinear")),
}


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.usefixtures("_interpreted")
@pytest.mark.parametrize("freeze", [True, pytest.param(False, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_leaves_nothing_to_pytorch(name, freeze):
    axes, make = LAYERS[name]
    fast = compiled(layer := make().eval(), reports := [], freeze=freeze)
    for batch, side in (2, 5), (3, 7):
        x = torch.randn(batch, 6, *range(side, side + axes))
        assert_close(fast(x), layer(x))
    assert not any("take" in report for report in reports)


@pytest.mark.parametrize(
    ("make", "freeze"),
    [
        (lambda: nn.LSTM(6, 20, 2, batch_first=True, bidirectional=True), True),
        (lambda: nn.GRU(6, 20, bias=False), False),
    ],
    ids=["lstm", "gru"],
)
@torch._dynamo.config.patch(allow_rnn=True)
def test_a_recurrent_layer_is_a_loop_whatever_its_length(make, freeze):
    reports, layer = [], make().eval()
    fast = compiled(layer, reports, dynamic=True, freeze=freeze)
    for length in 9, 30:
        x = torch.randn(length, length - 5, 6)
        torch.testing.assert_close(fast(x), layer(x))
    assert type(layer).__name__.lower() in reports[0] and len({report.split()[1] for report in reports}) == 1


@pytest.mark.usefixtures("_interpreted")
def test_frozen_projections_of_one_input_are_one_product():
    reports, model, x = [], Projections().eval(), torch.randn(2, 5, 24)
    fast = compiled(model, reports, freeze=True)
    assert_close(fast(x), model(x))
    assert reports[0].startswith("tilec: 2 calls")
    model.k.weight.mul_(2)
    assert_close(fast(x), model(x))


def test_frozen_filters_are_transformed_once_and_stay_safe(tmp_path):
    layer, x = nn.Conv2d(48, 64, 3, padding=1).eval(), torch.randn(2, 48, 23, 22)
    x[0, 3, 7, 7], x[1, 0, 9, 2] = 1e12, torch.nan
    result = compiled(layer, freeze=True, folder=tmp_path)(x).double()
    expected = layer.double()(x.double())
    magnitudes = nn.functional.conv2d(x.double().abs(), layer.weight.abs(), layer.bias.abs(), padding=1)
    assert torch.equal(result.isnan(), expected.isnan())
    assert ((result - expected).abs() / magnitudes).nan_to_num().max() < 1e-4
