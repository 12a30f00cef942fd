"""Views, subscripts, padding and writes."""

import numpy as np
import pytest

import tilec
from snippets import assert_all_same, assert_same, kernel, returning, sample

pytestmark = pytest.mark.one_target
X = sample((10, 21))


def test_a_view_is_clamped_to_what_exists(backend):
    source = returning(
        "x, at: Scalar(), n: Scalar()", ["t", "t.valid_shape[0]"], "t = view(x, [4, 32], [at, 2], [n, 99])"
    )
    k = kernel(source, backend)
    for at, n, rows in [(0, 4, 4), (8, 4, 2), (12, 4, 0), (0, 0, 0), (0, -2, 0), (0, 5, 4), (7, 2, 2)]:
        assert_all_same(k(X, at, n), {"tile": X[at : at + rows, 2:], "rows": rows})
    with pytest.raises(tilec.KernelError, match=r":3:.*offset -1 is negative"):
        k(X, -1, 4)


SUBSCRIPTS = [
    "2:5", ":3, 4:", "-3:", ":-4, -5:-2", "1::3, ::2", "3, 1:20:7", "..., -1", "None, 2:4, None", "8:99", "5:2", "-99:",
    ":-99", "i:i + 4, j", "i:j", "i, j", "-1, -2",
]  # fmt: skip


@pytest.mark.parametrize("shape", ["None", "[10, 21]"], ids=["dynamic", "static"])
def test_subscripts_select_what_numpy_does(shape, backend):
    expected = {f"x[{key}]": eval(f"x[{key}]", {"x": X, "i": 7, "j": 9}) for key in SUBSCRIPTS}
    expected = {name: value if value.ndim else float(value) for name, value in expected.items()}
    expected["(x + 1)[4:20][-2:, 1::2][1]"] = (X + 1)[4:20][-2:, 1::2][1]
    k = kernel(returning(f"x: Tensor({shape}), i: Scalar(), j: Scalar()", expected), backend)
    assert_all_same(k(X, 7, 9), expected)
    for i, j, message in [(10, 0, "index 10 is out of range"), (0, 21, "index 21 is out"), (-1, 0, "negative")]:
        with pytest.raises(tilec.KernelError, match=message):
            k(X, i, j)


@pytest.mark.parametrize("stop", [-1, -(2**63)])
def test_only_constants_count_from_the_end(stop):
    with pytest.raises(tilec.KernelError, match=f"the stop {stop} is negative"):
        kernel(returning("x, stops", ["x[1:stops[0]]"]))(X, np.array([stop]))


def test_the_shape_of_a_tile_is_not_clamped():
    source = """
    @jit
    def k(x):
        for i in loop(8, 9):
            fixed, ragged = x[i:i + 16], x[2:i]
            assert fixed.shape[0] == 16 and fixed.valid_shape[0] == 2
            assert len(fixed) == 2 and ragged.shape[0] == 6 and ragged.valid_shape[0] == 6
        return fillpad(x[8:24])
    """
    assert kernel(source)(X).shape == (16, 21)


def test_fillpad_changes_exactly_the_padding(backend):
    expressions = ["fillpad(t, value=v)", "fillpad(-t, value=-math.inf)", "fillpad(cast(t, DT_INT8), value=300.5)"]
    k = kernel(
        returning("x, m: Scalar(), n: Scalar(), v: Scalar()", expressions, "t = view(x, [12, 16], [0, 0], [m, n])"),
        backend,
    )
    for m, n in [(10, 16), (1, 1), (9, 15), (0, 3)]:
        t, padding = X[:m, :n], [(0, 12 - m), (0, 16 - n)]
        filled = [np.pad(v, padding, constant_values=c) for v, c in [(t, 2.5), (-t, -np.inf), (t.astype(np.int8), 127)]]
        assert_all_same(k(X, m, n, 2.5), dict(zip(expressions, filled, strict=True)))


