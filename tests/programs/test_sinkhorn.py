"""Sinkhorn against answers that owe nothing to its golden."""

import numpy as np
import pytest

import tilec

sinkhorn = tilec.load("sinkhorn").sinkhorn

A = np.float32([(45, 48), (65, 68), (68, 10), (84, 22), (37, 71), (13, 59), (66, 40), (47, 82)])
BALANCED_A = np.array([(1, 1), (1, 1), (2, 0), (2, 0), (0, 2), (0, 2), (2, 0), (0, 2)]) / 16


def assert_balanced(p, rtol):
    (rows, columns), wide = p.shape, p.astype(np.float64)
    np.testing.assert_allclose(wide.sum(1), 1 / rows, rtol=rtol)
    np.testing.assert_allclose(wide.sum(0), 1 / columns, rtol=rtol)


@pytest.mark.parametrize(
    "cost", [A, A + 916, A - 100, 40 * A, A + np.float32([0, 200])], ids=["A", "+916", "-100", "x40", "+(0, 200)"]
)
def test_costs_that_overflow_the_plain_formula(cost, backend):
    p, _ = sinkhorn.options(**backend)(cost)
    np.testing.assert_allclose(p, BALANCED_A, rtol=0, atol=1e-4)
    assert_balanced(p, 2e-4)


def test_a_column_far_ahead_still_gets_only_its_share(backend):
    p, _ = sinkhorn.options(**backend)(np.float32([(1000, 0), (1000, 0)]))
    np.testing.assert_allclose(p, 1 / 4, rtol=0, atol=1e-4)
    assert_balanced(p, 2e-4)


# The turns are those of the same builds in the goldens.
@pytest.mark.parametrize(
    ("dtype", "element"),
    [
        pytest.param(np.float32, 1 / 96, marks=pytest.mark.one_target(turn=1)),
        pytest.param(np.float16, 0.010414, marks=pytest.mark.one_target(turn=2)),
    ],
)
def test_equal_costs_in_a_tile_taller_than_the_matrix(dtype, element, backend):
    p, _ = sinkhorn.options(**backend)(np.ones((48, 2), dtype), tile_rows=1959)
    assert (p.dtype, p.shape) == (dtype, (48, 2))
    np.testing.assert_allclose(p.astype(np.float64), element, rtol=0, atol=1e-6)
    assert_balanced(p, 3e-4)


@pytest.mark.one_target(turn=3)
def test_a_short_last_tile_and_the_count_of_iterations(backend):
    run = sinkhorn.options(**backend)
    p, iterations = run(A, tile_rows=3)
    np.testing.assert_allclose(p, BALANCED_A, rtol=0, atol=1e-4)
    assert_balanced(p, 2e-4)
    assert iterations == 32
    assert run(A, max_iter=5, tile_rows=3)[1] == 5
    assert run(A, tol=-1.0, max_iter=77, tile_rows=3)[1] == 77


@pytest.mark.one_target(turn=0)
@pytest.mark.parametrize(("shape", "spread"), [((64, 8), 1), ((301, 37), 3), ((19, 130), 10)])
def test_agrees_with_pot_on_random_costs(shape, spread, target, monkeypatch):
    monkeypatch.setenv("POT_BACKEND_DISABLE_PYTORCH", "1")  # It would be imported for nothing.
    ot = pytest.importorskip("ot")
    cost = spread * np.random.default_rng(0).standard_normal(shape, np.float32)
    rows, columns = (np.full(size, 1 / size) for size in shape)
    expected = ot.bregman.sinkhorn_log(rows, columns, -cost.astype(np.float64), 1, numItermax=10_000, stopThr=1e-10)
    p, iterations = sinkhorn.options(target=target.name)(cost, tol=1e-5)
    assert iterations < 1000
    np.testing.assert_allclose(p, expected, rtol=1e-3, atol=1e-9)
    assert_balanced(p, 1e-4)
