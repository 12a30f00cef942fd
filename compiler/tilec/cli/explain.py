"""`tilec explain`."""

from pathlib import Path
from typing import Annotated

import typer

from tilec.cli.parameters import Grad, Program, Target, Threads, Values

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also time the kernel, and write a page about it.")]


def explain(
    program: Program,
    values: Values = None,
    html: Html = None,
    target: Target = None,
    threads: Threads = None,
    grad: Grad = False,
) -> None:
    """Show, line by line, what was fused, tiled, vectorised and threaded, and what to change where it was not."""
    from tilec.tools import commands
    from tilec.tools.subjects import subject_and_arguments
    from tilec.tools.values import parse_assignments

    subject, arguments = subject_and_arguments(program, parse_assignments(values or []), of_gradient=grad)
    commands.explain(subject, arguments, target, threads, html)
