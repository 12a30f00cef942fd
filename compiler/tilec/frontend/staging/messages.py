"""Text with run-time values in it, for `print` and `assert`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from string import Formatter
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.library import LIBRARY_FUNCTIONS
from tilec.frontend.staging.operators import bounded, check_length, leaves, python_errors_reported
from tilec.ir.builder import current
from tilec.ir.dtypes import SCALAR_TYPES, DType
from tilec.ir.tile import Message, Print, Value
from tilec.ops.checks import escape_braces
from tilec.ops.elementwise.parts import imag, real
from tilec.ops.operands import as_constant, as_scalar, as_tensor, describe, is_run_time, is_tensor, scalar_kind

_FLOAT_FORMAT = ".6g"


def field(thing: Any, spec: str = "") -> str | Message:
    """What `{thing:spec}` stands for. It is a plain string if it is known while compiling."""
    if any(int(digits[:8]) > 1000 for digits in re.findall(r"\d+", spec)):
        raise CompileError("a format's width and precision are at most 1000")
    if is_run_time(thing) and scalar_kind(thing) == "complex":
        sign = "" if spec.startswith("+") else "+"
        return joined(["(", field(real(thing), spec), field(imag(thing), sign + spec), "j)"])
    if is_run_time(thing):
        value = as_tensor(thing, "it") if is_tensor(thing) else as_scalar(thing, "what is shown")
        with python_errors_reported():
            format(SCALAR_TYPES[value.dtype.kind].numpy.type(0).item(), spec)
        return Message(f"{{:{spec}}}" if spec else "{}", (value,))
    if isinstance(thing, Message):
        return thing
    if isinstance(thing, list | tuple) and any(map(is_run_time, leaves(thing))):
        return joined(["[", joined(map(field, thing), ", "), "]"])
    if not all(leaf is None or isinstance(leaf, int | float | complex | str | DType | range) for leaf in leaves(thing)):
        return describe(thing)
    with python_errors_reported():
        return format(thing, spec)


def joined(parts: Iterable[str | Message], separator: str = "") -> str | Message:
    listed = list(parts)
    check_length(sum(len(part if isinstance(part, str) else part.template) for part in listed))
    if all(isinstance(part, str) for part in listed):
        return separator.join(map(str, listed))
    messages = [as_message(part) for part in listed]
    template = bounded(escape_braces(separator).join(message.template for message in messages))
    return Message(template, tuple(value for message in messages for value in message.values))


def as_message(text: str | Message) -> Message:
    return Message(escape_braces(text)) if isinstance(text, str) else text


def without_tensors(message: Message) -> Message:
    if tensor := next(filter(is_tensor, message.values), None):
        raise CompileError(f"only `print` can show {describe(tensor)}", "show an element, or a reduction: amax(t)")
    return message


def print_(*things: Any, sep: str = " ", end: str = "\n") -> None:
    text = joined([joined(map(field, things), as_constant(sep, str, "sep")), as_constant(end, str, "end")])
    message, template = as_message(text), ""
    numbers: list[Value] = []
    values = iter(message.values)
    for before, name, spec, _ in Formatter().parse(message.template):
        template += escape_braces(before)
        if name is None:
            continue
        if is_tensor(value := next(values)):
            _emit(template, numbers)
            template, numbers = "", []
            LIBRARY_FUNCTIONS["_print_tensor"](value, spec or (_FLOAT_FORMAT if value.dtype.is_inexact else ""))
        else:
            template, numbers = template + (f"{{:{spec}}}" if spec else "{}"), [*numbers, value]
    _emit(template, numbers)


def _emit(template: str, numbers: list[Value]) -> None:
    if template:
        current().emit(Print(Message(template, tuple(numbers)), current().span))
