"""The mechanisms for plain loops: each applies where it should, not where it must not, and keeps Python's results."""

import random

import numpy as np
import pytest

from fuzz.plain_loops import check_loops, generate_loops
from fuzz.trial import Build, building, mechanisms_in
from njit.oracle import agrees, from_text
from snippets import kernel
from stages import after, found
from tilec.ir import loops
from tilec_runtime.targets import available_targets

_TABLE = "for i in range(1, len(A) - 1):\n    for j in range(1, A.shape[1] - 1):\n        A[i, j] = ({}) % 9"
_STEPS = """for t in range(k + 9):
    for i in range(1, len(x) - 1):
        y[i] = ({}) % 9
    {}
    for i in range(1, len(x) - 1):
        x[i] = y[i - 1] + y[i]"""
_EACH = "for i in range(len(x)):\n    "
_CUBE = "for p in range(40):\n    for i in range(40):\n        for j in range(len(A)):\n            "

APPLIES = [
    ("wavefronts of tiles", _TABLE.format("A[i - 1, j] + A[i, j - 1]")),
    ("wavefronts", _TABLE.format("A[i - 1, j + 1] + A[i, j - 1] + A[i + 1, j - 1]")),
    ("time tiles", _STEPS.format("x[i - 1] + x[i + 1]", "y[0] = y[1] + t")),
    ("time tiles", _STEPS.format("x[max(i - 2, 0)] + n", "n = (3 * n + 1) % 5")),
    ("time tiles", "for t in range(k + 8):\n    y[1:-1] = (x[:-2] + x[2:]) % 9\n    x, y = y, x"),
    ("compaction", _EACH + "if x[i] > 4:\n        y[n] = x[i]\n        n += 1"),
    ("distribution", _EACH + "y[i] = (y[i - 1] + int(math.exp(x[i] / 3) + math.sqrt(x[i] + 9))) % 7"),
    (
        "speculation",
        _EACH + "if x[i] + top > 13:\n        top, n = x[i] - top, n + 1\n        if n > 20:\n            break",
    ),
    ("extremes", _EACH + "if x[i] > top:\n        top, n = x[i], i"),
    ("extremes", _EACH + "top = max(top, x[i])\n    y[i] = top"),
    ("induction variables", _EACH + "y[n] = x[i]\n    n += 1"),
    ("pivots", _CUBE + "A[i, j] = min(A[i, j], A[i, p] + abs(A[p, j]))"),
    ("held elements", "for i in range(len(x)):\n    for j in range(i):\n        x[i] += x[j] > y[j]"),
    ("distances tested", "for i in range(9, len(x) - 9):\n    x[i] = min(x[i - k] + y[i], 20)"),
    ("bounds tested once", "for i in range(9):\n    for j in range(int(x[i]), 99):\n        top += y[j]"),
    (
        "skipped branches",
        _EACH + "if x[i] > 7:\n        y[i] = math.exp(x[i]) > math.sin(x[i])\n    else:\n        y[i] = 2",
    ),
    ("selects", _EACH + "if x[i] > top:\n        top = top + 1\n    else:\n        top = top - 2"),
    ("borders split", _EACH + "y[i] = x[i] if i == 0 else x[i] - x[i - 1]"),
]
MUST_NOT_APPLY = [
    ("extremes", _EACH + "if x[i] > top:\n        top = x[i]\n        n += 1"),
    ("wavefronts", _TABLE.format("A[i - 1, A.shape[1] - j] + A[i, j - 1]")),
    ("wavefronts of tiles", _TABLE.format("A[i - 1, j + 1] + A[i, j - 1]")),
    ("time tiles", _STEPS.format("x[(i + 1) % len(x)] + x[len(x) - i]", "pass")),
    ("time tiles", _STEPS.format("x[i - 1] + n", "n = int(y[7])")),
    ("time tiles", _STEPS.format("x[i + 1]", "y[0] = y[-2]")),
    ("compaction", _EACH + "if x[i] > y[n]:\n        y[n + 1] = x[i] - 5\n        n = (n + 1) % 50"),
    ("extremes", _EACH + "y[i] = top\n    top = max(top, x[i])"),
    ("held elements", "for i in range(len(x)):\n    for j in range(i + 1):\n        x[i] += x[j] > y[j]"),
]


def mechanisms_of(body, target):
    """Those that the function's builds use, once it has agreed with Python on several calls."""
    lines = "".join(f"    {line}\n" for line in ["top, n = -1.0, 0", *body.split("\n"), "return top + 0.0, n"])
    with building(Build(target.name, low_thresholds=False), False) as notes:
        kernel = from_text(f"def f(A, x, y, k):\n{lines}").options(target=target.name)
        for side, length, k in ((150, 1500, 3), (141, 1100, -2), (41, 100, 1)):
            rng = np.random.default_rng(side)
            arrays = (rng.integers(-3, 9, shape).astype(float) for shape in ((side, side + 130), length, length))
            assert agrees(kernel, *arrays, k) is None
    return mechanisms_in(notes)


