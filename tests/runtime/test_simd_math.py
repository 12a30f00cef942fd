"""The SIMD maths functions against long double, on every target."""

import functools

import numpy as np
import pytest

from runtime.simd.driver import apply, on_every_target
from runtime.simd.vocabulary import FLOATS, MATH_OPS, STORAGE, assert_same, probing_operands

pytestmark = on_every_target
ULP_BOUND = 4
WIDER_BOUNDS = {"erfc": 6, "lgamma": 8}
SAMPLES = 4096


def delicate_points(dtype):
    """The floats around each place where a function overflows, underflows, changes method or has a root."""
    limits = np.finfo(dtype)
    edges = [f(np.longdouble(limit)) for f in (np.log, np.log2) for limit in (limits.max, limits.smallest_normal)]
    centres = np.array(
        [
            *edges,
            0.5,
            1,
            1.5,
            2,
            4,
            7.5,
            88,
            709,
            6,
            10,
            20,
            89,
            2**17,
            2**36,
            0.5**0.5,
            *(np.pi / 2 * np.arange(1, 80000, 997)),
        ],
        dtype,
    )
    points = (centres.view(f"i{centres.itemsize}")[:, None] + np.arange(-4, 5, dtype=np.int8)).view(dtype).ravel()
    return np.concatenate([points, -points])


@functools.cache
def cases(name):
    """An op's operands and its results in long double."""
    op, rng = MATH_OPS[name], np.random.default_rng(1)
    dtype = STORAGE[op.result].dtype
    x = rng.choice([-1, 1], SAMPLES) * 2.0 ** rng.uniform(-30, 20, SAMPLES)
    x = np.concatenate([x, *(rng.uniform(-reach, reach, SAMPLES) for reach in (1, 5, 130)), delicate_points(dtype)])
    with np.errstate(all="ignore"):
        # Exponents that spread the powers over the whole range of the type.
        reach = np.finfo(dtype).maxexp + 2
        sample = [x, rng.uniform(-reach, reach, len(x)) / np.log2(np.abs(x))][: len(op.operands)]
        probes = probing_operands(op.operands, rng)
        operands = [np.concatenate(parts, dtype=dtype) for parts in zip(probes, sample, strict=True)]
        # libm's pow treats signalling NaNs differently from quiet ones.
        operands = [np.where(np.isnan(operand), np.nan, operand) for operand in operands]
        return operands, op.reference(*(operand.astype(np.longdouble) for operand in operands))


def errors_in_ulp(actual, exact):
    """Infinite where a NaN, an infinity, an exact zero or a sign is wrong. A subnormal may be flushed to zero."""
    limits = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        nearest = exact.astype(actual.dtype)
        _, exponent = np.frexp(np.maximum(np.abs(nearest), limits.smallest_normal))
        errors = (np.abs(actual - exact) / np.ldexp(1.0, exponent - 1 - limits.nmant)).astype(np.float64)
    special = ~np.isfinite(nearest) | ~np.isfinite(actual) | (exact == 0)
    errors[special] = np.where(actual == nearest, 0, np.inf)[special]
    errors[(actual == 0) & (np.abs(exact) < limits.smallest_normal)] = 0
    errors[np.signbit(actual) != np.signbit(nearest)] = np.inf
    errors[np.isnan(actual) & np.isnan(nearest)] = 0
    return errors


@pytest.mark.parametrize("name", MATH_OPS)
def test_accuracy_and_that_scalar_and_vector_agree(target, name):
    operands, exact = cases(name)
    vector, scalar = apply(target, name, *operands)
    errors = errors_in_ulp(vector, exact)
    if name.endswith("lgamma"):  # among its roots below 0, the error is only small beside 1
        near_a_root = (operands[0] < 0) & (np.abs(exact) < 4)
        errors[near_a_root] = np.abs(vector[near_a_root] - exact[near_a_root]) / np.spacing(vector.dtype.type(4))
    worst = errors.argmax()
    assert errors[worst] <= WIDER_BOUNDS.get(name[4:], ULP_BOUND), (
        f"{[x[worst] for x in operands]} gave {vector[worst]}, not {exact[worst]}"
    )
    assert_same(scalar, vector, *operands)


@pytest.mark.parametrize("t", FLOATS)
@pytest.mark.parametrize("function", ["exp", "exp2", "sigmoid"])
def test_exponentials_give_no_subnormals(target, t, function):
    x = np.linspace(-1100, -80, 4096).astype(STORAGE[t].dtype)
    for actual in apply(target, f"{t}_{function}", x):
        assert np.all((actual == 0) | (actual >= np.finfo(x.dtype).smallest_normal))


@pytest.mark.parametrize("t", FLOATS)
@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        ("exp", [0, -np.inf, -2000, 2000], [1, 0, 0, np.inf]),
        ("exp2", [-126, -1, 0, 10, 127], [2.0**-126, 0.5, 1, 1024, 2.0**127]),
        ("expm1", [-np.inf, -100], [-1, -1]),
        ("log2", [2.0**-149, 0.5, 1, 1024], [-149, -1, 0, 10]),
        ("cos", [0], [1]),
        ("tanh", [60, -60, np.inf], [1, -1, 1]),
        ("erf", [7, -30, np.inf], [1, -1, 1]),
        ("sigmoid", [0, 200, -2000], [0.5, 1, 0]),
    ],
)
def test_landmarks_are_exact(target, t, function, x, expected):
    x = np.array(x, STORAGE[t].dtype)
    for actual in apply(target, f"{t}_{function}", x):
        assert_same(actual, expected, x)


def test_whole_powers_are_exact_in_f64(target):
    powers = [(base, n, base**n) for base in range(-40, 100) for n in range(53) if abs(base**n) < 2**53]
    base, exponent, expected = np.array(powers, np.float64).T
    for actual in apply(target, "f64_pow", base, exponent):
        assert_same(actual, expected, base, exponent)
