"""What the commands print, and the status they exit with."""

from __future__ import annotations

import contextlib
import enum
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TextIO

from rich.console import Console
from rich.text import Text

from tilec_runtime.errors import KernelError, ToolchainError
from tilec_runtime.ranks import group_of

if TYPE_CHECKING:
    from tilec.tools.check.verdicts import Verdict


class Status(enum.IntEnum):
    FINE = 0
    FAILED = 1
    BAD_INPUT = 2


def say(*parts: str | tuple[str, str], to_stderr: bool = False) -> None:
    """Prints a line made of plain strings and (string, style) pairs. Nothing is read as markup, wrapped or cut."""
    if to_stderr or _rank() in (0, None):  # The first rank speaks for all.
        Console(stderr=to_stderr, soft_wrap=True).print(Text.assemble(*parts))


def _rank() -> int | None:
    """None if this process is on its own, or MPI could not start."""
    with contextlib.suppress(ToolchainError):
        return world.rank if (world := group_of()).size > 1 else None
    return None


def say_rows(rows: Iterable[tuple[str, str]]) -> None:
    rows = list(rows)
    width = max((len(label) for label, _ in rows), default=0)
    for label, text in rows:
        say((label.ljust(width), "bold"), "  ", text)


def report_error(error: Exception) -> Status:
    message = f"out of memory: {error}" if isinstance(error, MemoryError) else str(error)
    labelled = "error:" in message.partition("\n")[0]
    place = "" if _rank() is None or message.startswith(("rank ", "the ranks")) else f"rank {_rank()}: "
    say(("" if labelled else "error: ", "bold red"), place, message, to_stderr=True)
    return Status.FAILED if isinstance(error, KernelError) else Status.BAD_INPUT


def warn(message: str) -> None:
    say(("warning: ", "bold yellow"), message, to_stderr=True)


def show_build(what: str) -> None:
    """It is called on another thread than the one that may talk to MPI, so it names no rank."""
    say((f"building {what} ...", "dim"), to_stderr=True)


def show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: TextIO | None = None,
    line: str | None = None,
) -> None:
    """Stands in for Python's, and names a line only if it is the user's."""
    is_users = filename.endswith((".tile", "_golden.py"))
    place = f"{filename}:{lineno}: " if is_users and filename not in str(message) else ""
    rank = "" if _rank() is None else f"rank {_rank()}: "
    warn(f"{rank}{place}{message}")


def report_verdict(verdict: Verdict, label: str = "") -> Status:
    comparison = verdict.comparison
    if comparison.agrees:
        figures = f"{counted(comparison.elements, verdict.unit)}, largest error {comparison.largest_error:.2g}"
        say(("ok", "bold green"), f"    {label}agrees with {verdict.reference} ({figures})")
        if comparison.caveat and _rank() in (0, None):
            warn(label + comparison.caveat)
        return Status.FINE
    say(("FAIL", "bold red"), f"  {label}mismatch with {verdict.reference}")
    for line in verdict.findings:
        say(textwrap.indent(line, " " * 6))
    return Status.FAILED


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


@contextlib.contextmanager
def time_bar(title: str, seconds: float) -> Iterator[Callable[[float], None]]:
    """A progress bar on a terminal. It yields a function that takes the seconds gone."""
    from rich.progress import Progress  # Most commands do without it.

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=seconds)
        yield lambda elapsed: bar.update(task, completed=elapsed)
