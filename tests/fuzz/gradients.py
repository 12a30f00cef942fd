"""Differentiates one program, and holds the gradient to finite differences, to its own source, and to its C."""

import copy
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

import tilec
from fuzz.expressions import FLOATS
from fuzz.generator import generate
from fuzz.hazards import is_misfit, is_owned_up_to
from fuzz.inputs import draw_call
from fuzz.trial import THREADS, bits, building
from snippets import assert_same, is_float
from tilec.gradients.request import SEEDS
from tilec.interop.torch.residuals import forward_part, may_save_residuals
from tilec.tools.check.finite_differences import Differences, NoGradientError

CALLS = 2
_DOUBLE = float(np.finfo(np.float64).eps)


def generate_differentiable(random, packed=False):
    while True:
        program = generate(random, packed)
        if program.parameters[0].dtype in FLOATS and any(t.dtype in FLOATS for t in program.results):
            return program


def _arguments(kernel, program, number):
    """Whole numbers would sit on every kink and jump."""
    call, rng = draw_call(program, number), np.random.default_rng([program.seed, number])
    for guarded in call.guarded:
        if is_float(guarded.array.dtype):
            guarded.array[...] = rng.standard_normal(guarded.array.shape) * 2
    return kernel.bind(*call.arguments)


def _hold_to_differences(differences, verdicts):
    """Both in fp64, so that they can be held to five digits."""
    for slope in differences.slopes_in_fp64(_DOUBLE):
        if not np.isfinite([slope.kink, slope.derived]).all():
            verdicts["slopes not measurable"] += 1
        else:
            assert slope.agrees, slope
            verdicts[
                "slopes at kinks" if not slope.is_smooth else "slopes equal" if slope.derived else "slopes zero"
            ] += 1


def _assert_close(actual, expected, differences, what):
    for mine, theirs in zip(actual, expected, strict=True):
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape), f"{what} differs in shape or dtype"
    wide = [[np.asarray(gradient, np.float64) for gradient in side] for side in (actual, expected)]
    if all(np.isfinite(theirs).all() for theirs in wide[1]):
        for mine, theirs in zip(*wide, strict=True):
            tolerance = differences.epsilon**0.5 * max(1, np.abs(theirs).max(initial=0))
            np.testing.assert_allclose(mine, theirs, rtol=0, atol=tolerance, err_msg=what)


def _flat(returned):
    return list(returned) if isinstance(returned, tuple) else [] if returned is None else [returned]


def _compare_other_forms(kernel, differences, expected, build, verdicts):
    """`value_and_grad`, and the two halves that autograd calls."""
    arguments, wrt = differences.arguments, differences.paths
    options = {"interpret": False, "target": build.target} if build and build.low_thresholds else {}
    own = {name: value for name, value in arguments.items() if name != SEEDS}
    results = _flat(kernel(**copy.deepcopy(own)))
    values, gradients = tilec.value_and_grad(kernel, wrt)(**arguments)
    _assert_close(gradients, expected, differences, "value_and_grad")
    for mine, theirs in zip(_flat(values), results, strict=True):
        assert_same(np.asarray(mine), np.asarray(theirs), "the value beside the gradient")
    if may_save_residuals(kernel, kernel.lower(**own).function) and (
        part := forward_part(kernel, own, wrt, len(results))
    ):
        residuals = kernel.derived(part).options(**options)(**own)[len(results) :]
        backward = kernel.derived(replace(part, part="backward")).options(**options)
        _assert_close(
            backward(**own, **{SEEDS: [*_flat(arguments[SEEDS]), *residuals]}), expected, differences, "the pair"
        )
        verdicts["pairs with residuals"] += 1


def _compare(kernel, program, number, build, verdicts):
    try:
        differences = Differences(kernel, _arguments(kernel, program, number))
    except (tilec.KernelError, tilec.ArgumentError) as error:
        verdicts["calls without a gradient" if isinstance(error, NoGradientError) else "calls refused"] += 1
        return
    derived, arguments = differences.kernel, differences.arguments
    expected = derived(**arguments)
    _hold_to_differences(differences, verdicts)
    source = derived.emit(**arguments, stage="source")
    verdicts["gradients with checkpoints"] += "_checkpoints" in source
    rewritten = tilec.loads(source).k_grad.options(interpret=True)
    _assert_close(rewritten(**arguments), expected, differences, "the gradient's source")
    if number == 1:
        _compare_other_forms(kernel, differences, expected, build, verdicts)
    if number == 0 and program.seed % 4 == 0:
        _hold_to_differences(Differences(derived, arguments), verdicts)
        verdicts["second gradients"] += 1
    if build:
        outcomes = [derived.options(interpret=False, target=build.target, threads=n)(**arguments) for n in THREADS]
        assert len({tuple(map(bits, outcome)) for outcome in outcomes}) == 1, "the bits depend on the threads"
        _assert_close(outcomes[0], expected, differences, "the compiled gradient")


def check_gradient(program, build):
    """Raises if anything is wrong. Without a build, only the interpreter runs."""
    verdicts = Counter()
    with building(build, False) if build else nullcontext(), np.errstate(all="ignore"):
        kernel = tilec.loads(program.plain_source).k.options(interpret=True)
        for number in range(CALLS):
            try:
                _compare(kernel, program, number, build, verdicts)
            except Exception as error:
                if isinstance(error, tilec.CompileError) and "`bitcast` has no derivative" in str(error):
                    return Counter(["programs without a derivative"])
                if isinstance(error, tilec.CompileError) and (is_misfit(error) or is_owned_up_to(error)):
                    return Counter(["programs refused"])
                error.add_note(f"{build}, call {number}: {draw_call(program, number).sizes}\n{program.plain_source}")
                raise
    return verdicts
