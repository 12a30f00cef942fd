"""Every case of every bundled program, on the interpreter and on each target."""

import pytest

from tilec.tools.backend import Backend
from tilec.tools.check import check
from tilec.tools.subjects import bundled_programs, subjects_in

SUBJECTS = [subject for path in bundled_programs() for subject in subjects_in(path)]


def test_every_bundled_kernel_has_a_golden_and_cases():
    assert SUBJECTS
    for subject in SUBJECTS:
        assert subject.listed_cases() and subject.golden.has_function, subject.name


@pytest.mark.parametrize(
    ("subject", "case"),
    [
        pytest.param(subject, case, id=f"{subject.name}-{case.name}")
        for subject in SUBJECTS
        for case in subject.listed_cases()
    ],
)
def test_agrees_with_its_golden(subject, case, backend):
    verdict = check(subject, case.arguments(), Backend(**backend))
    assert verdict.comparison.agrees, "\n".join([*verdict.comparison.mismatches, verdict.diagnosis or ""])
