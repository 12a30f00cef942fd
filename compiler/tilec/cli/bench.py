"""`tilec bench`."""

from typing import Annotated

import typer

from tilec.cli.parameters import Interpret, Program, Ranks, Target, Threads, Values
from tilec.cli.ranks import spread
from tilec.tools.output import Status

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
) -> None:
    """Time a kernel beside its golden, once they are seen to agree."""
    spread(context, ranks)
    from tilec.tools import commands
    from tilec.tools.backend import Backend
    from tilec.tools.subjects import find_subject
    from tilec.tools.values import parse_assignments

    backend, subject = Backend(target, threads, interpret), find_subject(program)
    arguments = subject.first_arguments(parse_assignments(values or []))
    if not commands.bench(subject, arguments, backend, seconds):
        raise typer.Exit(Status.FAILED)
