"""The bundled programs as they are written, and the training example."""

import itertools
import runpy
from pathlib import Path

import pytest

from tilec.formats.arrays import is_float
from tilec.tools.calls import bind, tensors_of
from tilec.tools.check.kernel_under_test import bundled_programs, kernels_in
from tilec.tools.check.verdicts import check_gradient
from tilec.tools.executor import Executor


def cases():
    """The usual run takes each kernel's largest case that is still small, on the interpreter."""
    for subject in (subject for path in bundled_programs() for subject in kernels_in(path)):
        sizes = {}
        for case in subject.listed_cases():
            tensors = tensors_of(bind(subject.kernel, case.arguments())).values()
            if any(is_float(x.dtype) for x in tensors):
                sizes[case] = sum(x.size for x in tensors)
        usual = max(sizes, key=lambda case: sizes[case] if sizes[case] < 20_000 else -sizes[case], default=None)
        for case in sizes:
            marks = pytest.mark.one_target(turn=None) if case is usual else pytest.mark.exhaustive
            yield pytest.param(subject, case, id=f"{subject.name}-{case.name}", marks=marks)


@pytest.mark.parametrize(("subject", "case"), list(cases()))
def test_the_gradient_agrees_with_differences(subject, case, backend):
    verdict = check_gradient(subject, case.arguments(), Executor(**backend))
    assert verdict.comparison.agrees, verdict.findings


def test_training_follows_pytorch():
    pytest.importorskip("torch")
    example = runpy.run_path(str(Path(__file__).parents[2] / "programs/training/train.py"))
    runs = (
        example["training"](example[ops], width=32, layers=1, length=24, batch=2) for ops in ("TILE_OPS", "PYTORCH_OPS")
    )
    ours, theirs = ([loss for loss, _ in itertools.islice(run, 50)] for run in runs)
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert ours[-1] < 0.8 * ours[0]
