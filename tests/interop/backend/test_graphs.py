"""Functions and small models under `torch.compile` keep eager's meaning."""

import copy
import importlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilec

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

from interop.backend.compiling import assert_close, compiled, image_model  # noqa: E402


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out, self.norm = nn.Linear(24, 72), nn.Linear(24, 24), nn.LayerNorm(24)

    def forward(self, x, mask=None):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 12)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        return self.norm(x + functional.gelu(self.out(mixed)))


@torch.no_grad()
@pytest.mark.parametrize(("dtype", "share"), [(torch.float32, 1e-4), (torch.bfloat16, 6e-2)])
def test_attention_with_padding(dtype, share):
    model, x = Block().to(dtype), torch.randn(3, 13, 24).to(dtype)
    mask = (torch.arange(13) < torch.tensor([13, 5, 0])[:, None])[:, None, None]
    assert_close(compiled(model)(x, mask), model(x, mask), share)


@torch.no_grad()
@pytest.mark.parametrize("freeze", [False, True])
def test_an_image_model_gives_eagers_values_and_strides(freeze):
    model, x = image_model(), torch.randn(2, 3, 21, 17)
    assert_close(compiled(model, freeze=freeze)(x), model(x))


@torch.no_grad()
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_with_more_filters_than_windows(layout, tmp_path):
    model, x = nn.Conv2d(5, 50, (3, 2), 2, (1, 0)).to(memory_format=layout), torch.randn(2, 5, 4, 6)
    assert_close(compiled(model, folder=tmp_path)(x), model(x))
    assert "@ columns" in next(tmp_path.iterdir()).read_text()