@pytest.mark.parametrize(
    ("size", "tile", "valid", "value"), [(32, 16, (16, 16), 0.0), (32, 16, (20, 24), -np.inf), (16, 8, (8, 8), 1.5)]
)
def test_the_pypto_spelling_of_fillpad(size, tile, valid, value, backend):
    source = """
    import pypto

    @pypto.jit
    def k(params, a, b):
        view_shape, tile_shape, (h, w), v = params
        for _ in pypto.loop(1, name="LOOP_L0", idx_name="b_idx"):
            for _ in pypto.loop(1, name="LOOP_L1", idx_name="s_idx"):
                tile = pypto.view(a, view_shape, [0, 0], valid_shape=[h, w])
                pypto.set_vec_tile_shapes(tile_shape[0], tile_shape[1])
                result = tile.fillpad(mode="constant", value=v)
                pypto.assemble(result, [0, 0], b)
    """
    a, b = sample((size, size)), np.full((size, size), np.nan, np.float32)
    kernel(source, backend)(([size, size], [tile, tile], valid, value), a, b)
    assert_same(b, np.pad(a[: valid[0], : valid[1]], [(0, size - extent) for extent in valid], constant_values=value))


def test_results_are_valid_where_all_operands_are(backend):
    prelude = "a, b, row = view(x, [8, 32], [0, 0], [n, 32]), view(x, [8, 32], [4, 2]), view(x, [1, 32], [n, 0])"
    k = kernel(returning("x, n: Scalar()", ["a + b", "a * row", "b - a[:, :1]", "sum(exp(a * 0))"], prelude), backend)
    for n, rows in [(3, 3), (10, 8)]:
        a, b = X[:rows], X[4:, 2:]
        common = min(rows, 6)
        scaled = a * X[n] if n < 10 else a[:0]
        expected = {"sum": a[:common, :19] + b[:common], "row": scaled, "column": b[:common] - a[:common, :1]}
        assert_all_same(k(X, n), expected | {"count": float(a.size)})


def test_assemble_is_clipped_and_keeps_the_rest(backend):
    k = kernel("@jit\ndef k(x, y, i: Scalar()):\n    assemble(view(x, [4, 32], [7, 3]), [i, 5], y)", backend)
    for i in (0, 8, 9):
        y, expected = np.full((2, 10, 21), 9, np.float32)
        expected[i : i + 3, 5:] = X[7:, 3:19][: max(0, 10 - i)]
        k(X, y, i)
        assert_same(y, expected)
    with pytest.raises(tilec.KernelError, match="negative"):
        k(X, y, -1)
    for i in (10, 99):
        with pytest.raises(tilec.KernelError, match=f"starts at {i} on axis 0, which has 10 elements"):
            k(X, y, i)


def test_writes_through_subscripts_follow_numpy(backend):
    statements = [
        "y[:] = 1", "y[2:4] = x[5:7]", "y[4:6, 3:9] = x[0:1, 0:6]", "y[6:9, ::2] = x[:3, :1]", "y[9, -4:] = 5",
        "y[0, 1] = x[3, 3]", "y[1] += x[2]", "y[-1, -1] *= 3", "y[1:] -= y[:-1]", "y[:, 0] = x[:, 20]", "y /= 2",
        "y[8:99, 19:99] = 7", "y += x[0]",
    ]  # fmt: skip
    y, expected = np.zeros((2, 10, 21), np.float32)
    kernel("@jit\ndef k(x, y):\n    " + "\n    ".join(statements), backend)(X, y)
    exec("\n".join(statements), {"x": X, "y": expected})
    assert_same(y, expected)


def test_a_view_is_a_value_and_a_name_is_a_reference(backend):
    source = """
    def bump(t):
        t += 1
        return 0

    @jit
    def k(x):
        view_before, doubled, same = x[:], x * 2, x
        late = x + bump(x)
        x[0], x[1] = x[1], x[0]
        return view_before, doubled, late, same
    """
    x, swapped = X.copy(), (X + 1)[[1, 0, *range(2, 10)]]
    assert_all_same(kernel(source, backend)(x), {"view": X, "doubled": X * 2, "late": X + 1, "same": swapped})
    assert_same(x, swapped)


def test_tile_shapes_never_change_the_meaning(backend):
    source = """
    @jit
    def k(x):
        results = []
        for sizes in [(1, 1), (3,), (4, 24), (7, 100, 40)]:
            set_tile_shapes(*sizes)
            results.append(x - sum(x, 1, keepdim=True) + amax(x, 0))
        return results
    """
    x = sample((10, 100))
    for result in kernel(source, backend)(x):
        assert_same(result, x - x.sum(1, keepdims=True) + x.max(0))
