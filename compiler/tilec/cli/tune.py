"""`tilec tune`: searches for a kernel's fastest tile shapes, and records them."""

from typing import Annotated

import typer

from tilec.cli.output import Status
from tilec.cli.parameters import Program, Target, Threads, Values, is_model
from tilec_runtime.errors import ArgumentError

Seconds = Annotated[float, typer.Option(min=0, help="The time budget. A candidate that has begun is finished.")]


def tune(
    program: Program, values: Values = None, seconds: Seconds = 30, target: Target = None, threads: Threads = None
) -> None:
    """Search for the fastest tile shapes, and remember them for later calls on this CPU."""
    if is_model(program, None):
        raise ArgumentError(f"{program} is a model, and only kernels can be tuned")
    from tilec.cli import reports
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import find_kernel
    from tilec.tools.executor import Executor

    executor, tested = Executor(target, threads), find_kernel(program)
    arguments = tested.first_arguments(parse_assignments(values or []))
    if not reports.tune(tested, arguments, executor, seconds):
        raise typer.Exit(Status.FAILED)
