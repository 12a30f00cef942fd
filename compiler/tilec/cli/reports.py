"""What `bench`, `explain`, `tune` and `export` do and print, whether they are called from a shell or from Python."""

from __future__ import annotations

from pathlib import Path

from tilec.cli.output import Status, counted, duration, report_verdict, say, say_rows, time_bar, warn
from tilec.codegen.standalone import standalone
from tilec.context import Context
from tilec.ir.schedule import Schedule
from tilec.jit import tuning
from tilec.jit.options import Options
from tilec.pipeline import lower_fully
from tilec.tools import calls
from tilec.tools.calls import Arguments, describe_arguments
from tilec.tools.check.compare import DEFAULT
from tilec.tools.check.kernel_under_test import KernelUnderTest
from tilec.tools.check.verdicts import judge
from tilec.tools.executor import Executor
from tilec.tools.explain import remarks as explaining
from tilec.tools.export import check_conflicts, runtime_files
from tilec.tools.timing import Timing, bytes_moved, measure
from tilec.tools.tune.kernels import tune_kernel
from tilec.whole_files import whole_file, write_into
from tilec_runtime.errors import ArgumentError
from tilec_runtime.ranks import group_of
from tilec_runtime.targets import resolve_target


def bench(tested: KernelUnderTest, arguments: Arguments, executor: Executor, seconds: float) -> Timing | None:
    """None if the kernel disagrees with its golden."""
    kernel, golden = executor.apply(tested.kernel), tested.golden
    say((tested.name, "bold"), f"({describe_arguments(arguments)}) on {executor}")
    outcome = calls.call(kernel, arguments)
    if golden and golden.has_function and report_verdict(judge(tested, arguments, outcome, executor)) != Status.FINE:
        return None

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
    return timing


def explain(
    tested: KernelUnderTest, arguments: Arguments, target: str | None, threads: int | None, html: Path | None
) -> None:
    chosen = resolve_target(target, runnable=html is not None)
    explanation = explaining.explain(tested.kernel, arguments, chosen)
    heading = f"({describe_arguments(arguments)}) on {chosen.name}"
    say((tested.name, "bold"), heading)
    for line in explanation.report():
        say(*line)
    if html:
        from tilec.tools.explain.page import page  # These are slow to import.
        from tilec.tools.explain.roofline import measure_roofline

        roof = measure_roofline(tested, arguments, Executor(target, threads))
        with whole_file(html) as stream:
            stream.write(page(tested.name + heading, explanation, roof, chosen.lanes).encode())
        say(f"\nwrote {html}")


def tune(tested: KernelUnderTest, arguments: Arguments, executor: Executor, seconds: float) -> Path | None:
    """The record, or None if the kernel disagrees with its golden."""
    if group_of().size > 1:
        raise ArgumentError("tune runs in a single process")
    kernel, tolerance = executor.apply(tested.kernel), DEFAULT
    say((tested.name, "bold"), f"({describe_arguments(arguments)}) on {executor}")
    if tested.golden and tested.golden.has_function:
        tolerance, outcome = tested.golden.tolerance(arguments), calls.call(kernel.with_schedule(Schedule()), arguments)
        if report_verdict(judge(tested, arguments, outcome, executor)) != Status.FINE:
            return None
    with time_bar("Tuning", seconds) as progress:
        tuned = tune_kernel(kernel, arguments, seconds, tolerance, progress)
    if tuned.caveat and not (tested.golden and tested.golden.has_function):  # The verdict has said so.
        warn(tuned.caveat)
    for schedule in tuned.rejected:
        say(("rejected", "yellow"), f"  {tuning.describe(schedule)}, as the results differ")
    search, record = tuned.search, tuned.record
    path = tuning.save(search.signature, search.variant, resolve_target(executor.target), record)
    gain = f", {record.speedup:.2f} times as fast as the default" if record.schedule != Schedule() else ""
    candidates = counted(search.proposed + 1, "candidate")
    say(("best", "bold green"), f" of {candidates}: {tuning.describe(record.schedule)}{gain}")
    say(f"recorded in {path}")
    return path


def export(tested: KernelUnderTest, arguments: Arguments, target: str | None, output: Path, name: str | None) -> None:
    chosen, call = resolve_target(target, runnable=False), tested.kernel.lower(**arguments)
    function = call.for_export()
    lowered = lower_fully(
        function, Context(chosen, Options().schedule_for(call.function.signature, call.variant, chosen))
    )
    exported = standalone(lowered, chosen, name)
    cautions = check_conflicts(output, exported)
    write_into(output, runtime_files() | {f"{exported.name}.c": exported.source, f"{exported.name}.h": exported.header})
    for caution in cautions:
        warn(caution)
    say(f"wrote {output / exported.name}.c, its header, and the headers that it needs")
    say(f"build it with: cc {' '.join(exported.flags)} -c {output / exported.name}.c")
