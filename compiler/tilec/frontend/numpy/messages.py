"""Text with run-time numbers in it, for exceptions and `print`."""

from __future__ import annotations

import itertools
import re
import string
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import numbers
from tilec.frontend.numpy.conversion import describe, unboxed
from tilec.frontend.numpy.errors import as_at_run_time, check
from tilec.frontend.numpy.iteration import is_constant
from tilec.frontend.numpy.numbers import Number
from tilec.frontend.numpy.staging import staging
from tilec.frontend.staging.messages import as_message, joined
from tilec.ir.builder import current
from tilec.ir.dtypes import FP64, SCALAR_TYPES, UINT64
from tilec.ir.tile import Message, Print

_PERCENT = re.compile(r"%([^a-zA-Z%]*)(.)")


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


def formatted(template: str, /, *things: Any, **named: Any) -> str | Message:
    """`template.format(...)`."""
    if is_constant([things, named]):
        with as_at_run_time():
            return template.format(*things, **named)
    fields, automatic = named | {str(k): thing for k, thing in enumerate(things)}, itertools.count()
    parts: list[str | Message] = []
    for text, name, spec, conversion in string.Formatter().parse(template):
        key = name if name != "" else str(next(automatic))
        if key is not None and (conversion or "{" in (spec or "") or key not in fields):
            raise CompileError("with run-time values, format() takes only plain fields, and constant formats")
        parts += [text] if key is None else [text, field(fields[key], spec or "")]
    return joined(parts)


def interpolated(template: str, given: Any) -> str | Message:
    """`template % given`."""
    things, (start, *pieces) = list(given) if isinstance(given, tuple) else [given], _PERCENT.split(template)
    parts: list[str | Message] = [start]
    for spec, kind, text in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        check(kind == "%" or bool(things), TypeError, "not enough arguments for format string")
        parts += ["%" if kind == "%" else _percent_field(things.pop(0), spec, kind), text]
    check(not things, TypeError, "not all arguments converted during string formatting")
    return joined(parts)


def _percent_field(thing: Any, spec: str, kind: str) -> str | Message:
    if is_constant(thing):
        with as_at_run_time():
            return f"%{spec}{kind}" % (thing,)
    is_whole = kind in "di" and "." not in spec
    if not (is_whole or kind in "efg" or (kind, spec) == ("s", "")) or not re.fullmatch(r"\+?\d*(\.\d+)?", spec):
        raise CompileError(f"%{spec}{kind} is not supported for a run-time value", "use an f-string")
    if kind == "s":
        return field(thing)
    return field(staging().evaluator.call(int if is_whole else float, [thing], {}), spec + ("d" if is_whole else kind))


def raisable(kind: type[BaseException], *arguments: Any) -> Raisable:
    if len(arguments) > 1 or (
        kind.__module__ != "builtins" and "__init__" in vars(kind) and kind is not np.exceptions.AxisError
    ):
        raise CompileError("an exception takes one message, and nothing else")
    return Raisable(kind, *map(field, arguments))


def print_(*things: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    current().emit(Print(as_message(joined([joined(map(field, things), sep), end])), current().span))
