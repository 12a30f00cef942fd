"""`tilec explain`: prints the optimisation remarks on each line of a kernel."""

from pathlib import Path
from typing import Annotated

import typer

from tilec.cli.parameters import Bits, Grad, Program, Target, Threads, Values, Wrt, gradient_for, is_model

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also time the kernel, and write a page about it.")]


def explain(
    program: Program,
    values: Values = None,
    html: Html = None,
    target: Target = None,
    threads: Threads = None,
    grad: Grad = False,
    wrt: Wrt = None,
    bits: Bits = None,
) -> None:
    """Show, line by line, what was fused, tiled, vectorised and threaded, and what to change where it was not.

    For a model, show where the time goes, layer by layer.
    """
    if is_model(program, bits, html=html, grad=grad, wrt=wrt):
        from tilec.cli import model_reports
        from tilec.tools.models import inputs_for

        model, given = model_reports.opened(program, values, bits, target, threads)
        model_reports.explain(model, inputs_for(model, given))
        return
    from tilec.cli import reports
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import kernel_and_arguments

    tested, arguments = kernel_and_arguments(program, parse_assignments(values or []), gradient_for(grad, wrt))
    reports.explain(tested, arguments, target, threads, html)
