"""`tilec emit`."""

from typing import Annotated

import typer

from tilec.cli.parameters import Program, Target, Values

Stage = Annotated[str, typer.Option(help="c, tile, or the name of a pass for the IR after it.")]


def emit(program: Program, values: Values = None, stage: Stage = "c", target: Target = None) -> None:
    """Print a kernel's C, or its IR. The target need not be one that this CPU runs."""
    from tilec.tools.subjects import find_subject
    from tilec.tools.values import parse_assignments

    subject = find_subject(program)
    arguments = subject.first_arguments(parse_assignments(values or []))
    # By position where possible, as the kernel may have a parameter called `stage`.
    bound = subject.kernel.signature.bind_partial()
    bound.arguments.update(arguments)
    typer.echo(subject.kernel.options(target=target).emit(*bound.args, **bound.kwargs, stage=stage).rstrip("\n"))
