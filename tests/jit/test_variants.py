import itertools

import numpy as np
import pytest

import tilec
from everyday.cases import laid_out
from snippets import assert_same, sample
from tilec import limits
from tilec_runtime.build import toolchain


def fresh(body):
    return tilec.loads(f"@jit\ndef k(x):\n    {body}").k


def test_a_thousand_shapes_make_few_builds(monkeypatch):
    sources, load = set(), toolchain.load

    def counted(source, *arguments, **keywords):
        sources.update([source] * (not keywords.get("shared_symbols")))
        return load(source, *arguments, **keywords)

    monkeypatch.setattr(toolchain, "load", counted)
    totals = fresh("return sum(x, 1)").options(target="scalar")
    for rows, columns in itertools.product(range(1, 4001, 160), range(1, 201, 5)):
        assert_same(totals(np.ones((rows, columns), np.float32)), np.full(rows, columns, np.float32))
    assert 1 < len(sources) <= 16


@pytest.mark.parametrize(("shape", "exact"), [((5000, 3), [3]), ((5000, 33), []), ((2, 5000), [2]), ((10, 3), [])])
def test_short_axes_of_large_tensors_are_compiled_in(shape, exact):
    variant = fresh("return x + 1").lower(np.ones(shape, np.float32)).variant
    assert [size.most for _, size in variant.sizes if size.is_exact] == exact


def test_a_result_follows_a_layout_only_through_out():
    double, x = fresh("return x * 2"), laid_out(sample((7, 19, 23)), (2, 0, 1))
    assert double(x).flags.c_contiguous
    out = np.empty_like(x)
    assert double(x, out=out) is out and out.strides == x.strides
    assert_same(out, x * 2)


def test_a_build_for_one_layout_never_meets_another():
    totals, x = fresh("return sum(x, 0)").options(target="scalar"), sample((100, 60))
    for view in (x, np.asfortranarray(x), np.asfortranarray(x)[:90], x[:, :50], x[::-1], x):
        assert_same(totals(view), view.sum(0))


def test_a_build_for_even_sizes_never_meets_an_odd_one():
    halves = fresh("return x[0::2] * 2, x[1::2] * 3")
    for length, factor in ((5000, 2), (5001, 1), (5002, 2), (0, 1)):
        x = sample((length,))
        assert [size.factor for _, size in halves.lower(x).variant.sizes] == [factor]
        for actual, expected in zip(halves(x), (x[0::2] * 2, x[1::2] * 3), strict=True):
            assert_same(actual, expected)


def test_a_late_shape_gets_its_variant_once_it_is_hot(monkeypatch):
    monkeypatch.setattr(limits, "VARIANTS", 1)
    totals = fresh("return sum(x, -1)").options(target="scalar")

    def calls_until_exact(columns):
        x = np.ones((1000, columns), np.float32)
        for count in range(1, 200):
            assert_same(totals(x), x.sum(-1))
            if "x_size1" not in totals.emit(x):  # which counts as a call
                return count
        return None

    assert [calls_until_exact(columns) for columns in (3, 4, 5)] == [1, limits.HOT_CALLS // 2, limits.HOT_CALLS]
