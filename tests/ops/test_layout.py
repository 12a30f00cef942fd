import numpy as np
import pytest

import tilec
from snippets import DTYPES, ONE_OF_EACH_KIND, assert_all_same, for_dtypes, kernel, returning, sample


@for_dtypes(DTYPES, compiled=ONE_OF_EACH_KIND)
def test_layout_ops_carry_the_valid_shape(dtype, backend):
    x = sample((6, 20), dtype)
    for rows in (6, 4, 0):
        t = x[:rows]
        expected = {
            "transpose(t, 0, 1)": t.T,
            "reshape(t, [-1])": t.ravel(),
            "permute(reshape(t, [6, 4, 5]), [2, 0, 1])": t.reshape(rows, 4, 5).transpose(2, 0, 1),
            "squeeze(unsqueeze(t, -1), 2)": t,
            "expand(t[:, :1], [2, -1, 3])": np.broadcast_to(t[:, :1], (2, rows, 3)),
            "concat([x, t], 0)": np.concatenate([x, t]),
            "concat([t, x[:, 3:6], t], -1)": np.concatenate([t, x[:rows, 3:6], t], -1),
            "triu(t)": np.triu(t),
            "tril(t, n - 5)": np.tril(t, rows - 5),
        }
        source = returning("x: Tensor([6, 20]), n: Scalar()", expected, "t = view(x, [6, 20], [0, 0], [n, 20])")
        assert_all_same(kernel(source, backend)(x, rows), expected)


@pytest.mark.one_target
def test_dynamic_shapes(backend):
    x = sample((4, 6, 10))
    expected = {
        "reshape(x, [a * b, c])": x.reshape(24, 10),
        "reshape(x, [a, -1, 2])": x.reshape(4, -1, 2),
        "reshape(x, [c, 1, b, a])": x.reshape(10, 1, 6, 4),
        "sum(reshape(transpose(x, 0, 2), [-1, a]), 0)": x.T.reshape(-1, 4).sum(0),
        "x - transpose(x[:, :, :b], 1, 2)[:, :, :1]": x - x[:, :, :6].transpose(0, 2, 1)[:, :, :1],
        "triu(x, -1)": np.triu(x, -1),
        "arange(c)": np.arange(10),
        "arange(19, dtype=DT_FP16)": np.arange(19, dtype=np.float16),
    }
    assert_all_same(kernel(returning("x", expected, "a, b, c = x.shape"), backend)(x), expected)


@pytest.mark.one_target
def test_a_valid_region_must_stay_a_box(backend):
    source = """
    @jit
    def k(x: Tensor([12]), split: Scalar(), merged: Scalar(), joined: Scalar()):
        rows = view(reshape(x, [3, 4]), [3, 4], [0, 0], [3, merged])
        flat, part = view(x, [12], [0], [split]), view(x, [4], [0], [joined])
        return reshape(flat, [3, 4]), reshape(rows, [12]), concat([part, x])
    """
    k, x = kernel(source, backend), sample(12)
    assert [result.shape for result in k(x, 8, 4, 4)] == [(2, 4), (12,), (16,)]
    assert [result.shape for result in k(x, 3, 0, 4)] == [(1, 3), (0,), (16,)]
    for extents, op in [((6, 4, 4), "splits"), ((8, 3, 4), "merges"), ((8, 4, 3), "concat")]:
        with pytest.raises(tilec.KernelError, match=f"{op}.*fillpad"):
            k(x, *extents)


@pytest.mark.one_target
def test_an_empty_tensor_takes_any_empty_shape(backend):
    kernel = tilec.loads(
        "@jit\ndef f(x: Tensor([0, 2, 4])):\n    return reshape(x, [0, 4]), reshape(x, [0, 3, 0, 5])\n"
    ).f
    results = kernel.options(**backend)(np.ones((0, 2, 4), np.float32))
    assert [result.shape for result in results] == [(0, 4), (0, 3, 0, 5)]
