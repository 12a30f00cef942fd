import numpy as np
import pytest
from ml_dtypes import bfloat16

from tilec.formats.arrays import summarise
from tilec.tools.calls import Outcome, fresh_copy
from tilec.tools.check.compare import BITWISE, DEFAULT, EXACT, Tolerance, compare

INF, NAN = np.inf, np.nan


def fp32(*values):
    return np.array(values, np.float32)


def mismatches(actual, expected, tolerance=DEFAULT, given=np.float32):
    arguments = {"x": np.zeros(1, given)}
    return "\n".join(compare(Outcome((actual,)), Outcome((expected,)), arguments, tolerance).mismatches)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (fp32(1, 2), fp32(1, 2.001)),
        (fp32(1, 1), fp32(1)),
        (fp32(1), 1.0),
        (np.zeros((0, 3), np.float32), np.zeros((3, 0), np.float32)),
        (fp32(NAN, 1), fp32(1, NAN)),
        (fp32(1), fp32(NAN)),
        (fp32(NAN), fp32(INF)),
        (fp32(3e38), fp32(INF)),
        (fp32(INF), fp32(3e38)),
        (fp32(-INF), fp32(INF)),
        (fp32(0, 0), fp32(1e-9, 2e-9)),
        (fp32(1e30, 0), fp32(1e30, 1)),
        (fp32(1), np.ones(1, np.float16)),
        (np.ones(1, np.float16), np.ones(1, np.float64)),
        (np.ones(1, np.float64), fp32(1)),
        (np.ones(1, np.int32), np.ones(1, np.int64)),
        (np.ones(1, np.int64), np.ones(1, np.float64)),
        (np.array([2**62]), np.array([2**62 + 1])),
        (np.array([True]), np.array([False])),
        (1, 1.0),
        (True, 1),
        (1.0, 1.001),
        (2**62, 2**62 + 1),
    ],
)
def test_differences_are_caught(actual, expected):
    assert mismatches(actual, expected)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (fp32(NAN, INF, -INF, 0), fp32(-NAN, INF, -INF, -0.0)),
        (fp32(1, 1e-7), fp32(1.000001, 0)),
        (fp32(0), fp32(1e-40)),
        (fp32(0.1, INF), np.array([0.1, 1e300])),
        (np.zeros((0, 3), np.float32), np.zeros((0, 3), np.float32)),
        (0.10000001, 0.1),
        (0.1, np.float16(0.1)),
        (NAN, np.float32(NAN)),
        (3, np.int32(3)),
        (True, np.True_),
    ],
)
def test_rounding_is_allowed(actual, expected):
    assert not mismatches(actual, expected)


@pytest.mark.parametrize(("dtype", "near", "far"), [("f8", 1e-14, 1e-10), ("f2", 1e-3, 4e-3), (bfloat16, 8e-3, 4e-2)])
def test_the_default_tolerance_follows_the_dtype(dtype, near, far):
    assert not mismatches(np.array([1 + near]).astype(dtype), np.ones(1), given=dtype)
    assert mismatches(np.array([1 + far]).astype(dtype), np.ones(1), given=dtype)


def test_chosen_tolerances():
    assert mismatches(fp32(1), np.nextafter(fp32(1), 2), EXACT)
    assert not mismatches(fp32(0), fp32(-0.0), EXACT)
    assert "is 0.0, expected -0.0" in mismatches(fp32(0), fp32(-0.0), BITWISE)
    assert not mismatches(fp32(NAN), -fp32(NAN), BITWISE)
    assert not mismatches(fp32(1), fp32(1.4), Tolerance(atol=0.5))
    assert mismatches(fp32(1), fp32(INF), Tolerance(rtol=1, atol=1))


def test_a_mismatch_says_how_many_the_worst_and_where():
    actual = np.ones((3, 4), np.float32)
    actual[0, 1], actual[2, 3] = 1.5, 7
    message = mismatches(actual, np.ones((3, 4), np.float32))
    assert "2 of 12 elements" in message
    assert "at [2, 3], is 7.0, expected 1.0" in message


def test_the_number_of_results_must_agree():
    assert not compare(Outcome((1, 2)), Outcome((1,)), {}).agrees


def test_a_parameter_that_one_side_wrote_is_compared():
    wrote, kept = Outcome((), written={"y": fp32(1)}), Outcome((), unwritten={"y": fp32(0)})
    assert compare(wrote, wrote, {}).agrees
    assert not compare(wrote, kept, {}).agrees
    assert not compare(kept, wrote, {}).agrees


@pytest.mark.parametrize(
    "layout", [lambda x: x, lambda x: x.T, lambda x: x[::-2, 1::3], lambda x: np.broadcast_to(x[0], x.shape)]
)
def test_a_fresh_copy_keeps_the_strides(layout):
    array = layout(np.arange(48).astype(bfloat16).reshape(6, 8))
    copy = fresh_copy({"x": [array]})["x"][0]
    assert copy.strides == array.strides
    assert np.array_equal(copy, array)
    assert not np.shares_memory(copy, array)


def test_a_summary_sets_special_values_apart():
    array = np.array([NAN, INF, -INF, *range(17)]).astype(bfloat16)
    assert summarise(array) == "20 bf16  min 0.0, mean 8, max 16.0, 1 NaN, 2 infinite"
