"""Calls of NumPy's and Python's own functions and types."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import builtins, library, messages, refusals, ufuncs
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.conversion import describe
from tilec.frontend.numpy.errors import as_at_run_time
from tilec.frontend.numpy.formulas import FORMULAS
from tilec.frontend.numpy.names import public_name
from tilec.frontend.numpy.numbers import Choice, is_number
from tilec.frontend.numpy.operators import is_constant
from tilec.frontend.numpy.staging import staging
from tilec.frontend.objects import Function
from tilec.frontend.staging.builtins import call_builtin
from tilec.frontend.staging.operators import bounded, check_bits

_FOLDED_IF_CONSTANT = ("abs", "complex", "divmod", "float", "int", "pow", "round", "sorted")
_TAKE_CHOICES = ("builtins.enumerate", "builtins.map", "builtins.reversed", "builtins.zip")
_GROWING = ("math.comb", "math.factorial", "math.perm")


def _folds(name: str, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    """Whether Python itself can make the call now."""
    is_pure = name.startswith(("math.", "cmath.")) or name.removeprefix("builtins.") in _FOLDED_IF_CONSTANT
    if name == "builtins.pow" and len(arguments) < 3:
        return False
    return (is_pure or name in library.FOLDED) and is_constant([arguments, keywords]) and "key" not in keywords


def call(callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    evaluator, name = staging().evaluator, public_name(callee) or ""
    if name in _TAKE_CHOICES:
        return call_builtin(library.PRIMITIVES[name], *arguments, **keywords)
    if any(isinstance(thing, Choice) for thing in [*arguments, *keywords.values()]):
        return evaluator.distributed(lambda *given, **named: call(callee, list(given), named), *arguments, **keywords)
    if name in library.FOLDED and name.startswith("numpy."):
        arguments = [thing.dtype.numpy if isinstance(thing, Array) else thing for thing in arguments]
    if _folds(name, arguments, keywords):
        check_bits(max((n for n in arguments if isinstance(n, int)), default=0) if name in _GROWING else 0)
        with as_at_run_time():
            return bounded(callee(*arguments, **keywords))
    if name in ("builtins.str", "builtins.format") and not keywords:
        return evaluator.distributed(call_builtin, messages.field, *arguments)
    known = refusals.keywords_of(callee)
    if unknown := [keyword for keyword in keywords if known is not None and keyword not in known]:
        raise refusals.unsupported_keyword(callee, unknown[0])
    if (found := library.implementation(name)) is None:
        return evaluator.distributed(call_builtin, _generic(callee, name), *arguments, **keywords)
    own = (found.signature if isinstance(found, Function) else inspect.signature(found)) if "out" in keywords else None
    out = keywords.pop("out") if own and "out" not in own.parameters else None
    if isinstance(found, Function):
        made = evaluator.call(found, arguments, keywords)
    else:
        made = evaluator.distributed(call_builtin, found, *arguments, **keywords)
    return made if out is None else evaluator.call_library("_into", out, made)


def _generic(callee: Any, name: str) -> Any:
    if isinstance(callee, np.ufunc) and callee.__name__ in FORMULAS and name:
        return partial(ufuncs.apply, callee)
    if isinstance(callee, type) and issubclass(callee, BaseException):
        return partial(messages.raisable, callee)
    if isinstance(callee, type) and issubclass(callee, np.generic):
        return partial(builtins.as_numpys, callee)
    if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
        return callee
    if name in library.FOLDED or name.startswith(("math.", "cmath.")):
        raise CompileError(f"{name.removeprefix('builtins.')} takes only constants")
    if name:
        raise refusals.unsupported(callee)
    raise CompileError(f"{describe(callee)} cannot be called" if not is_number(callee) else "a number cannot be called")
