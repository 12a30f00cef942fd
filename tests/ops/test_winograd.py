"""Winograd's algorithm keeps its promise: each result is within 1e-4 of the sum of its own terms' magnitudes."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from snippets import kernel

CHANNELS, OUTPUTS = 70, 72
SOURCE = f"""
@jit
def k(x: Tensor(["N", {CHANNELS}, "H", "W"]), w: Tensor([{OUTPUTS}, {CHANNELS}, 3, 3])):
    return conv2d(x, w, padding=1)
"""


def spiked(rng, x):
    """Whole pixels and single elements, from slightly to enormously larger than the rest."""
    n, c, h, w = (rng.integers(size, size=24) for size in x.shape)
    heights = 10 ** rng.uniform(0, 1, 24) * 10.0 ** rng.choice([0, 1, 1, 2, 2, 3, 4, 8, 20], 24)
    x[n[:12], :, h[:12], w[:12]] *= heights[:12, None]
    x[n[12:], c[12:], h[12:], w[12:]] = heights[12:]
    return x


def with_specials(rng, x):
    x.flat[rng.integers(x.size, size=9)] = [np.nan, np.inf, -np.inf] * 3
    return x


def blank_in_places(rng, x):
    return x * (rng.random((len(x), 1, *x.shape[2:])) < 0.15)


IMAGES = {
    "noise": lambda _, x: x,
    "spikes": spiked,
    "spikes on a constant": lambda rng, x: spiked(rng, x * 0 + 1.1),
    "specials": with_specials,
    "blank regions": blank_in_places,
    "one live channel": lambda _, x: x * (np.arange(CHANNELS) == 5)[:, None, None],
    "a steep slope": lambda _, x: abs(x) * 4.0 ** np.arange(x.shape[-1]),
    "wide range": lambda rng, x: x * 10 ** rng.uniform(-3, 3, x[:, :1].shape),
    "tiny": lambda rng, x: spiked(rng, x) * 1e-30,
    "near overflow": lambda _, x: x * 1e35,
}
FILTERS = {
    "noise": lambda _, w: w,
    "constant": lambda _, w: w * 0 + 0.3,
    "cancelling": lambda _, w: w[:, :1] * (-1) ** np.arange(CHANNELS)[:, None, None],
    "one tap": lambda rng, w: w * (np.arange(9) == rng.integers(9, size=(OUTPUTS, 1, 1))).reshape(-1, 1, 3, 3),
    "wide range": lambda rng, w: w * 10 ** rng.uniform(-6, 0, w.shape),
    "specials": with_specials,
}


def summed_directly(x, w):
    windows = sliding_window_view(np.pad(np.float64(x), [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.moveaxis(np.tensordot(windows, np.float64(w), ([1, 4, 5], [1, 2, 3])), -1, 1)


def worst_error(k, image, filters, seed):
    """As a fraction of the sum of the magnitudes. NaNs and infinities must be just where they belong."""
    rng = np.random.default_rng(seed)
    x = np.float32(IMAGES[image](rng, rng.standard_normal((2, CHANNELS, *rng.integers(21, 29, 2)))))
    w = np.float32(FILTERS[filters](rng, rng.standard_normal((OUTPUTS, CHANNELS, 3, 3))))
    result = k(x, w)
    with np.errstate(invalid="ignore"):
        expected, magnitudes = summed_directly(x, w), summed_directly(abs(x), abs(w))
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~is_finite], expected[~is_finite])
    return (abs(result[is_finite] - expected[is_finite]) / (magnitudes[is_finite] + 1e-38)).max(initial=0)


@pytest.mark.one_target
def test_each_result_is_as_safe_as_a_direct_one(target):
    k = kernel(SOURCE, {"target": target.name})
    for seed, (image, filters) in enumerate((image, filters) for image in IMAGES for filters in FILTERS):
        assert worst_error(k, image, filters, seed) < 1e-4, (image, filters)


def test_it_is_chosen_by_cost_and_gives_the_same_bits_on_any_threads():
    x, w = (np.random.default_rng(0).standard_normal(s, np.float32) for s in [(2, 70, 21, 21), (72, 70, 3, 3)])
    k = kernel(SOURCE, {})
    assert len({k.options(threads=count)(x, w).tobytes() for count in (1, 2, 5)}) == 1
    # Small integers are summed exactly by the direct algorithm alone.
    x, w = np.rint(x), np.rint(w)
    assert not np.array_equal(k(x, w), summed_directly(x, w))
    assert np.array_equal(k(x[:1, :, :2, :2].copy(), w), summed_directly(x[:1, :, :2, :2], w))