@pytest.mark.one_target
@pytest.mark.parametrize(("mechanism", "body"), APPLIES, ids=[name for name, _ in APPLIES])
def test_it_applies_and_agrees_with_python(mechanism, body, target):
    needs_lanes = mechanism in ("compaction", "distribution", "speculation", "skipped branches")
    assert (f"with {mechanism}" in mechanisms_of(body, target)) == (target.lanes > 1 or not needs_lanes)


@pytest.mark.parametrize(("mechanism", "body"), MUST_NOT_APPLY, ids=[name for name, _ in MUST_NOT_APPLY])
def test_a_dependence_keeps_it_off(mechanism, body):
    assert f"with {mechanism}" not in mechanisms_of(body, available_targets()[0])


@pytest.mark.parametrize("start", [np.nan, -np.inf, 5.0, 99.0])
def test_an_extreme_by_comparison_ignores_nans_and_keeps_the_first(start):
    kernel = from_text(
        f"def f(x, top):\n    n = 7\n    {_EACH}    if x[i] > top:\n            top, n = x[i], i\n    return top, n"
    )
    x = np.random.default_rng(0).integers(0, 6, 300_000).astype(float)
    x[::7] = np.nan
    for values in (x, np.full(99, np.nan), np.full(99, -np.inf), x[:0]):
        assert agrees(kernel, values, np.float64(start)) is None


@pytest.mark.parametrize("number", range(8))
def test_generated_loops_agree_with_python(number):
    build = Build(available_targets()[0].name, optimise=False, schedule_seed=number % 2 * number or None)
    assert "programs refused" not in check_loops(generate_loops(random.Random(number)), build)


def test_only_the_tensors_that_were_tested_are_trusted():
    source = """def f(a, b, x, d, w, n):
    e = w[0]
    for i in range(2, n):
        a[i + d] = a[i] + 1
        b[0] += x[i - e]
        b[i] = b[i - 1] + 1"""
    assert agrees(from_text(source), np.zeros(1100), np.zeros(1000), np.ones(1000), 70, np.array([1]), 900) is None


def test_tiles_of_a_wavefront_do_not_read_what_was_written_in_place():
    table = kernel("""
@jit
def k(x: Tensor(["M", "N"]), y: Tensor(["M", "N"])):
    for i in loop(1, x.shape[0]):
        first = x[i, 1]
        for j in loop(1, x.shape[1]):
            y[i, j] = 0.25 * (y[i - 1, j] + y[i, j - 1]) + first
""")
    both = np.random.default_rng(0).random((300, 600))
    table(both.copy(), apart := both.copy())
    table(both, both)
    np.testing.assert_array_equal(both, apart)


def test_a_parallel_loop_stores_nothing_that_its_branches_leave_alone():
    source = """
@jit
def k(x, own, z):
    for i in loop(x.shape[0], parallel=True):
        p, mine = minimum(i, 1), own[i] > 0
        for j in loop(x.shape[1]):
            v, old = exp(x[i, j]) * sin(x[i, j]), 0.0
            if mine:
                old = z[p]
            if v > 0.5:
                if mine:
                    z[p] = old * 0.999 + v
"""
    (grid,) = found(loops.Parallel, after("memory", kernel(source), np.ones((64, 2000)), np.ones(64, int), np.ones(2)))
    guarded = [store for branch in found(loops.If, grid) for store in found(loops.Store, branch)]
    stores = [store for store in found(loops.Store, grid) if store.buffer.name == "z"]
    assert stores and all(store in guarded for store in stores)


def test_a_front_along_one_row_of_a_matrix_is_long():
    """The outer loop has chosen the row, so the matrix's other rows are no part of what a front must hold."""
    body = "for i in loop(len(a)):\n        for t in loop(9):\n            a[i, 1:] = a[i, :-1] * 2"
    text = kernel(f"@jit\ndef k(a):\n    {body}", {}).emit(np.ones((300, 300)), stage="skew")
    assert "let row_bytes = 16\n" in text


@pytest.mark.parametrize(("step", "is_unrolled"), [("top * 0.5", True), ("math.exp(-top * top)", False)])
def test_only_a_tiny_recurrence_is_unrolled(step, is_unrolled):
    k = from_text(f"def f(x):\n    top = 0.0\n    for e in x:\n        top = {step} + e\n    return top\n")
    assert ("TC_PARTLY_UNROLLED" in k.emit(np.zeros(5000))) == is_unrolled
    for length in (5000, 5003, 1, 0):
        agrees(k, np.arange(float(length)) % 7)
