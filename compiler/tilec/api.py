"""The command line's tools, for a kernel and arguments that are at hand in Python. They print what the commands do.

The kernel's own `options` say where it runs. It runs on copies, so the arguments are left as they are.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tilec.diagnostics import without_own_frames
from tilec.jit import program as programs
from tilec.jit.kernel import Kernel
from tilec.models import recognition
from tilec.pickles import restores
from tilec_runtime.errors import ArgumentError, KernelError, ToolchainError

if TYPE_CHECKING:  # The tools take long to import, and most programs use none.
    from tilec.models.model import Model
    from tilec.tools.check.verdicts import Verdict
    from tilec.tools.executor import Executor

_Golden = Callable[..., Any] | None
_Path = str | os.PathLike[str]
_T = TypeVar("_T")


@without_own_frames
def check(
    kernel: Any,
    /,
    *arguments: Any,
    golden: _Golden = None,
    rtol: float | None = None,
    atol: float | None = None,
    **keywords: Any,
) -> None:
    """Raises KernelError unless the kernel agrees with `golden`, else its golden file, else the interpreter.

    A NumPy function is its own golden.
    A model is compared with `golden`, else its source, else the interpreter.
    """
    if _is_model(kernel):
        from tilec.tools import models

        limits = (x if x is None else _amount(name, x) for name, x in (("rtol", rtol), ("atol", atol)))
        inputs, function = models.adapt_call(kernel, arguments, keywords, golden)
        _report(kernel.module.name, models.check(kernel, inputs, function, *limits))
        return
    from dataclasses import replace

    from tilec.tools.call_adapter import adapt_call
    from tilec.tools.check import verdicts as checking
    from tilec.tools.check.compare import Tolerance

    tested, values = adapt_call(kernel, arguments, keywords, golden)
    if amounts := {name: _amount(name, x) for name, x in (("rtol", rtol), ("atol", atol)) if x is not None}:
        tested = replace(tested, given_tolerance=Tolerance(amounts.get("rtol"), amounts.get("atol")))
    _report(tested.name, checking.check(tested, values, _executor(tested.kernel)))


@without_own_frames
def check_grad(kernel: Any, /, *arguments: Any, **keywords: Any) -> None:
    """Raises KernelError unless the kernel's gradient agrees with finite differences in fp64."""
    from tilec.tools.call_adapter import adapt_call
    from tilec.tools.check.verdicts import check_gradient

    tested, values = adapt_call(kernel, arguments, keywords)
    _report(tested.name, check_gradient(tested, values, _executor(tested.kernel)))


def _report(name: str, verdict: Verdict) -> None:
    from tilec.cli.output import report_verdict

    if not verdict.comparison.agrees:
        raise KernelError("\n".join([f"{name}: mismatch with {verdict.reference}", *verdict.findings]))
    report_verdict(verdict, f"{name} ")


@without_own_frames
def bench(kernel: Any, /, *arguments: Any, golden: _Golden = None, seconds: float = 1.0, **keywords: Any) -> float:
    """Times the kernel beside its golden, once they are seen to agree. Returns its median, in seconds."""
    if _is_model(kernel):
        from tilec.cli import model_reports
        from tilec.tools import models

        inputs, function = models.adapt_call(kernel, arguments, keywords, golden)
        if function:
            _report(kernel.module.name, models.check(kernel, inputs, function))
        return model_reports.bench(kernel, inputs, _amount("seconds", seconds), function).median
    from tilec.cli import reports
    from tilec.tools.call_adapter import adapt_call

    tested, values = adapt_call(kernel, arguments, keywords, golden)
    return _agreed(reports.bench(tested, values, _executor(tested.kernel), _amount("seconds", seconds))).median


@without_own_frames
def explain(kernel: Any, /, *arguments: Any, html: _Path | None = None, **keywords: Any) -> None:
    """Shows, line by line, what was fused, tiled, vectorised and threaded. With `html`, also writes a page.

    For a model it shows where the time goes, layer by layer.
    """
    if _is_model(kernel):
        from tilec.cli import model_reports
        from tilec.tools import models

        if html is not None:
            raise ArgumentError("html is for a kernel, and this is a model")
        model_reports.explain(kernel, models.adapt_call(kernel, arguments, keywords)[0])
        return
    from tilec.cli import reports
    from tilec.tools.call_adapter import adapt_call

    tested, values = adapt_call(kernel, arguments, keywords)
    options = tested.kernel.settings
    reports.explain(tested, values, options.target, options.threads, None if html is None else Path(html))


