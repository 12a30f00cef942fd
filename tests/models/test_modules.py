"""Models that are compiled from PyTorch agree with their modules."""

import io

import pytest

import tilec

torch = pytest.importorskip("torch")
nn, functional, Dim = torch.nn, torch.nn.functional, torch.export.Dim
interpreted = pytest.mark.usefixtures("_interpreted")


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def _interpreted(monkeypatch):
    monkeypatch.setenv("TILEC_INTERPRET", "1")


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers).eval()

    def forward(self, x):
        return self.function(x, *self.layers)


def assert_close(result, expected):
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)


def test_an_image_model_is_a_snapshot_and_takes_any_size():
    layers = nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    module = nn.Sequential(*layers, nn.Linear(16, 5)).eval()
    model = tilec.compile(module, (torch.randn(1, 3, 9, 9),), dynamic_shapes=({0: Dim("batch"), 2: "h", 3: "w"},))
    assert str(model.inputs[0]) == "input: fp32[batch, 3, h, w]"
    images = [torch.randn(shape) for shape in ((1, 3, 9, 9), (4, 3, 20, 7), (1, 3, 2, 1))]
    expected = list(map(module, images))
    tilec.check(model, images[1])
    for parameter in module.parameters():
        parameter.zero_()
    assert_close(list(map(model, images)), expected)
    with pytest.raises(tilec.KernelError, match="mismatch with the source module"):
        tilec.check(model, images[1])


SEQUENCES = {
    "encoder": lambda: Function(lambda x, layer: layer(x), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)),
    "lstm": lambda: Function(lambda x, layer: layer(x)[0], nn.LSTM(8, 8, batch_first=True, bidirectional=True)),
    "floats of sizes": lambda: Function(lambda x: x * x.shape[1] ** -0.5 + x.shape[0] / 2),
    "views": lambda: Function(lambda x: (x.mT, x[:, -1], x.unfold(2, 3, 2), x[..., :2].diagonal(0, 0, 2))),
    "resampling": lambda: Function(lambda x: functional.interpolate(x.mT, scale_factor=2, mode="linear")),
}


@interpreted
@pytest.mark.parametrize("name", SEQUENCES)
def test_dynamic_axes_stay_dynamic_and_may_be_one(name):
    module = SEQUENCES[name]()
    model = tilec.compile(module, (torch.randn(3, 5, 8),), dynamic_shapes={"x": {0: "batch", 1: "length"}})
    for x in (torch.randn(4, 7, 8), torch.randn(1, 1, 8), torch.randn(2, 1, 8)):
        assert_close(model(x), module(x))


@interpreted
@pytest.mark.parametrize("way", ["module", "program", "file"])
@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x: x + 1 if x.shape[0] % 2 == 0 else x, 8, 7),
        (lambda x: x + 1 if x.shape[0] < 10 else x, 9, 10),
        (lambda x: x.squeeze(), 2, 1),
    ],
)
def test_a_size_that_the_trace_does_not_hold_for_is_refused(function, good, bad, way, tmp_path):
    arguments = Function(function), (torch.randn(4, 3),)
    shapes = {"dynamic_shapes": ({0: Dim.DYNAMIC},)}
    if way == "file":
        torch.export.save(torch.export.export(*arguments, **shapes), tmp_path / "m.pt2")
        model = tilec.compile(tmp_path / "m.pt2")
    else:
        model = (
            tilec.compile(*arguments, **shapes)
            if way == "module"
            else tilec.compile(torch.export.export(*arguments, **shapes))
        )
    assert_close(model(x := torch.randn(good, 3)), function(x))
    with pytest.raises(tilec.ArgumentError, match=f"cannot run when x_0 is {bad}"):
        model(torch.randn(bad, 3))


@interpreted
def test_a_branch_for_a_size_of_one_is_not_passed_over():
    model = tilec.compile(Function(lambda x: x * 2 if x.shape[0] == 1 else x), torch.randn(4), dynamic_shapes=[["n"]])
    with pytest.raises(tilec.ArgumentError, match="does other things than its trace"):
        model(torch.randn(1))


