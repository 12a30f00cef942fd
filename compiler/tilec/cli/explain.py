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
    from tilec.cli import reports
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import kernel_and_arguments

    tested, arguments = kernel_and_arguments(program, parse_assignments(values or []), of_gradient=grad)
    reports.explain(tested, arguments, target, threads, html)
