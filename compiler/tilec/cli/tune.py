"""`tilec tune`."""

from typing import Annotated

import typer

from tilec.cli.output import Status
from tilec.cli.parameters import Program, Target, Threads, Values

Seconds = Annotated[float, typer.Option(min=0, help="The time budget. A candidate that has begun is finished.")]


def tune(
    program: Program, values: Values = None, seconds: Seconds = 30, target: Target = None, threads: Threads = None
) -> None:
    """Search for the fastest tile shapes, and remember them for later calls on this CPU."""
    from tilec.cli import reports
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import find_subject
    from tilec.tools.executor import Backend

    backend, subject = Backend(target, threads), find_subject(program)
    arguments = subject.first_arguments(parse_assignments(values or []))
    if not reports.tune(subject, arguments, backend, seconds):
        raise typer.Exit(Status.FAILED)
