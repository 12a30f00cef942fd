"""The algebra may fail to prove a fact, but must never prove a falsehood or change a value."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilec.ir.index import Symbol, at_most, ceildiv, counter, index, maximum, minimum, nonnegative, wrapped

N = Symbol("n", 0, at_launch=True)
FREE = Symbol("free")
ROW = counter("row", index(N))
LANE = Symbol("lane", -2, 3)
POINTS = [
    {N: n, ROW: row, FREE: free, LANE: lane}
    for n, free, lane in itertools.product([1, 2, 7, 33], [-9, -1, 0, 4], [-2, 0, 3])
    for row in {0, n // 2, n - 1}
]
ON_INDICES = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
ON_INTEGERS = ON_INDICES | {"//": lambda a, b: a // b if b else 0, "%": lambda a, b: a % b if b else a}
ON_INDICES |= {"min": minimum, "max": maximum}
ON_INTEGERS |= {"min": min, "max": max}

trees = st.recursive(
    st.sampled_from([N, FREE, ROW, LANE]) | st.integers(-4, 16),
    lambda inner: st.tuples(st.sampled_from([*ON_INDICES]), inner, inner),
    max_leaves=7,
)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def built(tree):
    return ON_INDICES[tree[0]](built(tree[1]), built(tree[2])) if isinstance(tree, tuple) else index(tree)


def computed(tree, point):
    if isinstance(tree, tuple):
        return ON_INTEGERS[tree[0]](computed(tree[1], point), computed(tree[2], point))
    return point.get(tree, tree)


@seeded
@given(trees)
def test_the_normal_form_keeps_the_value(tree):
    expression = built(tree)
    assert [expression.evaluate(point) for point in POINTS] == [computed(tree, point) for point in POINTS]


@seeded
@given(trees)
def test_no_bound_is_proven_that_some_point_breaks(tree):
    values = [computed(tree, point) for point in POINTS]
    assert not at_most(min(values) + 1, built(tree))
    assert not at_most(built(tree), max(values) - 1)


@seeded
@given(trees, trees)
def test_substitution_is_evaluation(tree, replacement):
    substituted = built(tree).substitute({FREE: built(replacement)})
    for point in POINTS[::7]:
        assert substituted.evaluate(point) == computed(tree, point | {FREE: computed(replacement, point)})


@seeded
@given(trees)
def test_a_slope_is_the_change_per_step(tree):
    slope = built(tree).slope(FREE)
    for point in POINTS[::7] if slope is not None else []:
        assert slope.evaluate(point) == computed(tree, point | {FREE: point[FREE] + 1}) - computed(tree, point)


n, row, free = index(N), index(ROW), index(FREE)


@pytest.mark.parametrize(
    "claim",
    [
        n - row - 1,
        minimum(16, n - row) - 1,
        16 - minimum(16, free),
        n - n // 4 * 4,
        3 - n % 4,
        ceildiv(n, 8) * 8 - n,
        n * row,
    ],
    ids=str,
)
def test_the_facts_that_tiles_need_are_proven(claim):
    assert nonnegative(claim)


def test_equal_polynomials_are_equal():
    assert (row + 16) - row == 16
    assert (n + 1) * (n - 1) == n * n - 1
    assert maximum(0, minimum(16, n - row)) == minimum(n - row, 16)
    assert (n * 8 + 3) // 4 == 2 * n
    assert (n * row * 6).divide_exactly(n * 2) == 3 * row
    assert (n + 1).divide_exactly(n) is None


def test_nothing_is_known_of_what_has_wrapped():
    assert (wrapped(free * 4) // 4).evaluate({FREE: 1 << 62}) == 0
    assert not nonnegative(wrapped(n * n))


def test_a_proof_does_not_wrap():
    assert not at_most(2**63 - 1, -2)
    assert not at_most(4 * index(counter("i", index(2**62 + 1))), 0)
