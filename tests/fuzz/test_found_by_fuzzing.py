"""Programs that the differential fuzzer found faults with, cut down."""

import numpy as np
import pytest

from kernels import assert_same, kernel, returning, sample


@pytest.mark.one_target
def test_a_matmul_operand_may_come_from_a_computed_scalar(backend):
    source = returning("x, w", ["matmul(expand(ceil(mean(x, keepdim=True)), [2, 3]), w)"])
    x, w = sample((4, 4)) + 2, sample((3, 5))
    (result,) = kernel(source, backend)(x, w)
    assert_same(result, np.full((2, 3), np.ceil(x.mean())) @ w)
