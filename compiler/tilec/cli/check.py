"""`tilec check`: compares kernels, or their gradients, with a reference on each of their test cases."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilec.cli.output import Status, counted, report_error, report_verdict, say
from tilec.cli.parameters import (
    Bits,
    Interpret,
    Program,
    Ranks,
    Sanitize,
    Target,
    Threads,
    Values,
    Wrt,
    gradient_for,
    is_model,
)
from tilec.cli.ranks import spread
from tilec.cli.sanitize import restart_sanitized
from tilec_runtime.errors import ArgumentError, Error, KernelError, ToolchainError

if TYPE_CHECKING:
    from tilec.tools.calls import Arguments
    from tilec.tools.check.kernel_under_test import KernelUnderTest
    from tilec.tools.executor import Executor

_Names = tuple[str, ...] | None


def check(
    context: typer.Context,
    program: Program,
    values: Values = None,
    target: Target = None,
    threads: Threads = None,
    interpret: Interpret = False,
    ranks: Ranks = None,
    sanitize: Sanitize = False,
    grad: Annotated[bool, typer.Option("--grad", help="Compare the gradient with finite differences in fp64.")] = False,
    wrt: Wrt = None,
    bits: Bits = None,
) -> None:
    """Compare a kernel, program or folder with its goldens, or a model with its source.

    Without a golden file, the compiled code is compared with the interpreter.
    """
    is_whole_model = is_model(program, bits, ranks=ranks, grad=grad, wrt=wrt)
    spread(context, ranks)
    if sanitize:
        restart_sanitized(context, interpret=interpret)
    if is_whole_model:
        from tilec.cli import model_reports
        from tilec.tools import models

        model, given = model_reports.opened(program, values, bits, target, threads, interpret=interpret)
        model_reports.heading(model, inputs := models.inputs_for(model, given))
        raise typer.Exit(report_verdict(models.check(model, inputs)))
    from tilec.cli.values import parse_assignments
    from tilec.tools.check.kernel_under_test import find_kernel, kernels_in, split_reference
    from tilec.tools.executor import Executor

    executor, names = Executor(target, threads, interpret), gradient_for(grad, wrt)
    if Path(program).is_dir():
        if values:
            raise ArgumentError(f"{program} is a folder, and values can only be given to one kernel")
        statuses = list(_check_folder(Path(program), executor, names))
    elif values or split_reference(program)[1]:
        statuses = list(_check_kernel(find_kernel(program), parse_assignments(values or []), executor, names))
    elif len(kernels := kernels_in(program)) == 1:
        statuses = list(_check_kernel(kernels[0], {}, executor, names))
    else:
        statuses = list(_check_listed(kernels, executor, names))

    if not statuses:
        raise ArgumentError(f"found no cases to check in {program}; list some in a golden file, or give name=VALUE")
    say(f"{statuses.count(Status.FINE)} of {counted(len(statuses), 'check')} passed on {executor}")
    raise typer.Exit(max(statuses))


def _check_folder(folder: Path, executor: Executor, names: _Names) -> Iterator[Status]:
    """One broken program does not hide the verdicts on the others."""
    from tilec.tools.check.kernel_under_test import kernels_in, programs_in

    for path in programs_in(folder):
        try:
            yield from _check_listed(kernels_in(path), executor, names)
        except ToolchainError:
            raise
        except Error as error:
            say(("FAIL", "bold red"), f"  {path}")
            yield report_error(error)


def _check_listed(kernels: list[KernelUnderTest], executor: Executor, names: _Names) -> Iterator[Status]:
    for tested in kernels:
        if tested.listed_cases():
            yield from _check_kernel(tested, {}, executor, names)
        else:
            say(("skip", "yellow"), f"  {tested.name} has no cases")


def _check_kernel(tested: KernelUnderTest, values: Arguments, executor: Executor, names: _Names) -> Iterator[Status]:
    from tilec.tools.check.finite_differences import NoGradientError
    from tilec.tools.check.verdicts import check, check_gradient

    for case in tested.cases(values):
        label = f"{tested.name} [{case.name}] "
        try:
            given = tested, case.arguments(), executor
            yield report_verdict(check(*given) if names is None else check_gradient(*given, names), label)
        except NoGradientError as error:
            say(("skip", "yellow"), f"  {label}{error}")
        except KernelError as error:
            say(("FAIL", "bold red"), f"  {label}stopped")
            yield report_error(error)
