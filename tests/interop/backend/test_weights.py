"""By default weights are read in each call. Frozen ones are packed once for all graphs. Neither are ever altered."""

import copy
import gc
import weakref

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

from interop.backend.compiling import assert_close, compiled, image_model  # noqa: E402
from tilec.graph import folding  # noqa: E402

frozen_or_not = pytest.mark.parametrize("freeze", [False, True], ids=["default", "frozen"])


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def packed(monkeypatch):
    """A weak reference to the memory of each matrix that gets packed."""
    made = []

    def pack(encoding, matrix, pack=folding.pack_as):
        made.append(weakref.ref((result := pack(encoding, matrix))._data))
        return result

    monkeypatch.setattr(folding, "pack_as", pack)
    return made


def alive(references):
    gc.collect()
    return sum(reference() is not None for reference in references)


CHANGES = [
    lambda model: model[0].weight.mul_(2),
    lambda model: model[1].running_mean.fill_(0.5),
    lambda model: setattr(model[5].weight, "data", torch.randn(9, 10, 1, 1)),
    lambda model: setattr(model[5], "weight", nn.Parameter(torch.randn(9, 10, 1, 1))),
    lambda model: setattr(model[5], "weight", nn.Parameter(model[5].weight.data.neg_())),
    lambda model: model.load_state_dict(image_model().state_dict()),
]
CHANGES_OF_NO_VERSION = [
    lambda model: model[0].weight.data[1].zero_(),
    lambda model: model[1].running_mean.numpy().fill(-3),
]


@frozen_or_not
def test_a_changed_weight_is_noticed(freeze):
    model, x = image_model(), torch.randn(2, 3, 21, 17)
    fast = compiled(model, freeze=freeze)
    for change in CHANGES + CHANGES_OF_NO_VERSION * (not freeze):
        before = fast(x)
        change(model)
        assert_close(fast(x), copy.deepcopy(model)(x))
        assert not torch.equal(before, fast(x))


def test_by_default_nothing_is_packed_and_a_write_through_any_alias_shows(packed):
    model, x = nn.Linear(8, 16), torch.randn(3, 8)
    array, fast = np.from_dlpack(model.weight.detach()), compiled(model)
    fast(x)
    array += 1
    assert_close(fast(x), model(x))
    assert not packed


@frozen_or_not
def test_a_weight_stays_in_its_mapped_file(freeze, tmp_path):
    np.save(tmp_path / "weight.npy", np.ones((16, 8), np.float32))
    array, model = np.load(tmp_path / "weight.npy", mmap_mode="c"), nn.Linear(8, 16)
    model.weight = nn.Parameter(torch.from_numpy(array))
    compiled(model, freeze=freeze)(torch.randn(3, 8))
    array[:] = 0
    assert not model.weight.any()


@frozen_or_not
def test_a_weight_can_still_grow(freeze):
    model, x = nn.Linear(8, 16, bias=False).requires_grad_(False), torch.randn(3, 8)
    fast = compiled(model, freeze=freeze)
    fast(x)
    model.weight.resize_(24, 8)[16:] = 2
    torch._dynamo.reset()  # That of PyTorch 2.9 misses the new shape.
    assert_close(fast(x), model(x))


@frozen_or_not
@pytest.mark.skipif(torch.__version__ < (2, 13), reason="an older Dynamo itself keeps weak references to weights")
def test_a_weight_can_be_swapped(freeze):
    model, x = nn.Linear(8, 16), torch.randn(3, 8)
    fast = compiled(model, freeze=freeze)
    fast(x)
    torch.utils.swap_tensors(model.weight, nn.Parameter(torch.randn(16, 8)))
    assert_close(fast(x), model(x))


def test_graphs_share_one_packed_copy_that_goes_with_the_model(packed):
    model, reports = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 8)), []
    fast = compiled(model, reports, freeze=True)
    for rows in (2, 3, 1, 3, 1):
        x = torch.randn(rows, 8)
        assert_close(fast(x), model(x))
    assert (len(reports), len(packed), alive(packed)) == (3, 2, 2)
    model[1].weight.add_(1)
    fast(x), fast(torch.randn(3, 8))
    assert (len(packed), alive(packed)) == (3, 2)
    del model, fast
    assert alive(packed) == 0


def test_layers_that_share_a_graph_have_their_own_copies(packed):
    layers, x = [nn.Linear(8, 16) for _ in range(3)], torch.randn(3, 8)
    layers[2].weight.data = layers[1].weight.data
    fast = compiled(lambda layer, x: layer(x), freeze=True)
    for layer in layers[:2] * 3:
        assert_close(fast(layer, x), layer(x))
    assert len(packed) == 2


def test_state_leaves_the_other_weights_packed(packed):
    class Cell(nn.Module):
        def __init__(self):
            super().__init__()
            self.state, self.bank, self.linear = torch.zeros(3, 8), nn.Buffer(torch.eye(8)), nn.Linear(8, 8)

        def forward(self, x):
            self.state = self.linear(x + self.state.tanh()) @ self.bank
            return self.state

    ours, x = Cell(), torch.randn(3, 8)
    theirs, fast = copy.deepcopy(ours), compiled(ours, freeze=True)
    for _ in range(4):
        assert_close(fast(x), theirs(x))
        ours.bank.mul_(0.5), theirs.bank.mul_(0.5)
    assert len(packed) == 1


def test_a_weight_with_no_version_is_not_frozen():
    with torch.inference_mode():
        model, x = nn.Linear(8, 16), torch.randn(3, 8)
        fast = compiled(model, freeze=True)
        fast(x)
        model.weight.add_(1)
        assert_close(fast(x), model(x))
