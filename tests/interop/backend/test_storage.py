"""Dynamo does not compile again for inputs that lie elsewhere in memory, so a graph must serve those too."""

import pytest

import tilec

torch = pytest.importorskip("torch")

from interop.backend.compiling import assert_close, compiled  # noqa: E402

pytestmark = pytest.mark.usefixtures("_interpreted")


def agree(function, *choosers, **options):
    """Each chooser takes a call's arguments out of a buffer, which must also end up as in eager."""
    fast = compiled(function, **options)
    for choose in choosers:
        ours, theirs = torch.arange(64.0), torch.arange(64.0)
        torch.testing.assert_close((fast(*choose(ours)), ours), (function(*choose(theirs)), theirs))


def rows_from(start):
    return lambda buffer: [buffer[start : start + 12].view(4, 3)]


@pytest.mark.parametrize("dynamic", [False, True])
def test_parts_of_a_view_are_read_and_written_where_it_lies_now(dynamic):
    def function(x):
        x.split([1, 2], 1)[1].mul_(2)
        return x.chunk(2)[1] + 0, x.unsafe_split(2)[0] * x.tensor_split(2)[1], x.split(3)[1]

    agree(function, *map(rows_from, (5, 0, 30)), dynamic=dynamic)


def test_a_view_of_a_written_input_is_returned_where_it_lies():
    agree(lambda x: x.neg_()[1:].T, *map(rows_from, (5, 9)), dynamic=True)


def test_so_is_one_that_needs_a_gradient():
    x = (torch.arange(9.0, requires_grad=True) * 1)[3:]
    assert compiled(lambda x: x.neg_()[2:], dynamic=True, strict=False)(x).tolist() == [-5, -6, -7, -8]


def test_a_dynamic_slice_of_a_transposed_input():
    agree(lambda x: x.T[1:] * 2, rows_from(0), dynamic=True)


def test_each_step_trains_on_its_own_batch():
    def loss(weight, batch):
        features, targets = batch.split([3, 1], 1)
        return (features @ weight - targets).square().sum()

    weight, fast = torch.randn(3, 1, requires_grad=True), compiled(loss)
    for batch in torch.randn(3, 5, 4):
        assert_close(*(torch.autograd.grad(f(weight, batch), weight) for f in (fast, loss)))


SCATTERS = {
    "slice": lambda x: x.slice_scatter(x[:2] * -1, 0, 0, 2),
    "select": lambda x: x.select_scatter(x[0] * -1, 0, -1),
    "twice": lambda x: x.select_scatter(x[0] * -1, 0, 1).slice_scatter(x[:1] * 0, 0, 0, 1),
}


@pytest.mark.parametrize("scatter", SCATTERS.values(), ids=SCATTERS)
def test_a_scatter_keeps_its_operands_storage(scatter):
    agree(lambda x: scatter(x[1:]).as_strided((9,), (1,), 2) * 1, *map(rows_from, (0, 7)), strict=False)
    assert compiled(lambda x: scatter(x[1:]), strict=False)(torch.ones(4, 3)).storage_offset() == 3


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_scatter_of_a_part_that_does_not_fit_raises(dynamic):
    with pytest.raises(RuntimeError):
        compiled(lambda x, y: x.slice_scatter(y, 0, 2, 9), dynamic=dynamic, strict=False)(torch.ones(5), torch.ones(4))


def test_as_strided_sees_the_storage_of_an_input_that_is_written():
    agree(lambda x: x.neg_().as_strided((8,), (2,), 3) * 1, *map(rows_from, (4, 9)), strict=False)


def test_the_gradient_of_as_strided_follows_the_offset():
    def function(x):
        return x.as_strided((2,), (1,), 4) * 2

    leaf, fast = torch.ones(9, requires_grad=True), compiled(function, strict=False)
    for start in (1, 3):
        assert_close(*(torch.autograd.grad(f(leaf[start : start + 5]).sum(), leaf) for f in (fast, function)))


def test_a_write_to_windows_leaves_what_lies_between_them():
    def function(x):
        y = x + 1
        y.unfold(1, 2, 2).neg_()
        return y

    agree(function, rows_from(0), strict=False)


def doubled_and_added(x, y):
    return x.mul_(2) + y


def apart(buffer):
    return buffer[:8], buffer[8:16]


def overlapping(shift):
    return lambda buffer: (buffer[:8], buffer[shift : shift + 8])


@pytest.mark.parametrize("choosers", [(apart, overlapping(3), apart), (overlapping(3), overlapping(5), apart)])
def test_a_write_shows_in_an_input_that_overlaps(choosers):
    reports = []
    agree(doubled_and_added, *choosers, strict=False, reports=reports)
    assert sum("a whole graph is left to PyTorch" in report for report in reports) == 1


def test_inputs_that_are_interleaved_do_not_overlap():
    agree(doubled_and_added, lambda buffer: (buffer[:16:2], buffer[32:48:2]), lambda b: (b[:16:2], b[1:17:2]))
    with pytest.raises(tilec.ArgumentError, match="overlaps another"):
        agree(doubled_and_added, lambda buffer: (buffer[:16:2], buffer[2:18:2]))