@interpreted
def test_arguments_by_name_with_constants_and_derived_sizes():
    class Module(nn.Module):
        def forward(self, x, y, flips=False, unused=None):
            return {"sum": (x.flip(0) if flips else x) + y[::2], "none": None, "count": x.shape[0]}

    n, same = Dim("n"), torch.randn(6)
    examples, shapes = {"y": same, "x": same[:3], "flips": True}, {"x": {0: n}, "y": {0: 2 * n}}
    model, x, y = tilec.compile(Module(), examples, dynamic_shapes=shapes), torch.randn(5), torch.randn(10)
    assert_close(model(x=x, y=y), (x.flip(0) + y[::2], torch.tensor(5)))
    with pytest.raises(tilec.ArgumentError, match=r"`y` must have the shape \[2\*n\]"):
        model(x=x, y=y[1:])


def test_all_the_ops_that_are_lacking_are_listed_before_any_build(monkeypatch):
    monkeypatch.setattr(tilec.Kernel, "lower", None)
    module = Function(lambda x, dropout: dropout(x.erfinv()).digamma(), nn.Dropout()).train()
    with pytest.raises(tilec.ArgumentError, match=r"(?s)erfinv.*call eval\(\).*in layers.0.*digamma"):
        tilec.compile(module, (torch.randn(3),))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((nn.BatchNorm1d(3), (torch.zeros(2, 3),)), r"changes running_mean.*call eval\(\)"),
        ((nn.ReLU(),), "needs example_inputs"),
        ((nn.Linear(3, 3), (torch.zeros(4),)), "torch.export cannot trace Linear"),
        ((io.BytesIO(),), "not a value of type BytesIO"),
    ],
)
def test_what_is_no_model_is_refused(arguments, message):
    with pytest.raises(tilec.ArgumentError, match=message):
        tilec.compile(*arguments)


def test_the_backend_rounds_as_a_model_does():
    module, x = nn.Linear(128, 64).eval(), torch.randn(5, 128)
    result = torch.compile(module, backend="tilec", options={"bits": 8})(x)
    assert torch.equal(result, tilec.compile(module, (x,), bits=8)(x))
    assert 1e-4 < (result - module(x)).abs().max() < 0.05


@interpreted
@pytest.mark.parametrize(
    ("function", "example", "bad"),
    [
        (lambda x: x * 2 if x.numel() > 10 else x * 3, torch.randn(12, 16), (1, 6)),
        (lambda x: x * 3 if x.shape[0] == 1 and x.shape[1] == 1 else x * 2, torch.randn(3, 5), (1, 1)),
        (lambda x: x * 3 if x.shape[0] == 1 and x.shape[1] < 5 else x * 2, torch.randn(3, 11), (1, 4)),
        (lambda x: x - x.mean(0) if x.shape[0] > 1 else x, torch.zeros(3, 5), (1, 5)),
    ],
)
def test_sizes_of_one_do_not_slip_past_the_tests_of_a_module(function, example, bad):
    model = tilec.compile(Function(function), example, dynamic_shapes=[["rows", "columns"]])
    assert_close(model(x := torch.randn(2, 7)), function(x))
    with pytest.raises(tilec.ArgumentError, match="cannot run when"):
        model(torch.randn(bad))


@interpreted
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.nn.functional.max_pool1d(x, 2),
        lambda x: torch.nn.functional.interpolate(x, scale_factor=0.5),
        lambda x: (x * 99).int() >> 2,
    ],
)
def test_the_length_stays_dynamic(function):
    model = tilec.compile(Function(function), torch.randn(2, 3, 12), dynamic_shapes=[{2: "length"}])
    assert_close(model(x := torch.randn(2, 3, 7)), function(x))


@interpreted
def test_bytes_are_resampled_exactly_or_not_at_all():
    x = torch.randint(256, (1, 3, 9, 11), dtype=torch.uint8)
    nearest, bilinear = (nn.Upsample((14, 7), mode=mode) for mode in ("nearest", "bilinear"))
    assert torch.equal(tilec.compile(nearest, x)(x), nearest(x))
    with pytest.raises(tilec.ArgumentError, match="lacks it with integers"):
        tilec.compile(bilinear, x)
    for module in (nearest, bilinear):
        assert torch.equal(torch.compile(module, backend="tilec")(x), module(x))
