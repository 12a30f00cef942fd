"""`tilec tune`."""

from typing import Annotated

import typer

from tilec.cli.output import Status, counted, report_verdict, say, warn
from tilec.cli.parameters import Program, Target, Threads, Values
from tilec_runtime.errors import ArgumentError

Seconds = Annotated[float, typer.Option(min=0, help="The time budget. A candidate that has begun is finished.")]


def tune(
    program: Program, values: Values = None, seconds: Seconds = 30, target: Target = None, threads: Threads = None
) -> None:
    """Search for the fastest tile shapes, and remember them for later calls on this CPU."""
    from rich.console import Console
    from rich.progress import Progress

    from tilec.formats.whole_files import whole_file
    from tilec.kernel import staged_call, without_tuning
    from tilec.launch import tuning
    from tilec.tools import calls
    from tilec.tools.backend import Backend
    from tilec.tools.check import judge
    from tilec.tools.subjects import find_subject
    from tilec.tools.tune import Search
    from tilec.tools.values import parse_assignments
    from tilec_runtime.ranks import group_of
    from tilec_runtime.targets import resolve_target

    if group_of().size > 1:
        raise ArgumentError("tune runs in a single process")
    backend, subject = Backend(target, threads), find_subject(program)
    search = Search(backend.apply(subject.kernel), subject.first_arguments(parse_assignments(values or [])))
    say((subject.name, "bold"), f"({calls.describe_arguments(search.arguments)}) on {backend}")
    if subject.golden and subject.golden.has_function:
        search.tolerance = subject.golden.tolerance(search.arguments)
        outcome = calls.call(without_tuning(search.kernel), search.arguments)
        if report_verdict(judge(subject, search.arguments, outcome, backend)) != Status.FINE:
            raise typer.Exit(Status.FAILED)

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Tuning", total=seconds)
        record = search.run(seconds, lambda elapsed: bar.update(task, completed=elapsed))
    if search.caveat and not (subject.golden and subject.golden.has_function):  # The verdict has said so.
        warn(search.caveat)
    for tiles in search.rejected:
        say(("rejected", "yellow"), f"  {tuning.describe(tiles)}, as the results differ")

    signature, chosen = staged_call(search.kernel, search.arguments)[0].signature, resolve_target(target)
    path = tuning.path_of(signature, chosen)
    with whole_file(path, parents=True) as stream:
        stream.write(tuning.encode(signature, chosen, record).encode())
    gain = f", {record.speedup:.2f} times as fast as the author's" if record.tiles else ""
    say(("best", "bold green"), f" of {counted(search.tried + 1, 'candidate')}: {tuning.describe(record.tiles)}{gain}")
    say(f"recorded in {path}")
