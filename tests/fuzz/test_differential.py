"""A short run of the differential fuzzer. `make fuzz` does the long one."""

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from fuzz.generator import generate
from fuzz.trial import Build, check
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
