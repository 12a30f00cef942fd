"""A short run of the differential fuzzer. `make fuzz` does the long one."""

import random

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from fuzz.generator import generate
from fuzz.gradients import check_gradient, generate_differentiable
from fuzz.networks import check_network, generate_network
from fuzz.trial import Build, check, watching_sums
from snippets import kernel
from tilec_runtime.targets import available_targets

programs = st.randoms(use_true_random=False).map(generate)


@settings(
    max_examples=3,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
@given(programs)
def test_generated_programs_agree_with_the_interpreter(program):
    for target in available_targets():
        check(program, Build(target.name, optimise=False))


@pytest.mark.parametrize(("term", "inexact"), [(3, False), (2**23 + 1, True)])
def test_scattered_sums_are_exact_only_while_they_are_small(term, inexact):
    scatter = kernel("@jit\ndef k(y, index, x):\n    index_add_(y, 0, index, x)\n", {"interpret": True})
    with watching_sums() as sums:
        scatter(np.zeros(1, np.float32), np.zeros(3, np.int64), np.full(3, term, np.float32))
    assert bool(sums) == inexact


@pytest.mark.parametrize("number", [*range(6), 802, 1463])  # The last two have a fast wave, and a tie.
def test_generated_gradients_agree_with_differences(number):
    build = Build(available_targets()[0].name, optimise=False) if number < 2 else None
    assert check_gradient(generate_differentiable(random.Random(number)), build)


@pytest.mark.parametrize("number", range(3))
def test_generated_networks_agree_with_the_interpreter(number):
    build = Build(available_targets()[0].name, optimise=False, schedule_seed=number or None)
    assert check_network(generate_network(random.Random(number)), build)["calls equal"]
