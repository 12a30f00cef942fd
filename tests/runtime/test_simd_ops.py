"""The SIMD ops that have one right answer, against NumPy on every target."""

import itertools
import shutil
import subprocess

import numpy as np
import pytest

from runtime.simd.driver import INCLUDE, apply, is_emulated, on_every_target, run, toolchain
from runtime.simd.vocabulary import (
    EXACT_OPS,
    FLOATS,
    LANE_TYPES,
    NUMBERS,
    REDUCTIONS,
    STORAGE,
    assert_same,
    fma_operands,
    probing_operands,
    random_values,
)

pytestmark = on_every_target


@pytest.mark.parametrize("name", EXACT_OPS)
def test_op_matches_numpy(target, name):
    op, rng = EXACT_OPS[name], np.random.default_rng(1)
    operands = fma_operands(op.result, rng) if name.endswith("fma") else probing_operands(op.operands, rng)
    with np.errstate(all="ignore"):
        expected = op.reference(*operands)
        for actual in apply(target, name, *operands):
            if name.endswith(("maximum", "minimum")):
                # Between 0.0 and -0.0 either may be chosen.
                expected = np.where((operands[0] == operands[1]) & (actual == expected), actual, expected)
            assert_same(actual, expected, *operands)


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("t", NUMBERS)
def test_reduction_combines_upper_lanes_with_lower(target, t, op):
    rows = random_values(t, 256 * target.lanes, np.random.default_rng(2)).reshape(256, target.lanes)
    if t in FLOATS:
        np.fill_diagonal(rows, np.nan)
    actual, _ = run(target, f"v{t}_reduce_{op}", np.zeros(256, rows.dtype), rows, n=rows.size)
    with np.errstate(all="ignore"):
        while rows.shape[1] > 1:
            rows = REDUCTIONS[op](*np.hsplit(rows, 2))
    assert_same(actual, rows[:, 0])


@pytest.mark.parametrize("t", NUMBERS)
def test_running_totals_and_last_lane(target, t):
    rng = np.random.default_rng(4)
    rows = random_values(t, 64 * target.lanes, rng).reshape(64, target.lanes)
    if t in FLOATS:
        # Whole numbers sum exactly in any order.
        rows = rng.integers(-999, 999, rows.shape).astype(rows.dtype)
        np.fill_diagonal(rows[: target.lanes], np.nan)
        np.fill_diagonal(rows[16 : 16 + target.lanes], np.inf)
        rows[-1] = -0.0
    expected = {"running_add": rows.cumsum(1, rows.dtype), "splat_last": rows[:, -1:].repeat(target.lanes, 1)}
    expected |= {f"running_{f.__name__}": f.accumulate(rows, 1) for f in (np.maximum, np.minimum)}
    for name, lanes in expected.items():
        assert_same(run(target, f"v{t}_{name}", np.zeros_like(rows), rows, n=rows.size)[0].ravel(), lanes.ravel())


@pytest.mark.parametrize("name", ["i64_floor_div", "i64_remainder"])
def test_division_of_whole_vectors_of_one_size(target, name):
    """Small operands take a path of their own, but only if every lane is small."""
    rng = np.random.default_rng(5)
    b = rng.integers(1, 2 ** rng.integers(1, 50, 4096)) * rng.choice([-1, 1], 4096)
    reach = 2 ** np.arange(40, 56).repeat(256)
    a = rng.integers(-reach, reach) // b * b + rng.integers(-1, 2, 4096)
    assert_same(apply(target, name, a, b)[0], EXACT_OPS[name].reference(a, b), a, b)


def test_any_all_and_find_on_every_mask(target):
    masks = np.array(list(itertools.product([False, True], repeat=target.lanes)))
    first = np.where(masks.any(1), masks.argmax(1), target.lanes).astype(np.int32)
    for name, expected in {"any": masks.any(1), "all": masks.all(1), "find": first}.items():
        assert_same(run(target, f"vbool_{name}", np.zeros_like(expected), masks, n=masks.size)[0], expected)


def test_first_lanes(target):
    for n in range(target.lanes + 1):
        assert_same(run(target, "vbool_first", np.zeros(target.lanes, bool), n=n)[0], np.arange(target.lanes) < n)


@pytest.mark.parametrize("t", LANE_TYPES)
def test_splat_of_each_lane(target, t):
    lanes = random_values(t, target.lanes, np.random.default_rng(3))
    for i in range(target.lanes):
        assert_same(run(target, f"splat_lane_{t}", np.zeros_like(lanes), lanes, n=i)[0], np.full_like(lanes, lanes[i]))


def test_iota(target):
    for actual in run(target, "iota", *(np.full(target.lanes, -1, STORAGE[t].dtype) for t in ("i32", "i64"))):
        assert actual.tolist() == list(range(target.lanes))


def test_transpose(target):
    rows = np.arange(target.lanes**2, dtype=np.float32).reshape(target.lanes, target.lanes)
    assert_same(run(target, "vf32_transpose", rows)[0], rows.T)


def test_lane_and_register_counts(target):
    assert run(target, "sizes", np.zeros(2, np.int32))[0].tolist() == [target.lanes, target.registers]


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
def test_clang_accepts_the_headers_without_warnings(target):
    toolchain(target)
    cross = ["--target=aarch64-linux-gnu"] if is_emulated(target) else []
    command = ["clang", *cross, *target.flags, "-fsyntax-only", "-include", INCLUDE / "tilec/simd.h", "-xc", "-"]
    result = subprocess.run(command, input="", capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
