"""`tilec emit`: prints a kernel's C, or its IR after a stage."""

from typing import Annotated

import typer

from tilec.cli.parameters import Grad, Program, Target, Values, Wrt, gradient_for, is_model
from tilec_runtime.errors import ArgumentError

Stage = Annotated[str, typer.Option(help="c, source, tile, or the name of a pass for the IR after it.")]


def emit(
    program: Program,
    values: Values = None,
    stage: Stage = "c",
    target: Target = None,
    grad: Grad = False,
    wrt: Wrt = None,
) -> None:
    """Print a kernel's C, or its IR. The target need not be one that this CPU runs."""
    if is_model(program, None):
        raise ArgumentError(f"{program} is a model, and it has no single kernel to print; `tilec export` writes its C")
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import kernel_and_arguments

    tested, arguments = kernel_and_arguments(program, parse_assignments(values or []), gradient_for(grad, wrt))
    # By position where possible, as the kernel may have a parameter called `stage`.
    bound = tested.kernel.signature.bind_partial()
    bound.arguments.update(arguments)
    typer.echo(tested.kernel.options(target=target).emit(*bound.args, **bound.kwargs, stage=stage).rstrip("\n"))
