"""Text with run-time numbers in it, for exceptions and `print`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import numbers
from tilec.frontend.numpy.conversion import describe, unboxed
from tilec.frontend.numpy.errors import as_at_run_time
from tilec.frontend.numpy.numbers import Number
from tilec.frontend.numpy.operators import is_constant
from tilec.frontend.staging.messages import as_message, joined
from tilec.ir.builder import current
from tilec.ir.dtypes import FP64, SCALAR_TYPES, UINT64
from tilec.ir.tile import Message, Print


@dataclass(frozen=True)
class Raisable:
    """An exception that has been made, and not yet raised."""

    kind: type[BaseException]
    text: str | Message = ""


def field(thing: Any, spec: str = "") -> str | Message:
    """What `{thing:spec}` stands for. It is a plain string if it is known while compiling."""
    if isinstance(thing := unboxed(thing), Message) and not spec:
        return thing
    if is_constant(thing):
        with as_at_run_time():
            return format(thing, spec)
    if isinstance(thing, tuple) and not spec and all(numbers.is_number(x) and numbers.is_pythons(x) for x in thing):
        return joined(["(", joined(map(field, thing), ", "), ",)" if len(thing) == 1 else ")"])
    if isinstance(thing, Number):
        dtype = numbers.for_any_types(numbers.supported, [thing.types], [thing])
        is_shown_as_pythons = dtype is not UINT64 and (
            dtype is FP64 or not dtype.is_inexact or (spec and dtype.kind == "float")
        )
        if is_shown_as_pythons:
            field(np.ones((), dtype.numpy)[()], spec)
            return Message(f"{{:{spec}}}", (numbers.as_value(thing, SCALAR_TYPES[dtype.kind]),))
    raise CompileError(f"text cannot show {describe(thing)} as NumPy would", "show float(x), or give a format")


def raisable(kind: type[BaseException], *arguments: Any) -> Raisable:
    if len(arguments) > 1 or (
        kind.__module__ != "builtins" and "__init__" in vars(kind) and kind is not np.exceptions.AxisError
    ):
        raise CompileError("an exception takes one message, and nothing else")
    return Raisable(kind, *map(field, arguments))


def print_(*things: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    current().emit(Print(as_message(joined([joined(map(field, things), sep), end])), current().span))
