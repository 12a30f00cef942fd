"""`tilec tune`."""

from typing import Annotated

import typer

from tilec.cli.parameters import Program, Target, Threads, Values
from tilec.tools.output import Status

Seconds = Annotated[float, typer.Option(min=0, help="The time budget. A candidate that has begun is finished.")]


def tune(
    program: Program, values: Values = None, seconds: Seconds = 30, target: Target = None, threads: Threads = None
) -> None:
    """Search for the fastest tile shapes, and remember them for later calls on this CPU."""
    from tilec.tools import commands
    from tilec.tools.backend import Backend
    from tilec.tools.subjects import find_subject
    from tilec.tools.values import parse_assignments

    backend, subject = Backend(target, threads), find_subject(program)
    arguments = subject.first_arguments(parse_assignments(values or []))
    if not commands.tune(subject, arguments, backend, seconds):
        raise typer.Exit(Status.FAILED)
