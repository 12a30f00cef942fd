"""`tilec bench`: times a kernel beside its golden."""

from typing import Annotated

import typer

from tilec.cli.output import Status
from tilec.cli.parameters import (
    Bits,
    Grad,
    Interpret,
    Program,
    Ranks,
    Target,
    Threads,
    Values,
    Wrt,
    gradient_for,
    is_model,
)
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
    wrt: Wrt = None,
    bits: Bits = None,
) -> None:
    """Time a model, or a kernel beside its golden, once they are seen to agree."""
    if is_model(program, bits, ranks=ranks, grad=grad, wrt=wrt):
        from tilec.cli import model_reports
        from tilec.tools.models import inputs_for

        model, given = model_reports.opened(program, values, bits, target, threads, interpret=interpret)
        model_reports.bench(model, inputs_for(model, given), seconds)
        return
    spread(context, ranks)
    from tilec.cli import reports
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import kernel_and_arguments
    from tilec.tools.executor import Executor

    executor = Executor(target, threads, interpret)
    tested, arguments = kernel_and_arguments(program, parse_assignments(values or []), gradient_for(grad, wrt))
    if not reports.bench(tested, arguments, executor, seconds):
        raise typer.Exit(Status.FAILED)
