"""Checks a kernel against its golden, or without one against the interpreter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilec.analysis.initialisation import unwritten
from tilec.interpreter.finite import NotFiniteError
from tilec.tools.calls import Arguments, Outcome, bind, call
from tilec.tools.check.compare import Comparison, Tolerance, compare
from tilec.tools.check.finite_differences import Differences
from tilec.tools.check.golden import golden_path
from tilec.tools.check.kernel_under_test import KernelUnderTest
from tilec.tools.executor import Executor
from tilec_runtime.errors import ArgumentError, KernelError
from tilec_runtime.ranks import group_of


@dataclass(frozen=True)
class Verdict:
    reference: str
    """What the kernel was compared with: "the golden" or "the interpreter"."""
    comparison: Comparison
    diagnosis: str | None = None
    """Whose fault a mismatch seems to be."""
    unit: str = "element"

    @property
    def findings(self) -> list[str]:
        return [*self.comparison.mismatches, *filter(None, [self.diagnosis])]


def check(tested: KernelUnderTest, given: Arguments, executor: Executor) -> Verdict:
    arguments = bind(tested.kernel, given)
    with group_of().lockstep():  # A rank that stopped alone would go on to the next case without the others.
        outcome = call(executor.apply(tested.kernel), arguments)
    return judge(tested, arguments, outcome, executor)


def check_gradient(tested: KernelUnderTest, given: Arguments, executor: Executor, wrt: Sequence[str] = ()) -> Verdict:
    with group_of().lockstep():
        slopes = list(Differences(executor.apply(tested.kernel), given, wrt).slopes())
    smooth = [slope for slope in slopes if slope.is_smooth]
    errors = [abs(slope.derived - slope.measured) for slope in smooth]
    # Differences that are not finite say nothing of the gradient.
    wrong = [str(slope) for slope in slopes if not slope.agrees and math.isfinite(slope.kink)]
    return Verdict("finite differences", Comparison(tuple(wrong), len(smooth), max(errors, default=0.0)), unit="slope")


def judge(tested: KernelUnderTest, arguments: Arguments, outcome: Outcome, executor: Executor) -> Verdict:
    """The verdict on the `outcome` that `executor` gave for `arguments`."""
    if not outcome.results and not outcome.written:
        return Verdict("its reference", Comparison(("the kernel returns and writes nothing",)))

    if tested.golden is None:
        if executor.interpret:
            missing = golden_path(tested.path) if tested.path else "a golden"
            raise ArgumentError(f"the interpreter has nothing to be compared with: {missing} is missing")
        comparison = compare(outcome, _interpret(tested, arguments), arguments, tested.tolerance(arguments))
        return Verdict("the interpreter", _of_all_ranks(comparison))

    tolerance = tested.tolerance(arguments)
    comparison = _of_all_ranks(compare(outcome, tested.golden.expect(arguments), arguments, tolerance))
    if comparison.agrees:
        return Verdict("the golden", comparison + _unwritten(tested, arguments, executor))
    findings = [
        None if executor.interpret else _diagnose(tested, arguments, outcome, tolerance),
        _first_nan(tested, arguments) if comparison.has_stray_nan else None,
    ]
    return Verdict("the golden", comparison, "\n".join(filter(None, findings)) or None)


def _of_all_ranks(own: Comparison) -> Comparison:
    everyones: list[Comparison] = group_of().gather_objects(own)
    if len(everyones) == 1:
        return own
    total = Comparison()
    for rank, each in enumerate(everyones):
        total += replace(
            each,
            mismatches=tuple(f"rank {rank}: {line}" for line in each.mismatches),
            not_finite=tuple(f"rank {rank}'s {name}" for name in each.not_finite),
        )
    return total


def _interpret(tested: KernelUnderTest, arguments: Arguments) -> Outcome:
    return call(tested.kernel.options(interpret=True), arguments)


def _unwritten(tested: KernelUnderTest, arguments: Arguments, executor: Executor) -> Comparison:
    """Zeros that were never written may agree with a golden. Only the interpreter can tell them from others."""
    if executor.interpret or group_of().size > 1:
        return Comparison()
    if all(buffer.may_stay_unwritten for buffer in unwritten(tested.kernel.lower(**arguments).function)):
        return Comparison()
    try:
        _interpret(tested, arguments)
    except KernelError as error:
        return Comparison((str(error),))
    return Comparison()


def _first_nan(tested: KernelUnderTest, arguments: Arguments) -> str | None:
    if group_of().size > 1:  # a rank that stopped alone would leave the others waiting
        return None
    try:
        call(tested.kernel.options(stop_at_nan=True), arguments)
    except KernelError as error:
        return f"the first value that is not finite: {error}" if isinstance(error, NotFiniteError) else None
    return "no op of the kernel makes a NaN or an infinity, so it comes from an argument or a constant"


def _diagnose(tested: KernelUnderTest, arguments: Arguments, compiled: Outcome, tolerance: Tolerance) -> str:
    try:
        interpreted = _interpret(tested, arguments)
    except KernelError as error:
        return f"the interpreter finds a fault in the kernel: {error}"
    if _of_all_ranks(compare(compiled, interpreted, arguments, tolerance)).agrees:
        return "the compiled code agrees with the interpreter, so the kernel or the golden is wrong"
    if _of_all_ranks(compare(compiled, interpreted, arguments)).agrees:
        return "the compiled code and the interpreter differ by rounding only, which this tolerance does not allow"
    return "the compiled code and the interpreter disagree, which points to a bug in tilec"
