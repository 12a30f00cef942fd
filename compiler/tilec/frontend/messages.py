"""Text with run-time values in it, for `print` and `assert`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.operators import bounded, check_length, leaves, python_rules
from tilec.ir.builder import current
from tilec.ir.dtypes import DType
from tilec.ir.tile import Message, Print
from tilec.ops.checks import literal
from tilec.ops.operands import as_scalar, describe, is_run_time, is_tensor


def field(thing: Any, spec: str = "") -> str | Message:
    """What `{thing:spec}` stands for. It is a plain string if it is known while compiling."""
    if any(int(digits[:8]) > 1000 for digits in re.findall(r"\d+", spec)):
        raise CompileError("a format's width and precision are at most 1000")
    if is_tensor(thing):
        raise CompileError(f"cannot show {describe(thing)}", "show one element, or a reduction such as amax(t)")
    if is_run_time(thing):
        value = as_scalar(thing, "what is shown")
        with python_rules():
            format(value.dtype.numpy.type(0).item(), spec)
        return Message(f"{{:{spec}}}" if spec else "{}", (value,))
    if isinstance(thing, Message):
        return thing
    if isinstance(thing, list | tuple) and any(map(is_run_time, leaves(thing))):
        return joined(["[", joined(map(field, thing), ", "), "]"])
    if not all(leaf is None or isinstance(leaf, int | float | str | DType | range) for leaf in leaves(thing)):
        return describe(thing)
    with python_rules():
        return format(thing, spec)


def joined(parts: Iterable[str | Message], separator: str = "") -> str | Message:
    listed = list(parts)
    check_length(sum(len(part if isinstance(part, str) else part.template) for part in listed))
    if all(isinstance(part, str) for part in listed):
        return separator.join(map(str, listed))
    messages = [as_message(part) for part in listed]
    template = bounded(literal(separator).join(message.template for message in messages))
    return Message(template, tuple(value for message in messages for value in message.values))


def as_message(text: str | Message) -> Message:
    return Message(literal(text)) if isinstance(text, str) else text


def print_(*things: Any) -> None:
    current().emit(Print(as_message(joined(map(field, things), " ")), current().span))
