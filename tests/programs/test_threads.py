"""The number of threads never changes a bit of a result. The inputs are large, and their sums round."""

import numpy as np
import pytest

import tilec
from tilec.ir.signature import ungrouped


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def paged(rng):
    k_cache, v_cache = normal(rng, 2, 7 * 20, 16, 2, 64)
    table = rng.permutation(7 * 20).reshape(7, 20).astype(np.int32)
    return normal(rng, 7, 8, 64), k_cache, v_cache, table, rng.integers(100, 320, 7)


CALLS = {
    "sinkhorn": lambda rng: (3 * normal(rng, 2051, 259),),
    "bincount": lambda rng: (rng.integers(1021, size=1_000_003), normal(rng, 1_000_003), 1021),
    "bincount into many bins": lambda rng: (rng.integers(50_000, size=3_000_001), normal(rng, 3_000_001), 50_000),
    "paged_attention": paged,
    "moe_route": lambda rng: (normal(rng, 8191, 61), 8),
    "attention": lambda rng: tuple(normal(rng, 3, 2, 3, 613, 40)),
    "matmul": lambda rng: (normal(rng, 613, 1031), normal(rng, 1031, 331)),
    "matmul of few rows": lambda rng: (normal(rng, 3, 1031), normal(rng, 1031, 2053)),
}


@pytest.mark.one_target(turn=0)
@pytest.mark.parametrize("call", CALLS)
def test_the_same_bits_on_one_two_and_five_threads(call, target):
    name, arguments = call.split()[0], CALLS[call](np.random.default_rng(0))
    kernel = getattr(tilec.load(name), name).options(target=target.name)
    assert "TC_PARALLEL" in kernel.emit(*arguments)

    def bits(threads):
        return [np.asarray(result).tobytes() for result in ungrouped(kernel.options(threads=threads)(*arguments))]

    assert len({tuple(bits(threads)) for threads in (1, 2, 5)}) == 1
