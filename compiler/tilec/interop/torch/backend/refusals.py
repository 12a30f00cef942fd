"""Asks eager mode whether it takes an op's dtypes and numbers.

Tracing checks shapes, but passes much that eager's kernels refuse, such as a product of fp16 with fp32. An op that is
refused is left whole to PyTorch, which then raises its own error.
"""

from __future__ import annotations

import math
import warnings
from typing import Any, NamedTuple

import torch

from tilec.graph.ir import leaves
from tilec.interop.torch.backend.aten import SYMBOLIC, is_dense, traced_value
from tilec.interop.torch.private import without_dispatch_modes, without_python_dispatcher

_answers: dict[str, str] = {}


class _Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


def refusal(op: Any, args: Any, kwargs: Any) -> str:
    """Eager's message, or nothing. The arguments are those of a trace."""
    things = list(leaves((args, kwargs)))
    tensors = [thing for thing in things if isinstance(thing, torch.Tensor)]
    is_forward = op.namespace == "aten" and not any(word in op.__name__ for word in ("backward", "unsafe"))
    if not is_forward or op.is_view or not all(is_dense(x) and x.device.type == "cpu" for x in tensors):
        return ""
    dtypes = {x.dtype for x in tensors} | {thing for thing in things if isinstance(thing, torch.dtype)}
    if not _is_doubtful(dtypes, [thing for thing in things if isinstance(thing, int | float)]):
        return ""
    if any(isinstance(n, SYMBOLIC) and traced_value(n) is None for n in leaves([things, [x.shape for x in tensors]])):
        return ""
    with without_dispatch_modes(), without_python_dispatcher(), torch.autocast("cpu", enabled=False), torch.no_grad():
        described = _described(args), {name: _described(x) for name, x in kwargs.items()}
        if (key := repr((op, described))) not in _answers:
            _answers[key] = _tried(op, *described)
        return _answers[key]


def _is_doubtful(dtypes: set[Any], numbers: list[float]) -> bool:
    if len(dtypes) != 1:
        return bool(dtypes)
    (dtype,) = dtypes
    return not dtype.is_floating_point or any(torch.finfo(dtype).max < abs(number) < math.inf for number in numbers)


def _described(thing: Any) -> Any:
    if isinstance(thing, list | tuple):
        return tuple(map(_described, thing))
    if isinstance(thing, torch.Tensor):
        return _Tensor(_described(thing.shape), thing.dtype)
    return traced_value(thing)


def _tried(op: Any, args: Any, kwargs: dict[str, Any]) -> str:
    """Tiny tensors are tried first, as they are cheap. Zeros suit an index, and ones a divisor."""
    for longest, value in ((2, 1), (2, 0), (math.inf, 1), (math.inf, 0)):
        try:
            with warnings.catch_warnings(action="ignore"):
                op(*_made(args, longest, value), **{name: _made(x, longest, value) for name, x in kwargs.items()})
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            message = str(error).partition("\n")[0] or type(error).__name__
        else:
            return ""
    return message


def _made(thing: Any, longest: float, value: int) -> Any:
    if isinstance(thing, _Tensor):
        return torch.full([min(size, longest) for size in thing.shape], value, dtype=thing.dtype, device="cpu")
    return [_made(item, longest, value) for item in thing] if isinstance(thing, tuple) else thing
