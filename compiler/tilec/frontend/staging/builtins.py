"""The names that need no import: the language's, and the part of Python's that works while compiling."""

from __future__ import annotations

import ast
import builtins
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from types import ModuleType
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.loops import loop
from tilec.frontend.names import NAMES, OPS
from tilec.frontend.objects import Function, Namespace
from tilec.frontend.staging import iteration, messages
from tilec.frontend.staging.operators import (
    all_of,
    any_of,
    binary,
    bounded,
    check_bits,
    constant,
    elements,
    python_errors_reported,
    truth,
)
from tilec.frontend.starred import STARRED
from tilec.ir.builder import current
from tilec.ir.dtypes import FP64, INT64, UINT64, DType
from tilec.ir.provenance import Slice
from tilec.ops import reductions
from tilec.ops.elementwise import arithmetic, choices
from tilec.ops.lengths import length_of
from tilec.ops.operands import as_language_int, as_number, describe, is_run_time, is_tensor, is_zero_dim, valid_of


def jit(function: Any = None, *, backward: Any = None) -> Any:
    if not isinstance(backward, Function | None):
        raise CompileError(f"backward must be a function, not {describe(backward)}")
    if function is None:
        return lambda function: jit(function, backward=backward)
    if not isinstance(function, Function):
        raise CompileError(f"@jit decorates a function, not {describe(function)}")
    if rest := function.node.args.vararg:
        raise CompileError(f"the kernel {function.name}() cannot take `*{rest.arg}`", "name each of its parameters")
    function.is_kernel = True
    return replace(function, backward=backward) if backward else function


def _on_constants(function: Callable[..., Any], otherwise: Callable[..., Any] | None = None) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        if otherwise and any(map(is_run_time, [*arguments, *keywords.values()])):
            return call_builtin(otherwise, *arguments, **keywords)
        constant([arguments, keywords], f"the argument of {function.__name__}()")
        listed = [elements(argument) if isinstance(argument, range) else argument for argument in arguments]
        with python_errors_reported():
            return bounded(function(*listed, **keywords))

    call.__name__ = function.__name__
    return call


def _converter(dtype: DType, first: Callable[[Any], Any] = lambda scalar: scalar) -> Callable[[Any], Any]:
    def convert(scalar: Any) -> Any:
        if is_zero_dim(scalar) and scalar.dtype is UINT64 and dtype is FP64:
            return choices.cast_number(scalar, dtype)
        if is_tensor(scalar := as_number(scalar)):
            raise CompileError(f"expected a number, not {describe(scalar)}", "cast(t, dtype) converts a tensor")
        return choices.cast_number(first(scalar), dtype)

    return convert