@torch.no_grad()
@pytest.mark.parametrize("norm_first", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_pytorchs_fused_encoder_layer_is_taken_apart(norm_first):
    activation = "gelu" if norm_first else "relu"
    model = nn.TransformerEncoderLayer(24, 2, 40, 0, activation, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(3, 13, 24), torch.arange(13) >= torch.tensor([[13], [5], [0]])
    for masks in ((None, padding), (torch.ones(13, 13).triu(1).bool(), None)):
        torch.testing.assert_close(compiled(model)(x, *masks), model(x, *masks), equal_nan=True)


@torch.no_grad()
def test_a_product_of_weights_alone_is_folded():
    model, x, reports = nn.Linear(8, 16), torch.randn(2, 3, 16), []
    model.places = nn.Parameter(torch.randn(2, 3, 8))
    assert_close(compiled(lambda x: x + model(model.places), reports, freeze=True)(x), x + model(model.places))
    assert "matmul" not in reports[0]


def test_a_window_that_is_far_larger_than_the_image():
    def pools(x):
        return [pool(x, (1280, 6), (1280, 4), 1, ceil_mode=True) for pool in (functional.avg_pool2d, torch.max_pool2d)]

    x = torch.randn(1, 3, 7, 5)
    assert_close(compiled(pools)(x), pools(x))


@torch.no_grad()
def test_equal_layers_share_their_kernels():
    reports, x = [], torch.randn(3, 13, 24)
    for count in (2, 4):
        compiled(nn.Sequential(*(Block() for _ in range(count))), reports)(x)
    assert [report.split(",")[0] for report in reports] == [
        "tilec: 6 calls of 3 kernels",
        "tilec: 12 calls of 3 kernels",
    ]


@torch.no_grad()
def test_twenty_lengths_take_two_compiles():
    model, reports = Block(), []
    fast = compiled(model, reports)
    for length in range(13, 133, 6):
        x = torch.randn(3, length, 24)
        assert_close(fast(x), model(x))
    assert len(reports) == 2


@torch.no_grad()
def test_results_are_not_overwritten_by_later_calls_or_other_threads():
    model, inputs = Block(), torch.randn(16, 3, 13, 24)
    fast = compiled(model)
    fast(inputs[0].clone())
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(torch.no_grad()(lambda x: fast(x.clone())), inputs))
    assert_close(results, [model(x) for x in inputs])


def test_training_losses_follow_eager():
    model, x, labels = nn.Sequential(Block(), nn.Flatten(), nn.Linear(120, 7)), torch.randn(6, 5, 24), torch.arange(6)

    def losses(model, run):
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        for _ in range(20):
            optimizer.zero_grad()
            (loss := run(model, x)).backward()
            optimizer.step()
            yield loss.item()

    def loss(model, x):
        return functional.cross_entropy(model(x), labels)

    expected = list(losses(copy.deepcopy(model), loss))
    assert list(losses(model, compiled(loss))) == pytest.approx(expected, rel=2e-3)
    assert expected[-1] < expected[0] / 5


def test_mutation_and_aliasing_keep_their_meaning():
    def function(x, y):
        x[1:].mul_(2)
        y[:, 0] = x[:, 1]
        x[0] = torch.tensor([1.0, 2.0, 3.0])
        doubled = 2**y
        return x.T, doubled, doubled[0], y.clone()

    arguments = torch.randn(4, 3), torch.randn(4, 5)
    theirs = copy.deepcopy(arguments)
    results = compiled(function)(*arguments)
    assert_close((results, arguments), (function(*theirs), theirs))
    places = [x.data_ptr() for x in results]
    assert places[0] == arguments[0].data_ptr() and places[1] == places[2] and places[3] != arguments[1].data_ptr()


@torch.no_grad()
def test_a_cache_is_updated_in_place(tmp_path):
    def step(keys, values, other, x, place):
        keys.index_copy_(1, place, x.sin())
        values[:, 2:3] = x
        before = other.sum(1)
        other[:, place] = x
        return (keys * values * other).sum(1) + before

    ours = torch.randn(2, 9, 5), torch.randn(2, 9, 5), torch.randn(2, 9, 5)
    theirs, fast = copy.deepcopy(ours), compiled(step, folder=tmp_path)
    for place in torch.tensor([[0], [8], [3]]):
        x = torch.randn(2, 1, 5)
        assert_close((fast(*ours, x, place), ours), (step(*theirs, x, place), theirs))
    assert any("scatter_(x" in path.read_text() for path in tmp_path.iterdir())


def test_a_batch_norm_in_training_keeps_its_statistics():
    ours, x = nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6)), torch.randn(9, 5)
    theirs = copy.deepcopy(ours)
    for model in (compiled(ours), theirs):
        (model(x) ** 3).sum().backward()
    assert_close(*([model.state_dict(), model[0].weight.grad] for model in (ours, theirs)))


def test_what_we_lack_runs_in_pytorch_and_is_reported():
    def function(x):
        return torch.special.i0(functional.dropout(x * 2)).abs() + torch.rand(8)

    x, reports = torch.randn(8), []
    results = []
    for run in (compiled(function, reports, strict=False), function):
        torch.manual_seed(1)
        results.append(run(x))
    assert_close(*results)
    assert "aten.i0.default: it is not in the table" in reports[0]
    with pytest.raises(tilec.ArgumentError, match=r"(?s)strict=True.*aten.i0"):
        compiled(function)(x)


def test_the_ops_that_pytorchs_samples_do_not_reach():
    def function(x):
        aten = torch.ops.aten
        return aten.pow.Scalar(2, x), aten.copy(aten.empty_strided([3, 5], [1, 3]), x[0].to(torch.int32))

    x = torch.randn(3, 5) * 3
    assert_close(compiled(function)(x), function(x))


NEGATIVE_POSITIONS = {
    "embedding": lambda x, ids: functional.embedding(ids, x),
    "index_copy_": lambda x, ids: x.index_copy_(0, ids, x[:2] * 2),
    "index_add": lambda x, ids: x.index_add(1, ids.int(), x[:, :2]),
    "one_hot": lambda x, ids: functional.one_hot(ids, 4) * x[0],
}


