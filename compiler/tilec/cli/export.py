"""`tilec export`: writes a kernel or a model as C that needs no Python."""

from pathlib import Path
from typing import Annotated

import typer

from tilec.cli.parameters import Bits, Grad, Program, Target, Values, Wrt, gradient_for, is_model
from tilec_runtime.errors import ArgumentError

Folder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write, or to add to.")]
Name = Annotated[
    str | None,
    typer.Option(help="Write NAME.c and NAME.h, with the function tilec_NAME. By default the kernel's or the model's."),
]


def export(
    program: Program,
    output: Folder,
    values: Values = None,
    name: Name = None,
    target: Target = None,
    grad: Grad = False,
    wrt: Wrt = None,
    bits: Bits = None,
) -> None:
    """Write a kernel or a model as C that needs no Python. Sizes stay dynamic.

    The values give a kernel's dtypes, ranks and constants.
    """
    if is_model(program, bits, grad=grad, wrt=wrt):
        from tilec.cli import model_reports

        if values:
            raise ArgumentError(f"{program} is a model, and its export takes no values")
        model_reports.export(model_reports.opened(program, None, bits, target, builds=False)[0], output, name)
        return
    from tilec.cli import reports
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import kernel_and_arguments

    tested, arguments = kernel_and_arguments(program, parse_assignments(values or []), gradient_for(grad, wrt))
    reports.export(tested, arguments, target, output, name)