def _looked_up_late(module: ModuleType, name: str) -> Callable[..., Any]:
    """torch.export replaces `max`, `min` and `math.pow` for a while, in which this module may be imported."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return getattr(module, name)(*arguments, **keywords)

    call.__name__ = name
    return call


def _extreme(name: str, op: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    python = _looked_up_late(builtins, name)

    def call(*arguments: Any) -> Any:
        if any(is_tensor(argument) and argument.rank for argument in arguments):
            raise CompileError(f"`{name}` takes numbers", f"on tensors use a{name}(t, dim) or {name}imum(a, b)")
        items = elements(arguments[0]) if len(arguments) == 1 else arguments
        return reduce(op, items) if any(map(is_run_time, items)) else _on_constants(python)(items)

    call.__name__ = name
    return call


def _len(thing: Any) -> Any:
    if not (is_tensor(thing) and thing.rank):
        return len(elements(thing))
    is_variable = current().provenance.slice_of(thing, 0) is Slice.VARIABLE
    return as_language_int(length_of(thing, 0) if is_variable else valid_of(thing)[0])


def _range(*bounds: Any) -> Any:
    if any(map(is_run_time, bounds)) and len(bounds) <= 3:
        return replace(loop(*bounds), spelling="range")
    with python_errors_reported():
        return range(*bounds)


def _sum(t: Any, *arguments: Any, **keywords: Any) -> Any:
    if is_tensor(t):
        return call_builtin(reductions.sum, t, *arguments, **keywords)
    return call_builtin(lambda start=0: reduce(partial(binary, ast.Add()), elements(t), start), *arguments, **keywords)


def _quantifier(op: Callable[..., Any], on_items: Callable[[Any], Any]) -> Callable[..., Any]:
    def call(t: Any, *arguments: Any, **keywords: Any) -> Any:
        return (
            call_builtin(op, t, *arguments, **keywords)
            if is_tensor(t) or arguments or keywords
            else on_items(elements(t))
        )

    return call


def _round(t: Any, digits: Any = None) -> Any:
    if not is_run_time(t) or digits is not None:
        check_bits(abs(digits) if isinstance(digits, int) else 0)
        return _on_constants(round)(t, digits)
    return arithmetic.round(t) if is_tensor(t) else choices.cast(arithmetic.round(t), INT64)


def _zip(*sequences: Any, strict: Any = False) -> Any:
    if any(map(iteration.is_iterated_at_run_time, sequences)):
        return iteration.zipped(sequences, strict=constant(strict, "strict"))
    with python_errors_reported():
        return list(zip(*map(elements, sequences), strict=constant(strict, "strict")))


def _enumerate(sequence: Any, start: Any = 0) -> Any:
    if iteration.is_iterated_at_run_time(sequence):
        return iteration.enumerated(sequence, start)
    with python_errors_reported():
        return list(enumerate(elements(sequence), start))


def call_builtin(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except TypeError:
        signature = inspect.signature(function)
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as mismatch:
            shown = (
                p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in signature.parameters.values()
            )
            raise CompileError(str(mismatch), f"the parameters are ({', '.join(shown)})") from None
        raise


def in_our_spelling(function: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """An op also takes NumPy's names for its parameters."""
    axes = "dims" if function in (OPS["flip"], OPS["roll"], OPS["permute"]) else "dim"
    ours = {"axis": axes, "axes": axes, "keepdims": "keepdim"}
    spelt = {ours.get(name, name): value for name, value in keywords.items()}
    return spelt if len(spelt) == len(keywords) else keywords


def _math_member(name: str) -> Any:
    if not callable(getattr(math, name)):
        return getattr(math, name)
    member = _looked_up_late(math, name)
    if name == "prod":
        return lambda items, start=1: reduce(partial(binary, ast.Mult()), elements(items), start)
    if name in ("factorial", "comb", "perm", "lcm"):

        def small(*numbers: Any) -> Any:
            check_bits(len(numbers) * 64 if name == "lcm" else max([n for n in numbers if isinstance(n, int)] or [0]))
            return _on_constants(member)(*numbers)

        return small
    op = OPS.get(name) if name != "pow" else None
    return _on_constants(member, _converter(INT64, op) if op and name in ("floor", "ceil", "trunc") else op)


PYTHON: dict[str, Any] = {
    "abs": _on_constants(abs, arithmetic.abs),
    "all": _quantifier(reductions.all_, all_of),
    "any": _quantifier(reductions.any_, any_of),
    "bool": lambda thing=False: truth(thing),
    "complex": OPS["complex"],
    "enumerate": _enumerate,
    "float": _on_constants(float, _converter(FP64)),
    "int": _on_constants(int, _converter(INT64)),
    "len": _len,
    "list": lambda items=(): elements(items),
    "max": _extreme("max", choices.maximum),
    "min": _extreme("min", choices.minimum),
    "pow": lambda a, b: binary(ast.Pow(), a, b),
    "print": messages.print_,
    "range": _range,
    "reversed": lambda items: (items if isinstance(items, range) else elements(items))[::-1],
    "round": _round,
    "sum": _sum,
    "tuple": lambda items=(): tuple(elements(items)),
    "zip": _zip,
}
BUILTINS: dict[str, Any] = {**NAMES, **PYTHON, "jit": jit}
TILEC = replace(Namespace.of("tilec", BUILTINS), starred=(*STARRED, *PYTHON, "jit"))
MATH = Namespace.of("math", {name: _math_member(name) for name in dir(math) if not name.startswith("_")})
MODULES = {"tilec": TILEC, "pypto": TILEC, "math": MATH}
