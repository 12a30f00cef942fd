"""What the commands do and print for a whole model, whether they are called from a shell or from Python."""

from __future__ import annotations

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from tilec.cli.output import counted, duration, say, say_rows, time_bar
from tilec.cli.values import parse_assignments
from tilec.formats.arrays import Array, describe, shape_text
from tilec.interop.sources import model_from
from tilec.ir.schedule import Schedule
from tilec.jit import tuning
from tilec.jit.options import Options, checked_options
from tilec.models import model as saved
from tilec.models import recognition
from tilec.models.model import Model, ready
from tilec.models.standalone import library_name, standalone
from tilec.tools import models
from tilec.tools.executor import Executor
from tilec.tools.export import check_model_conflicts, runtime_files
from tilec.tools.timing import Timing, measure
from tilec.whole_files import write_into
from tilec_runtime.build import progress
from tilec_runtime.errors import ArgumentError
from tilec_runtime.targets import resolve_target

_LONGEST_LABEL = 70


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """A bar on a terminal. Elsewhere a line now and then, once the wait is long enough to wonder."""
    console, last = Console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def count(stage: str, done: int, total: int) -> None:
            nonlocal last
            bar.update(task, description=stage, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - last > progress.PATIENCE:
                last = time.monotonic()
                say((f"{stage}: {done} of {total}", "dim"), to_stderr=True)

        progress.counters.append(count)
        try:
            yield
        finally:
            progress.counters.remove(count)


def opened(
    path: str, values: Sequence[str] | None, bits: int | None, target: str | None, threads: int | None = None, *,
    interpret: bool = False, builds: bool = True,
) -> tuple[Model, dict[str, Any]]:  # fmt: skip
    """The model in a file, and the values of the command line."""
    given = parse_assignments(values or [], any_names=True)
    settings = Options(**checked_options(target, threads, interpret, None, None, None))
    with showing_progress():
        if not recognition.is_saved(Path(path)):
            model = model_from(path, bits=bits, settings=settings)
        elif bits is None:
            model = saved.load(Path(path), settings)
        else:
            raise ArgumentError(f"{path} is compiled already, so --bits cannot change it; give its source")
        return ready(model) if builds else model, given


def heading(model: Model, inputs: Sequence[Array]) -> None:
    arguments = ", ".join(f"{port.name}: {describe(array)}" for port, array in zip(model.inputs, inputs, strict=True))
    executor = Executor(model.settings.target, model.settings.threads, model.settings.interprets)
    say((model.module.name, "bold"), f"({arguments}) on {executor}")


def bench(model: Model, inputs: Sequence[Array], seconds: float, golden: Callable[..., Any] | None = None) -> Timing:
    """ONNX's reference is far too slow to be worth timing, so only a golden is."""
    heading(model, inputs)
    model.run(inputs)
    timing = measure(lambda: model.run(inputs), seconds=seconds)
    calls_made = f"median of {counted(timing.calls, 'call')}, fastest {duration(timing.fastest)}"
    rows = [("time", f"{duration(timing.median)} ({calls_made})")]
    if golden:
        theirs = measure(lambda: golden(*inputs), seconds=seconds)
        rows.append(("golden", f"{duration(theirs.median)} ({theirs.median / timing.median:.2f} times as long)"))
    say_rows(rows)
    return timing


def explain(model: Model, inputs: Sequence[Array]) -> None:
    heading(model, inputs)
    layers, module = models.profile(model, inputs), model.module
    total, kernels = sum(each.seconds for each in layers) or 1e-9, len({call.text for call in module.calls})
    weights = f"{len(model.weights) / 1e6:.1f} MB of weights"
    say(f"{counted(len(layers), 'call')} of {counted(kernels, 'kernel')} take {duration(total)}, with {weights}\n")
    by_kernel: dict[str, float] = defaultdict(float)
    for call, shape, seconds in layers:
        by_kernel[call.name] += seconds
        share = (f"{duration(seconds):>10} {seconds / total:6.1%}", "bold" if seconds > 2 * total / len(layers) else "")
        say(share, f"  {call.name.removeprefix('fused_'):30} {shape_text(shape):18} {_shortened(call.layers)}")
    say("\nin all:")
    for name, seconds in sorted(by_kernel.items(), key=lambda pair: -pair[1]):
        say(f"{duration(seconds):>10} {seconds / total:6.1%}  {name.removeprefix('fused_')}")


def _shortened(layers: Sequence[str]) -> str:
    """The first and the last, with what they start with only once."""
    first, *others = list(dict.fromkeys(filter(None, layers))) or [""]
    shared = os.path.commonprefix([first, *others[-1:]])  # noqa: RUF071  # These are names, not paths.
    cut = max(shared.rfind("."), shared.rfind("/")) + 1
    return first[:_LONGEST_LABEL] + "".join(f" to {last[cut:][:_LONGEST_LABEL]}" for last in others[-1:])


def tune(model: Model, inputs: Sequence[Array], seconds: float) -> None:
    from tilec.tools.tune.models import tune_model

    if model.settings.interprets:
        raise ArgumentError("a schedule means nothing to the interpreter, so there is nothing to tune")
    heading(model, inputs)
    with time_bar("Tuning", seconds) as progress:
        records, speedup = tune_model(model, inputs, seconds, progress)
    for search, record in records.items():
        folder = tuning.save(search.signature, search.variant, model.settings.runnable_target, record).parent
        if record.schedule != Schedule():
            name = search.signature.name.removeprefix("fused_")
            say((f"{record.speedup:5.2f}x", "bold"), f"  {name}: {tuning.describe(record.schedule)}")
    candidates = counted(sum(search.proposed for search in records), "candidate")
    say(("best", "bold green"), f" of {candidates}: the model is {speedup:.2f} times as fast as by default")
    if records:
        say(f"recorded in {folder}; a saved model must be compiled again to gain")


def export(model: Model, output: Path, name: str | None) -> None:
    """Unless a target was asked for, the code may use all that this CPU has."""
    target, name = resolve_target(model.settings.target, runnable=False), library_name(model.module, name)
    check_model_conflicts(output, name)
    is_for_this_cpu = not (model.settings.target or os.environ.get("TILEC_TARGET"))
    with showing_progress():
        files = standalone(model.module, model.weights, target, name, for_this_cpu=is_for_this_cpu)
    write_into(output, {**runtime_files(for_model=True), **files})
    say(f"wrote {output / name}.c, its header, its weights, an example and a Makefile, for {target.name}")
    say(f"build it with: make -C {output}")
