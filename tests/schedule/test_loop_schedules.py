"""Which loop is vectorised, and which is unrolled and jammed."""

import itertools

import numpy as np
import pytest

import tilec
from everyday.cases import CASES
from stages import MATRIX, after, found, ones, with_lanes
from tilec.ir import loops
from tilec.ir.loop_traversal import is_innermost


@pytest.mark.parametrize(
    ("body", "copies"),
    [
        ("return sum(x, 0)", True),
        ("return sum(x / sum(x, 1, keepdim=True), 0)", True),
        ("return sum(x, 1)", False),
        ("return sum(tanh(exp(x)) * erf(x), 0)", False),
    ],
)
def test_cheap_rows_that_update_one_vector_are_jammed(body, copies):
    assert any(loop.schedule.jam > 1 for loop in found(loops.For, after("schedule", body, MATRIX))) == copies


@pytest.mark.parametrize(("width", "axis"), [(3, "row"), (10, "row"), (500, "column")])
def test_the_lanes_skip_a_short_last_axis(width, axis):
    function = after("schedule", "return x / sum(x, 1, keepdim=True)", ones(5000, width))
    assert {loop.variable.name for loop in with_lanes(function)} == {axis}


@pytest.mark.parametrize("name", ["moving average rows", "mandelbrot", "fir 63 taps", "n-body forces"])
def test_loops_that_cannot_fill_lanes_run_inside_one_that_can(name):
    function = after("schedule", CASES[name].load(), *CASES[name].inputs())
    assert any(not is_innermost(loop) for loop in with_lanes(function))


@pytest.mark.parametrize(("dtype", "narrow"), [("DT_INT16", True), ("DT_FP32", False)])
def test_small_integers_get_narrow_lanes(dtype, narrow):
    body = f"return cast(minimum(cast(x, {dtype}) + cast(y, {dtype}), 255), DT_UINT8)"
    (loop,) = found(loops.For, after("schedule", body, *[ones(5000, dtype=np.uint8)] * 2))
    assert (loop.schedule.narrow, loop.schedule.vectors > 0) == (narrow, not narrow)


def test_an_assumed_parallel_loop_never_stores_an_element_that_it_may_not_have_touched():
    body = """
for p in loop(x.shape[0], parallel=True):
    for i in loop(x.shape[1]):
        v = 0.0
        if x[p, i] > 0:
            v = y[i, p + 1]
        y[i, p] = v + 1
"""
    function = after("vectorize", body, ones(64, 5000), ones(5000, 65))
    assert not [transpose for transpose in found(loops.Transpose, function) if transpose.stores]


def test_a_length_that_is_the_difference_of_two_unknowns_is_not_taken_for_short():
    kernel = tilec.njit(lambda prices, slow: np.diff(np.log(prices[slow - 1 :])))
    lines = kernel.emit(np.ones(5000), 5, stage="schedule").splitlines()
    assert any("lanes" in loop and "f64.log(" in body for loop, body in itertools.pairwise(lines))


def test_a_few_numbers_that_are_computed_one_by_one_stay_out_of_vectors():
    body = """
s = ones([3])
for _ in loop(x.shape[0]):
    s[:] = s + 0.5 * stack([s[1] - s[0], s[0] * s[2], s[0] * s[1]])
return sum(s)
"""
    assert not with_lanes(after("schedule", body, ones(5000)))