@pytest.mark.parametrize("function", NEGATIVE_POSITIONS.values(), ids=NEGATIVE_POSITIONS)
def test_a_position_that_eager_refuses_raises(function):
    x, ids, fast = torch.randn(3, 4), torch.tensor([2, 0]), compiled(function)
    assert_close(fast(x.clone(), ids), function(x.clone(), ids))
    for position in (-1, 4):
        with pytest.raises(IndexError):
            fast(x, torch.tensor([0, position]))


def test_index_fill_counts_a_negative_position_from_the_end():
    x, ids, fast = torch.randn(3, 4), torch.tensor([-1, 0]), compiled(lambda x, ids: x.index_fill(1, ids, 2))
    assert_close(fast(x, ids), x.index_fill(1, ids, 2))
    with pytest.raises(IndexError):
        fast(x, ids - 4)


@pytest.mark.parametrize("grad", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_grouped_query_attention_with_dynamic_heads(grad):
    def attend(q, k):
        return functional.scaled_dot_product_attention(q, k, k, enable_gqa=True)

    fast = compiled(attend, dynamic=True)
    for heads, groups in ((4, 2), (9, 3)):
        q, k = torch.randn(6, heads, 5, 8, requires_grad=grad), torch.randn(6, groups, 7, 8, requires_grad=grad)
        assert_close(fast(q, k), attend(q, k))
        if grad:
            assert_close(*(torch.autograd.grad(f(q, k).square().sum(), (q, k)) for f in (fast, attend)))


def test_a_dumped_kernel_can_be_edited(tmp_path):
    x = torch.randn(5)
    assert_close(compiled(lambda x: x.sin() + 1, folder=tmp_path)(x), x.sin() + 1)
    (path,) = tmp_path.glob("*.tile")
    path.write_text(path.read_text().replace("sin(", "cos("))
    assert_close(compiled(lambda x: x.sin() + 1, folder=tmp_path)(x), x.cos() + 1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"stric": True}}, "no option 'stric'"),
        ({"options": {"freeze": "no"}}, "'freeze' is True or False"),
        ({"mode": "fastest"}, "no mode 'fastest'"),
    ],
)
def test_an_unknown_setting_is_named(keywords, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend="tilec", **keywords)(torch.ones(2))


def test_inductors_modes_are_taken():
    assert torch.compile(lambda x: x * 2, backend="tilec", mode="reduce-overhead")(torch.ones(1)) == 2


def test_aot_compile_is_refused_with_the_reason():
    with torch._dynamo.config.patch(enable_aot_compile=True):
        fast = torch.compile(lambda x: x * 2, backend="tilec", fullgraph=True)
        with pytest.raises(tilec.ArgumentError, match="cannot save a compiled graph"):
            fast.aot_compile(((torch.ones(2),), {}))


def test_an_old_pytorch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.8.0+cpu"))
    with pytest.raises(tilec.ArgumentError, match=r"2\.9 or later, not 2\.8\.0"):
        importlib.reload(importlib.import_module("tilec.interop.torch.backend"))


@pytest.mark.exhaustive
def test_it_needs_no_import_and_no_cxx_compiler():
    code = "import torch; print(torch.compile(lambda x: x * 2, backend='tilec')(torch.ones(1)).item())"
    code = f"import os; os.environ['CXX'] = 'missing'; {code}"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "2.0\n"


def test_complex128_between_kernels():
    def function(x):
        return torch.fft.hfft(x.T), torch.fft.fft(x)[:, 1:] * 2j, torch.linalg.inv(x[:, :3] + 1j)

    for x in (torch.randn(3, 6, dtype=torch.float64), torch.randn(3, 9, dtype=torch.float64)):
        assert_close(compiled(function, strict=False)(x), function(x))


def test_a_gradient_that_comes_lazily_conjugated():
    def function(x):
        return torch.fft.ifft(x, dim=0), torch.fft.fft(x * 2)

    run, x, g = compiled(function, strict=False), torch.randn(5, 6, requires_grad=True), torch.randn(5, 6) * (1 + 2j)
    for given in (g, g, g.conj(), g):
        assert_close(*(torch.autograd.grad(f(x), x, (given, given)) for f in (run, function)))
