"""A slice is as long as in PyTorch: a line gives PyTorch's result or an error, and never cuts an operand."""

import numpy as np
import pytest

import tilec
from snippets import kernel

torch = pytest.importorskip("torch")

X = np.arange(1.0, 49).reshape(8, 6)
LINES = [
    "a + b", "a * x", "a - b[:1]", "a.T @ b", "a[:, 0] @ b[:, 1]", "where(a > 9, a, b)", "stack([a, b])",
    "concat([a, b], 1)", "einsum('ij,ik->jk', a, b)", "(a * 2).T + b.T", "a[1:] + b[:-1]", "flip(a, [0]) + b",
    "reshape(a, [-1]) + reshape(b, [-1])", "cumsum(a, 0) + b", "sum(a, 0) / a.shape[0]", "sum(a, 0) / len(a)",
    "a + zeros_like(a)", "ones_like(a) + b", "sum(ones(a.shape, dtype=a.dtype), 0)", "a[:, 0] * arange(a.shape[0])",
    "reshape(a, [a.shape[0], 2, 3])", "reshape(a, [2, -1])", "reshape(a[:, 0], [2, -1])", "a.unflatten(0, [2, -1])",
    "a[None].expand([2, 8, 6])", "x[:1].expand(a.shape) + a", "chunk(a, 2)[0]", "topk(a, 4, 0)[0]", "a.unfold(0, 4, 1)",
    "softmax(a, 0) + b", "a - mean(a, 0, True)", "a.var(0)", "roll(a, 1, 0) + b", "x[:, :4][:, 1:] + x[:, 3:9]",
    "x[:, 2:9] + x[:, :7]", "x[-9:] * x[:, :1].shape[1]", "x[:9, 0] * x[:9].shape[1]", "x[:9, 0] * x[:9].shape[0]",
]  # fmt: skip
MAY_REFUSE = {"reshape(a, [2, -1])", "reshape(a[:, 0], [2, -1])", "a.unflatten(0, [2, -1])", "chunk(a, 2)[0]"}
MAY_REFUSE |= {"x[:, :4][:, 1:] + x[:, 3:9]", "x[:9, 0] * x[:9].shape[0]"}


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize("slices", ["x[: at[0]], x[: at[1]]", "x[8 - at[0] :], x[8 - at[1] :]"])
def test_a_line_on_slices_of_run_time_lengths(line, slices):
    k = kernel(f"@jit\ndef k(x, at):\n    a, b = {slices}\n    return {line}")
    for at in ([4, 4], [3, 3], [8, 8], [3, 5], [6, 3]):
        names = {**vars(torch), "x": torch.from_numpy(X), "at": at}
        try:
            exec(f"a, b = {slices}\nresult = {line}", names)
        except RuntimeError:
            with pytest.raises(tilec.Error):
                k(X, np.array(at))
            continue
        try:
            np.testing.assert_allclose(k(X, np.array(at)), names["result"].numpy(), err_msg=str(at), strict=True)
        except tilec.Error:
            assert line in MAY_REFUSE


@pytest.mark.one_target
def test_slices_keep_their_rule_through_branches_and_loops(backend):
    source = """
    @jit
    def k(x, at):
        t = x[: at[0]] if at[2] else x[: at[1]]
        for _ in loop(2):
            t = t * 2
        return t + x[: at[0]]
    """
    assert kernel(source, backend)(X, np.array([3, 2, 1])).tolist() == (X[:3] * 5).tolist()
    with pytest.raises(tilec.KernelError, match=r":6:.*pairs an axis of 2 elements with one of 3"):
        kernel(source, backend)(X, np.array([3, 2, 0]))


@pytest.mark.parametrize("tile", ["view(x, [4, 6], [i, 0])", "x[i : i + 4]", "x[i : i + 5][1:]"])
def test_a_tile_still_cuts_what_it_meets(tile):
    k = kernel(f"@jit\ndef k(x, i: Scalar()):\n    t = {tile}\n    return t + x[:4], t.shape[0]")
    result, size = k(X, 6)
    assert (len(result), size) == (1 if tile.endswith("[1:]") else 2, 4)
