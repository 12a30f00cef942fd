"""The standard library: functions in the tile language, which lie in `standard/` and are read at their first use."""

from __future__ import annotations

import re
from collections import namedtuple
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tilec.diagnostics import CompileError, Source
from tilec.frontend.objects import Sizes
from tilec.ir.attributes import ViewAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import FP32
from tilec.ir.index import Index
from tilec.ir.provenance import Slice
from tilec.ir.tile import Value
from tilec.ops.checks import check_at_most, escape_braces
from tilec.ops.elementwise import cast, scalar_like
from tilec.ops.elementwise.parts import is_complex
from tilec.ops.movement.windows import slice_axis
from tilec.ops.operands import as_index, as_language_int, as_tensor, assignable, is_tensor, valid_of
from tilec.ops.primitives import VIEW
from tilec.ops.sections import Section

LIBRARY = Section("The standard library")
inliner: ContextVar[Callable[[LibraryFunction, list[Any], dict[str, Any]], Any]] = ContextVar("inliner")


@dataclass(frozen=True, eq=False)
class LibraryFunction:
    """Stands for one of the library's functions, wherever an op can."""

    name: str
    source: Source

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        current()
        return inliner.get()(self, list(arguments), keywords)


def refuse(message: Any, hint: Any = None) -> None:
    raise CompileError(message, hint)


def _require(relation: Literal["==", ">="], left: Any, right: Any, reason: str) -> None:
    """The length of a slice may be known only as the kernel runs, and is then checked there."""
    a, b = as_index(left, "a size"), as_index(right, "a size")
    if a.at_launch and b.at_launch:
        current().require(a, relation, b, reason)
        return
    for low, high in [(b, a), (a, b)] if relation == "==" else [(b, a)]:
        check_at_most(low, high, escape_braces(reason))


def _with_gradient(result: Any, rule: LibraryFunction, operands: list[Any], *settings: Any) -> Any:
    """The result, with `rule(g, k, *operands, *settings)` as its gradient for operand k.

    That is only a faster way to what would be derived. Padded tiles, and settings that vary in a call, go without.
    """
    if not current().differentiating:
        return result
    *values, value = (as_tensor(each, "an operand") for each in (*operands, result))
    sizes = [size for setting in settings for size in (setting if type(setting) is list else [setting])]
    is_constant = all(type(size) is int or (isinstance(size, Index) and size.at_launch) for size in sizes)
    if is_constant and all(each.dtype.kind == "float" and each.valid == each.shape for each in (value, *values)):
        value, inline = (
            current().value(VIEW, (value,), value.dtype, value.shape, value.valid, ViewAttrs.whole(value.rank)),
            inliner.get(),
        )
        current().gradient_rules[value] = values, lambda *given: inline(rule, [*given, *settings], {})
    return value


def _between(x: Any, axis: int, start: Any, stop: Any) -> Value:
    value, first, size = as_tensor(x, "what is cut"), as_index(start, "a start"), as_index(stop - start, "a size")
    return slice_axis(value, axis, first, size, 1, size if value.valid[axis] == value.shape[axis] else None)


LIBRARY_INTRINSICS: dict[str, Any] = {
    "with_gradient": _with_gradient,
    "between": _between,  # A slice that is known to lie inside, so that its length is plain.
    "refuse": refuse,
    "require_equal": partial(_require, "=="),
    "require_at_least": partial(_require, ">="),
    # Makes a size a constant. A call with another value of it gets another specialisation.
    "specialised": lambda size, what: (
        size if type(size) is int else current().specialise_on(as_index(size, what), what)
    ),
    "widened": lambda dtype: dtype.compute if dtype.kind == "float" else dtype,
    "is_tensor": is_tensor,
    "is_differentiated": lambda: current().differentiating > 0,
    "derivative_order": lambda: current().differentiating,
    "is_inexact": lambda t: t.dtype.is_inexact,
    "is_signed": lambda t: t.dtype.lowest < 0,
    "is_complex": is_complex,
    "has_padding": lambda t: valid_of(t) != t.shape,
    "is_variable": lambda t: Slice.VARIABLE in current().provenance.slices.get(t, {}).values(),
    "bound_of": lambda t: Sizes(map(as_language_int, t.shape)),  # The `.shape` of a slice is its length.
    "every_element": lambda axes: (slice(None),) * axes,
    "as_assigned": lambda x, dtype: assignable(x, dtype, "a write") if is_tensor(x) else scalar_like(x, dtype),
    "named": lambda *pairs: namedtuple("Result", pairs[::2])(*pairs[1::2]),
    "is_sequence": lambda thing: isinstance(thing, list | tuple),
    "as_float": lambda t: t if is_tensor(t) and t.dtype.is_inexact else cast(as_tensor(t, "the input"), FP32),
    "shape_text": lambda thing: str(list(thing.shape if is_tensor(thing) else thing)),
}
"""The names that only the library sees. With them it can refuse a call as an op does."""

_FILES = sorted(Path(__file__).with_name("standard").glob("*.tile"))
SOURCES = tuple(Source(f"<library>/{path.name}", path.read_text(encoding="utf-8")) for path in _FILES)
LIBRARY_FUNCTIONS = {
    name: LibraryFunction(name, s) for s in SOURCES for name in re.findall(r"^def (\w+)", s.text, re.MULTILINE)
}
LIBRARY.ops |= {name: function for name, function in LIBRARY_FUNCTIONS.items() if not name.startswith("_")}
