"""`tilec bench`."""

from typing import Annotated

import typer

from tilec.cli.output import Status, counted, duration, report_verdict, say, say_rows
from tilec.cli.parameters import Interpret, Program, Ranks, Target, Threads, Values
from tilec.cli.ranks import spread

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
    from tilec.tools import calls
    from tilec.tools.backend import Backend
    from tilec.tools.check import judge
    from tilec.tools.subjects import find_subject
    from tilec.tools.timing import bytes_moved, measure
    from tilec.tools.values import parse_assignments

    backend = Backend(target, threads, interpret)
    subject = find_subject(program)
    kernel, golden = backend.apply(subject.kernel), subject.golden
    arguments = subject.first_arguments(parse_assignments(values or []))

    say((subject.name, "bold"), f"({calls.describe_arguments(arguments)}) on {backend}")
    outcome = calls.call(kernel, arguments)
    if golden and golden.has_function and report_verdict(judge(subject, arguments, outcome, backend)) != Status.FINE:
        raise typer.Exit(Status.FAILED)

    own = calls.fresh_copy(arguments)
    timing = measure(lambda: kernel(**own), seconds=seconds)
    calls_made = f"median of {counted(timing.calls, 'call')}, fastest {duration(timing.fastest)}"
    rows = [
        ("time", f"{duration(timing.median)} ({calls_made})"),
        ("bandwidth", f"{bytes_moved(arguments, outcome) / timing.median / 1e9:.2f} GB/s"),
    ]
    if golden and (flops := golden.flops(arguments)) is not None:
        rows.append(("arithmetic", f"{flops / timing.median / 1e9:.2f} GFLOP/s"))
    if golden and golden.has_function:
        with golden.prepared(calls.fresh_copy(arguments)) as function:
            reference = measure(function, seconds=seconds)
        rows.append(("golden", f"{duration(reference.median)} ({reference.median / timing.median:.2f} times as long)"))
    say_rows(rows)