@without_own_frames
def tune(kernel: Any, /, *arguments: Any, golden: _Golden = None, seconds: float = 30, **keywords: Any) -> None:
    """Searches for the fastest schedule, and remembers it for later calls of this kind on this CPU."""
    if _is_model(kernel):
        from tilec.cli import model_reports
        from tilec.tools import models

        if golden is not None:
            raise ArgumentError("golden is for a kernel; a model's candidates are checked against the model itself")
        model_reports.tune(kernel, models.adapt_call(kernel, arguments, keywords)[0], _amount("seconds", seconds))
        kernel.rebuild()
        return
    from tilec.cli import reports
    from tilec.tools.call_adapter import adapt_call

    tested, values = adapt_call(kernel, arguments, keywords, golden)
    if (executor := _executor(tested.kernel)).interpret:
        raise ArgumentError("a schedule means nothing to the interpreter, so there is nothing to tune")
    _agreed(reports.tune(tested, values, executor, _amount("seconds", seconds)))
    tested.kernel.specialiser.clear()


@without_own_frames
def export(kernel: Any, /, *arguments: Any, output: _Path, name: str | None = None, **keywords: Any) -> None:
    """Writes a kernel or a model to the folder `output`, as C that needs no Python. Sizes stay dynamic."""
    if _is_model(kernel):
        from tilec.cli import model_reports

        if arguments or keywords:
            raise ArgumentError("the export of a model takes no arguments for it; choose a target with model.options()")
        model_reports.export(kernel, Path(output), name)
        return
    from tilec.cli import reports
    from tilec.tools.call_adapter import adapt_call

    tested, values = adapt_call(kernel, arguments, keywords)
    reports.export(tested, values, tested.kernel.settings.target, Path(output), name)


@without_own_frames
def compile(source: Any, example_inputs: Any = None, *, dynamic_shapes: Any = None, bits: int | None = None) -> Model:
    """Compiles a whole model to one C call. It takes a snapshot of the weights.

    The source is a `torch.nn.Module` with examples of its arguments, an `ExportedProgram`, or the path of an ONNX file.
    `dynamic_shapes` is as for `torch.export`. With `bits`, 8 or 4, the weights of products are quantised.
    """
    from tilec.interop.sources import model_from
    from tilec.models.model import ready

    return ready(model_from(source, example_inputs, dynamic_shapes, bits))


@without_own_frames
def load(program: _Path) -> Any:
    """A `Program` for a `.tile` file or the name of a bundled one, or a `Model` for a file that one was saved to."""
    if recognition.is_saved(path := Path(program)):
        from tilec.models import model

        return model.ready(model.load(path))
    if recognition.is_model(path):
        raise ArgumentError(f"{path} is the source of a model; compile it with tilec.compile")
    return programs.load(program)


@restores("model")
def _unpickled_model(data: bytes, settings: dict[str, Any]) -> Model:
    from tilec.models.model import unpickled

    return unpickled(data, settings)


def read_gguf(
    path: _Path, architecture: str | None = None, rows: Callable[[Mapping[str, Any], str, int], slice] | None = None
) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """A GGUF file's metadata, and its tensors by name. Matrices are packed, and the others are arrays of fp32.

    With an `architecture`, a model of any other is refused before its tensors are read.
    `rows(metadata, name, count)` chooses which of a matrix's rows to read.
    """
    try:
        from tilec.formats.gguf_files import read
    except ModuleNotFoundError as error:
        raise ToolchainError(f"reading GGUF needs the package {error.name}; pip install 'tilec[llama]'") from None
    return read(path, architecture, rows)


def _is_model(thing: object) -> bool:
    from tilec.models.model import Model

    return isinstance(thing, Model)


def _executor(kernel: Kernel) -> Executor:
    from tilec.tools.executor import Executor

    options = kernel.settings
    return Executor(options.target, options.threads, options.interprets)


def _amount(name: str, value: Any) -> float:
    if not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise ArgumentError(f"{name} must be a finite number that is not negative, not {value!r}")
    return value


def _agreed(outcome: _T | None) -> _T:
    if outcome is None:
        raise KernelError("the kernel disagrees with its golden; tilec.check() says where")
    return outcome
