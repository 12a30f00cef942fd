"""The routine behind argsort and topk on every target, with its arrays against inaccessible pages."""

import itertools

import numpy as np
import pytest

from runtime.simd.driver import on_every_target, run
from runtime.simd.vocabulary import NUMBERS, probing_operands, random_values

pytestmark = on_every_target
# Either side of where the method changes.
LENGTHS = [0, 1, 4, 5, 16, 17, 32, 33, 64, 65, 1000, 4096, 4097, 20000]


def rows(t, length, rng):
    spread = random_values(t, length, rng)
    (special,) = probing_operands([t], rng)
    # Neighbouring values, which the outliers leave with the same leading bits.
    close = (np.ones(1, spread.dtype).view(f"i{spread.itemsize}") + rng.integers(0, 999, length, np.int16)).view(
        spread.dtype
    )
    close[:3] = spread[:3]
    return [spread, np.sort(spread), close, rng.choice(special, length), rng.choice(special[:3], length)]


@pytest.mark.parametrize("t", NUMBERS)
def test_order_is_stable_with_nan_largest(target, t):
    rng = np.random.default_rng(1)
    for length, descending in itertools.product(LENGTHS, (0, 1)):
        spare = np.zeros(4 * length, np.int64)
        for keys in rows(t, length, rng):
            ranks = np.unique(keys, return_inverse=True)[1]
            expected = np.argsort(-ranks if descending else ranks, kind="stable")
            for count in {min(1, length), min(50, length // 8), length // 4, length}:
                positions = np.full(count, -1, np.int64)
                actual, _, _ = run(target, f"order_{t}_{descending}", positions, keys, spare, n=length, count=count)
                np.testing.assert_array_equal(actual, expected[:count])
