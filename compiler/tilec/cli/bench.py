"""`tilec bench`."""

from typing import Annotated

import typer

from tilec.cli.output import Status
from tilec.cli.parameters import Grad, Interpret, Program, Ranks, Target, Threads, Values
from tilec.cli.ranks import spread

Seconds = Annotated[float, typer.Option(min=0, help="How long to spend timing the kernel, and then its golden.")]


def bench(
    context: typer.Context,
    program: Program,
    values: Values = None,
    seconds: Seconds = 1.0,
    target: Target = None,
    threads: Threads = None,
    interpret: Interpret = False,
    ranks: Ranks = None,
    grad: Grad = False,
) -> None:
    """Time a kernel beside its golden, once they are seen to agree."""
    spread(context, ranks)
    from tilec.cli import reports
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import kernel_and_arguments
    from tilec.tools.executor import Executor

    executor = Executor(target, threads, interpret)
    tested, arguments = kernel_and_arguments(program, parse_assignments(values or []), of_gradient=grad)
    if not reports.bench(tested, arguments, executor, seconds):
        raise typer.Exit(Status.FAILED)
