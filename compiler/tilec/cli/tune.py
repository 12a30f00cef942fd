"""`tilec tune`: searches for the fastest schedule of a kernel or a model, and records it."""

from typing import Annotated

import typer

from tilec.cli.output import Status
from tilec.cli.parameters import Bits, Program, Target, Threads, Values, is_model

Seconds = Annotated[float, typer.Option(min=0, help="The time budget. A candidate that has begun is finished.")]


def tune(
    program: Program,
    values: Values = None,
    seconds: Seconds = 30,
    target: Target = None,
    threads: Threads = None,
    bits: Bits = None,
) -> None:
    """Search for the fastest schedule, and remember it for later calls of this kind on this CPU."""
    if is_model(program, bits):
        from tilec.cli import model_reports
        from tilec.tools.models import inputs_for

        model, given = model_reports.opened(program, values, bits, target, threads, builds=False)
        model_reports.tune(model, inputs_for(model, given), seconds)
        return
    from tilec.cli import reports
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import find_kernel
    from tilec.tools.executor import Executor

    executor, tested = Executor(target, threads), find_kernel(program)
    arguments = tested.first_arguments(parse_assignments(values or []))
    if not reports.tune(tested, arguments, executor, seconds):
        raise typer.Exit(Status.FAILED)
