"""`tilec run`: calls a kernel or a model, and prints or saves its results."""

from pathlib import Path
from typing import Annotated

import typer

from tilec.cli.output import Status, counted, duration, report_verdict, say, say_rows, warn
from tilec.cli.parameters import Bits, Interpret, Program, Ranks, Sanitize, Target, Threads, Values, is_model
from tilec.cli.ranks import spread
from tilec.cli.sanitize import restart_sanitized
from tilec_runtime.errors import ArgumentError
from tilec_runtime.ranks import group_of

Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Save the results: .npy or .bin for one, .npz or .safetensors for any."
    ),
]
StopAtNan = Annotated[
    bool, typer.Option("--stop-at-nan", help="Interpret, and stop at the first line that makes a NaN or an infinity.")
]


def run(
    context: typer.Context,
    program: Program,
    values: Values = None,
    output: Output = None,
    target: Target = None,
    threads: Threads = None,
    interpret: Interpret = False,
    ranks: Ranks = None,
    sanitize: Sanitize = False,
    stop_at_nan: StopAtNan = False,
    bits: Bits = None,
) -> None:
    """Build and run a kernel or a model, and summarise its results."""
    is_whole_model = is_model(program, bits, ranks=ranks, stop_at_nan=stop_at_nan)
    spread(context, ranks)
    interpret |= stop_at_nan
    if sanitize:
        restart_sanitized(context, interpret=interpret)
    if is_whole_model:
        _run_model(program, values, output, bits, target, threads, interpret)
        return
    from tilec.cli.values import parse_assignments, with_mpi_rank
    from tilec.formats import data_files
    from tilec.formats.arrays import summarise
    from tilec.tools import calls
    from tilec.tools.check.kernel_under_test import find_kernel
    from tilec.tools.check.verdicts import judge
    from tilec.tools.executor import Executor
    from tilec.tools.timing import measure

    world = group_of()
    if output and world.size > 1 and "{rank}" not in str(output):
        raise ArgumentError(f"every rank would write {output}; put {{rank}} in its name")
    if output:
        output = Path(with_mpi_rank(str(output)))
        data_files.check_destination(output)
    executor = Executor(target, threads, interpret)
    tested = find_kernel(program)
    kernel = executor.apply(tested.kernel).options(stop_at_nan=stop_at_nan)
    arguments = tested.first_arguments(parse_assignments(values or []))

    say((tested.name, "bold"), f"({calls.describe_arguments(arguments)}) on {executor}")
    outcome = calls.call(kernel, arguments)
    summaries = world.gather_objects({name: summarise(value) for name, value in outcome.by_name().items()})
    say_rows(
        (f"rank {rank} " * (world.size > 1) + name, text)
        for rank, rows in enumerate(summaries)
        for name, text in rows.items()
    )

    status = Status.FINE
    if not values and tested.golden and tested.golden.has_function:
        status = report_verdict(judge(tested, arguments, outcome, executor))
        own = calls.fresh_copy(arguments)
        timing = measure(lambda: kernel(**own), seconds=0.2, max_calls=25)
        say(("time", "bold"), f"  {duration(timing.median)} (median of {counted(timing.calls, 'call')})")
    if output:
        data_files.write(output, outcome.by_name())
        say(f"saved {', '.join(world.gather_objects(str(output)))}")
    raise typer.Exit(status)


def _run_model(
    path: str,
    values: list[str] | None,
    output: Path | None,
    bits: int | None,
    target: str | None,
    threads: int | None,
    interpret: bool,
) -> None:
    from tilec.cli import model_reports
    from tilec.formats import data_files
    from tilec.formats.arrays import summarise
    from tilec.tools.models import inputs_for

    if output:
        data_files.check_destination(output)
    model, given = model_reports.opened(path, values, bits, target, threads, interpret=interpret)
    model_reports.heading(model, inputs := inputs_for(model, given))
    if made_up := [port.name for port in model.inputs if port.name not in given]:
        warn(f"{', '.join(made_up)} {'were' if len(made_up) > 1 else 'was'} not given, and so made up")
    results = dict(zip((port.name for port in model.outputs), model.run(inputs), strict=True))
    say_rows((name, summarise(array)) for name, array in results.items())
    if output:
        data_files.write(output, results)
        say(f"saved {output}")
