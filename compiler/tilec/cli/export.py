"""`tilec export`."""

from pathlib import Path
from typing import Annotated

import typer

from tilec.cli.parameters import Grad, Program, Target, Values

Folder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write, or to add to.")]
Name = Annotated[
    str | None, typer.Option(help="Write NAME.c and NAME.h, with the function tilec_NAME. By default the kernel's.")
]


def export(
    program: Program,
    output: Folder,
    values: Values = None,
    name: Name = None,
    target: Target = None,
    grad: Grad = False,
) -> None:
    """Write a kernel as C that needs no Python. The values give the dtypes, ranks and constants; sizes stay dynamic."""
    from tilec.cli import reports
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import kernel_and_arguments

    tested, arguments = kernel_and_arguments(program, parse_assignments(values or []), of_gradient=grad)
    reports.export(tested, arguments, target, output, name)
