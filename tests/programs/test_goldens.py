"""Every case of every bundled program, on the interpreter and compiled."""

import pytest

from tilec.jit.binding.arguments import classify
from tilec.tools.calls import bind
from tilec.tools.check.kernel_under_test import bundled_programs, kernels_in
from tilec.tools.check.verdicts import check
from tilec.tools.executor import Executor

SUBJECTS = [subject for path in bundled_programs() for subject in kernels_in(path)]


def test_every_bundled_kernel_has_a_golden_and_cases():
    assert SUBJECTS
    for subject in SUBJECTS:
        assert subject.listed_cases() and subject.golden.has_function, subject.name


def cases_of(subject):
    """Cases that share the first one's build meet every target. The next three builds take turns on them."""
    builds = {}
    for case in subject.listed_cases():
        keys = classify(subject.kernel.signature, bind(subject.kernel, case.arguments())).keys
        turn = builds.setdefault(tuple(keys.values()), len(builds))
        marks = pytest.mark.one_target(turn=turn if turn <= 3 else None) if turn else ()
        yield pytest.param(subject, case, id=f"{subject.name}-{case.name}", marks=marks)


@pytest.mark.parametrize(("subject", "case"), [case for subject in SUBJECTS for case in cases_of(subject)])
def test_agrees_with_its_golden(subject, case, backend):
    verdict = check(subject, case.arguments(), Executor(**backend))
    assert verdict.comparison.agrees, "\n".join([*verdict.comparison.mismatches, verdict.diagnosis or ""])
