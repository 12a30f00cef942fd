"""Source positions, and the error that points at one."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import ParamSpec, TypeVar

from tilec_runtime.caching import cached_property
from tilec_runtime.errors import ArgumentError, Error, KernelError

_EXCERPT_WIDTH = 160
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Source:
    """Program text with `\\n` line ends. `first_line` places an excerpt, such as one function, in its file."""

    name: str
    text: str = field(repr=False)
    first_line: int = 1

    @property
    def is_library(self) -> bool:
        """Whether it is one of ours, whose lines mean nothing to an author."""
        return self.name.startswith("<library>/")

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")


@dataclass(frozen=True)
class Span:
    """A stretch of one line. Lines count from 1, as in the file, and columns from 0."""

    source: Source
    line: int
    column: int
    end_column: int

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column + 1}"

    @property
    def text(self) -> str:
        row = self.line - self.source.first_line
        return self.source.lines[row] if 0 <= row < len(self.source.lines) else ""

    def excerpt(self) -> str:
        """The line, with carets under the span."""
        start = max(0, self.column - _EXCERPT_WIDTH // 2) if len(self.text) > _EXCERPT_WIDTH else 0
        text = "".join(c if c.isprintable() or c == "\t" else "?" for c in self.text[start : start + _EXCERPT_WIDTH])
        before, through = _width(text[: self.column - start]), _width(text[: self.end_column - start])
        return f"    {text.expandtabs(4)}\n    {' ' * before}{'^' * max(1, through - before)}"

    def describe(self, message: str) -> str:
        return f"{self}: {message}\n{self.excerpt()}"

    def failure(self, reason: str) -> KernelError:
        """The error for a kernel that stopped here."""
        error = KernelError(self.describe(reason))
        error.reason = reason
        return error


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text.expandtabs(4))


class CompileError(Error):
    """A mistake in a tile program: file:line:column, the line, a caret and a hint."""

    def __init__(self, message: str, hint: str | None = None, span: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.span = span
        self.callers: list[Span] = []
        self.others: list[CompileError] = []  # the further errors of one function
        self.arguments: list[str] = []  # the tensors of the call that was being built

    def __str__(self) -> str:
        lines = [self.span.describe(self.message) if self.span else self.message]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        lines += [f"called from {caller}: {caller.text.strip()}" for caller in list(dict.fromkeys(self.callers))[:5]]
        lines += map(str, self.others)
        return "\n".join(lines + [f"when called with {', '.join(self.arguments)}"] * bool(self.arguments))


class LimitError(CompileError):
    """Evaluating or unrolling the program takes more than is allowed."""


class InternalError(Error):
    """A bug in tilec itself, never in the user's program."""


USERS_ERRORS = (CompileError, ArgumentError, KernelError)


def drop_own_frames(error: BaseException) -> None:
    """For a mistake of the user's, whose message says where it is. Follow it with a bare `raise`: that adds none."""
    error.__traceback__, error.__suppress_context__ = None, True


def without_own_frames(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Decorates a function that users call, so that the traceback of their mistakes ends at their own line."""

    @wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        try:
            return function(*arguments, **keywords)
        except USERS_ERRORS as error:
            drop_own_frames(error)
            raise

    return call
