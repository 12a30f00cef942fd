import numpy as np
import pytest

from stages import MATRIX, VECTOR, after, found, ones, ops_in
from tilec.ir import loops


def strided(function):
    places = found(loops.Load | loops.Store, function)
    return [place for place in places if place.lanes and (place.lanes.offsets or place.lanes.stride != 1)]


def test_an_authors_scalar_loop_is_vectorised():
    function = after("vectorize", "t = 0.0\nfor i in loop(x.shape[0]):\n    t += x[i] * i\nreturn t", VECTOR)
    assert "reduce_add" in ops_in(function)


def test_only_the_last_step_has_a_mask():
    stores = found(loops.Store, after("vectorize", "return x + 1", VECTOR))
    *whole, last = (store.lanes.count for store in stores if store.position)
    assert set(whole) == {None} and last is not None


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_interleaved_channels_move_by_shuffles(dtype):
    function = after("vectorize", "return maximum(x[:, 0], x[:, 1]) + x[:, 2]", ones(5000, 3, dtype=dtype))
    assert {transpose.columns.size for transpose in found(loops.Transpose, function)} == {3}
    assert strided(function) == []


def test_a_transpose_is_done_in_registers():
    transposes = found(loops.Transpose, after("vectorize", "return transpose(x, 0, 1) + 1", MATRIX))
    assert {transpose.columns.size for transpose in transposes} == {32}


def test_a_scan_runs_across_the_lanes():
    assert "running_add" in ops_in(after("vectorize", "return cumsum(x, 0)", VECTOR))
