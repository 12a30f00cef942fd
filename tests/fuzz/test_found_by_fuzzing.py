"""Programs that the differential fuzzer found faults with, cut down."""

import numpy as np
import pytest

import tilec
from fuzz.trial import Build, building
from snippets import assert_same, kernel, returning, sample


@pytest.mark.one_target
def test_a_matmul_operand_may_come_from_a_computed_scalar(backend):
    source = returning("x, w", ["matmul(expand(ceil(mean(x, keepdim=True)), [2, 3]), w)"])
    x, w = sample((4, 4)) + 2, sample((3, 5))
    (result,) = kernel(source, backend)(x, w)
    assert_same(result, np.full((2, 3), np.ceil(x.mean())) @ w)


@pytest.mark.parametrize(("shape", "axes"), [((32, 2, 17), 2), ((9, 4, 2, 6), (1, 3))])
def test_no_schedule_parts_an_extreme_from_its_position(shape, axes):
    source, x = returning("x", [f"argmax(x * x, {axes}) % 9", f"argmin(x, {axes})"]), sample(shape)
    for schedule_seed in range(12):
        with building(
            Build("avx2", schedule_seed=schedule_seed), has_parallel_loops=False
        ):  # which verifies every stage
            assert "result" in tilec.loads(source).k.emit(x)


@pytest.mark.one_target
def test_a_reversed_tile_keeps_its_padding(backend):
    source = returning("x", ["fillpad(view(x, [16], [0]) + view(x, [16], [0])[::-1])"])
    x = sample((12,))
    (result,) = kernel(source, backend)(x)
    assert_same(result, np.pad(x + x[::-1], (0, 4)))


def test_a_band_computes_no_image_that_only_padding_adds():
    k = kernel("@jit\ndef k(x, u, v):\n    return conv2d(pad(relu(conv2d(x, u)), [0] * 7 + [40]), v)\n", {})
    x = np.ones((2, 96, 96, 16), np.float32).transpose(0, 3, 1, 2)
    y = k(x, np.ones((64, 16, 1, 1), np.float32), np.ones((2, 64, 1, 1), np.float32))
    assert (y[:2] == 1024).all() and not y[2:].any()


def test_no_schedule_keeps_lanes_of_totals_for_a_position_that_an_inner_loop_moves():
    source = "@jit\ndef k(x, w: Tensor([16, 1]), b: Tensor([16])):\n    return transpose(x, 1, -1) @ w.T + b\n"
    arguments = sample((2, 1, 29, 23)), sample((16, 1)), sample((16,))
    for schedule_seed in range(8):
        with building(Build("avx512", low_thresholds=True, schedule_seed=schedule_seed), has_parallel_loops=False):
            assert "result" in tilec.grad(tilec.loads(source).k).emit(*arguments, sample((2, 23, 29, 16)))
