"""Whole functions from many fields, unchanged, against Python's own run."""

import pytest

import tilec
from njit.oracle import agrees
from njit.samples import PROGRAMS, Inputs


@pytest.mark.parametrize("name", PROGRAMS)
def test_sample_is_interpreted_rightly(name):
    function, make_arguments = PROGRAMS[name]
    assert (
        agrees(tilec.njit(function).options(interpret=True), *make_arguments(Inputs(is_small=True)), slack=100) is None
    )


@pytest.mark.one_target
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] * (k % 3 > 0)) for k, name in enumerate(PROGRAMS)]
)
def test_sample_is_compiled_rightly_and_serves_other_sizes(name, target):
    function, make_arguments = PROGRAMS[name]
    kernel = tilec.njit(function).options(target=target.name)
    for seed in (1, 2):
        assert agrees(kernel, *make_arguments(Inputs(is_small=True, seed=seed)), slack=100) is None


# Python would take minutes over the plain loops. The benchmark compares those with Numba.
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name, (f, _) in PROGRAMS.items() if not f.__module__.endswith("loops")])
def test_sample_agrees_at_the_benchmarks_size(name):
    function, make_arguments = PROGRAMS[name]
    assert agrees(tilec.njit(function), *make_arguments(Inputs()), slack=100) is None
