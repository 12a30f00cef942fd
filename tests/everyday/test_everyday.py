import ml_dtypes
import numpy as np
import pytest

from everyday.cases import CASES
from snippets import assert_same, guarded, is_float
from tilec.ir.signature import ungrouped
from tilec.jit.cache import variants

# Builds are slow, so the usual run takes one kernel of each family.
USUAL = [
    "u8 HWC to f32 CHW",
    "channels last in place",
    "alpha blending u8",
    "argmax rows",
    "moving average rows",
    "Sobel u8",
    "batched 4x4",
    "embedding bag",
    "mandelbrot",
]
NAMES = [pytest.param(name, marks=() if name in USUAL else pytest.mark.exhaustive) for name in CASES]


@pytest.fixture(autouse=True)
def small_inputs_get_the_builds_of_large_ones(monkeypatch):
    monkeypatch.setattr(variants, "_WORTH_A_BUILD", 0)


def outcome(case, **options):
    """The results, and the arguments as the kernel left them."""
    inputs = case.inputs(small=True)
    return [*ungrouped(case.load().options(**options)(*inputs)), *inputs]


@pytest.mark.one_target
@pytest.mark.parametrize("name", NAMES)
def test_compiled_agrees_with_the_interpreter(name, target):
    compiled, interpreted = outcome(CASES[name], target=target.name), outcome(CASES[name], interpret=True)
    for actual, expected in zip(compiled, interpreted, strict=True):
        if not is_float(expected.dtype):
            assert_same(actual, expected)
            continue
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        # Sums may be reassociated. Narrow floats are held in fp32, so only their last rounding can differ.
        ulps = 1 if expected.itemsize == 2 else 32
        bound = ulps * float(ml_dtypes.finfo(expected.dtype).eps) * float(np.abs(expected).max())
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=0, atol=bound)


@pytest.mark.one_target
@pytest.mark.parametrize("name", NAMES)
def test_no_access_strays_onto_a_guard_page(name, target):
    case = CASES[name]
    expected = outcome(case, target=target.name)
    for side in ("first", "last"):
        inputs = [guarded(array, side) for array in case.inputs(small=True)]
        out = tuple(guarded(np.zeros_like(r), side) for r in expected[: -len(inputs)] if isinstance(r, np.ndarray))
        results = case.load().options(target=target.name)(*inputs, **{"out": out} if out else {})
        for actual, wanted in zip([*ungrouped(results), *inputs], expected, strict=True):
            assert_same(actual, wanted)


def test_every_family_is_in_the_usual_run():
    assert {CASES[name].family for name in USUAL} == {case.family for case in CASES.values()}
