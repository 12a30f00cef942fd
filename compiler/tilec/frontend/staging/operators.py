"""Evaluates operators, subscripts and attributes: as Python does on constants, and as ops on run-time values."""

from __future__ import annotations

import ast
import difflib
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from tilec import limits
from tilec.diagnostics import CompileError
from tilec.frontend.names import NAMES, OPS
from tilec.frontend.objects import LoopRange, Method, Namespace, Placeholder, Sizes
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, DTYPES, UINT64, DType
from tilec.ir.index import Index
from tilec.ops import elementwise as ew
from tilec.ops.elementwise import arithmetic, choices
from tilec.ops.lengths import length_of
from tilec.ops.movement.layout import permute, reshape, transpose
from tilec.ops.operands import (
    AS_ARRAY,
    as_language_int,
    as_number,
    describe,
    is_run_time,
    is_tensor,
    is_zero_dim,
    scalar_kind,
    valid_of,
)
from tilec.ops.products.matrix import matmul
from tilec.ops.products.packed import is_quantised

_Operation = Callable[[Any, Any], Any]
BINARY: dict[type[ast.AST], tuple[str, _Operation, _Operation]] = {
    ast.Add: ("+", operator.add, arithmetic.add),
    ast.Sub: ("-", operator.sub, arithmetic.sub),
    ast.Mult: ("*", operator.mul, arithmetic.mul),
    ast.Div: ("/", operator.truediv, arithmetic.div),
    ast.FloorDiv: ("//", operator.floordiv, arithmetic.floor_div),
    ast.Mod: ("%", operator.mod, arithmetic.remainder),
    ast.Pow: ("**", operator.pow, arithmetic.pow),
    ast.MatMult: ("@", operator.matmul, matmul),
    ast.BitAnd: ("&", operator.and_, ew.AND),
    ast.BitOr: ("|", operator.or_, ew.OR),
    ast.BitXor: ("^", operator.xor, ew.XOR),
    ast.LShift: ("<<", operator.lshift, partial(ew.shift, ew.SHL)),
    ast.RShift: (">>", operator.rshift, partial(ew.shift, ew.SHR)),
}
_ORDERINGS: dict[type[ast.AST], tuple[_Operation, _Operation]] = {
    ast.Lt: (operator.lt, choices.lt),
    ast.LtE: (operator.le, choices.le),
    ast.Gt: (operator.gt, choices.gt),
    ast.GtE: (operator.ge, choices.ge),
}
_TORCH_HABITS = {
    "to": "cast(t, dtype)", "astype": "cast(t, dtype)", "float": "cast(t, DT_FP32)",
    "max": "amax(t) or maximum(a, b)", "min": "amin(t) or minimum(a, b)", "clamp": "clip(t, low, high)",
    "size": "t.shape", "cat": "concat(ts, dim)", "empty": "tensor(shape, dtype)", "inf": "math.inf",
    "norm": "sqrt(sum(t * t, dim))", "masked_fill": "where(mask, value, t)", "numel": "math.prod(t.shape)",
    "copy": "clone(t)", "linalg": "solve(a, b), inv(a) and so on, with no prefix",
    **dict.fromkeys(("repeat", "tile"), "expand(t, shape), or concat([t] * n, dim)"),
    **dict.fromkeys(("np", "numpy", "torch", "F"), "the language's own ops, as in exp(t)"),
    **{name: f"DT_{dtype.name.upper()}" for dtype in DTYPES.values() for name in (dtype.name, dtype.numpy_name)},
}  # fmt: skip


def suggestion(name: str, known: Iterable[str]) -> str | None:
    if name in _TORCH_HABITS:
        return f"use {_TORCH_HABITS[name]}"
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"did you mean `{close[0]}`?" if close else None


@contextmanager
def python_errors_reported() -> Iterator[None]:
    """Reports what Python refuses to do with constants as the author's mistake."""
    try:
        yield
    except (ArithmeticError, ValueError, TypeError, LookupError) as error:
        raise CompileError(f"no entry {error}" if isinstance(error, KeyError) else str(error.args[-1])) from None


def leaves(thing: Any) -> Iterator[Any]:
    """Everything inside nested collections, which may share parts and so be far larger than they look."""
    pending, seen = [thing], 0
    while pending:
        item = pending.pop()
        seen += 1 + (len(item) // 16 if isinstance(item, str) else 0)
        check_length(seen)
        if isinstance(item, list | tuple | dict):
            pending += [*item.items()] if isinstance(item, dict) else item
        else:
            yield item


def constant(thing: Any, what: str) -> Any:
    for leaf in leaves(thing):
        if is_run_time(leaf):
            raise CompileError(f"{what} must be known while compiling, but this is {describe(leaf)}")
    return thing


def check_length(length: int) -> None:
    if length > limits.COLLECTION_LENGTH:
        raise CompileError(f"a compile-time value is longer than the limit of {limits.COLLECTION_LENGTH} items")


def check_bits(bits: float) -> None:
    if bits > limits.INTEGER_BITS:
        raise CompileError(f"a compile-time integer is larger than the limit of {limits.INTEGER_BITS} bits")


def bounded(result: Any) -> Any:
    if isinstance(result, int):
        check_bits(result.bit_length())
    elif isinstance(result, list | tuple | dict | str):
        check_length(len(result))
    return result


def elements(thing: Any) -> list[Any]:
    if isinstance(thing, range):
        check_length(len(thing[: limits.COLLECTION_LENGTH + 1]))
    elif not isinstance(thing, list | tuple | dict | str):
        what = "a run-time range" if isinstance(thing, LoopRange) else describe(thing)
        raise CompileError(f"cannot go through {what} while compiling", "use `for i in loop(n)`, and index with i")
    return list(thing)


def binary(op: ast.operator, a: Any, b: Any) -> Any:
    symbol, on_constants, at_run_time = BINARY[type(op)]
    if is_run_time(a) or is_run_time(b):
        if symbol in "&|^" and (floats := [x.dtype for x in (a, b) if is_tensor(x) and x.dtype.is_inexact]):
            hint = f"it binds tighter than a comparison, so write (a > 0) {symbol} (b < 1)"
            raise CompileError(f"`{symbol}` does not take {floats[0]}", f"{hint}; or cast(t, DT_INT32) first")
        return at_run_time(a, b)
    if scalar_kind(a) and scalar_kind(b):
        if isinstance(a, int) and isinstance(b, int) and a and symbol in ("**", "<<"):
            check_bits(b * (a.bit_length() - 1) if symbol == "**" else b)
    elif symbol == "+" and Sizes in (type(a), type(b)) and all(isinstance(x, list | tuple) for x in (a, b)):
        return bounded(Sizes((*a, *b)))
    elif symbol == "*" and any(isinstance(x, int) for x in (a, b)):
        count, items = (a, b) if isinstance(a, int) else (b, a)
        check_length(count * len(items) if isinstance(items, list | tuple | str) else 0)
    elif symbol != "+":
        has_list = isinstance(a, list | tuple) or isinstance(b, list | tuple)
        raise CompileError(f"`{symbol}` does not take {describe(a)} and {describe(b)}", AS_ARRAY if has_list else None)
    with python_errors_reported():
        return bounded(on_constants(a, b))


def unary(op: ast.unaryop, a: Any) -> Any:
    if isinstance(op, ast.Not):
        test = truth(a)
        return ew.NOT(test) if is_run_time(test) else not test
    if is_run_time(a):
        return ew.NEG(a) if isinstance(op, ast.USub) else ew.NOT(a) if isinstance(op, ast.Invert) else a
    with python_errors_reported():
        return -a if isinstance(op, ast.USub) else ~a if isinstance(op, ast.Invert) else +a


def truth(thing: Any) -> Any:
    """A bool, constant or run-time."""
    if is_tensor(thing := as_number(choices.cast(thing, BOOL) if is_zero_dim(thing) else thing)):
        raise CompileError(
            f"{describe(thing)} is neither true nor false",
            "reduce it with any() or all(), combine masks with & | ~, or choose elements with where()",
        )
    return choices.cast(thing, BOOL) if is_run_time(thing) else bool(thing)


def _needs_our_equality(thing: Any) -> bool:
    return is_run_time(thing) or isinstance(thing, DType)


def _equal(a: Any, b: Any) -> Any:
    for dtype, other in ((a, b), (b, a)):
        # NumPy finds a dtype equal to its name, and to `float`. PyTorch does not.
        if isinstance(dtype, DType) and (isinstance(other, str | Namespace) or callable(other)):
            hint = "compare it with a dtype, such as DT_FP32, np.float32 or torch.float32"
            raise CompileError(f"cannot compare a dtype with {describe(other)}", hint)
    if isinstance(a, Index) and scalar_kind(b) == "int" and (a - b).constant is not None:
        return a == b
    if is_run_time(a) or is_run_time(b):
        return False if a is None or b is None else choices.eq(a, b)
    both_sequences = isinstance(a, list | tuple) and isinstance(b, list | tuple)
    if both_sequences and (type(a) is type(b) or Sizes in (type(a), type(b))):
        if not any(map(_needs_our_equality, [*leaves(a), *leaves(b)])):
            return list(a) == list(b)
        return len(a) == len(b) and _combined(choices.logical_and, map(_equal, a, b), decisive=False)
    return constant(a, "what is compared") == constant(b, "what is compared")


def _combined(combine: _Operation, tests: Iterable[Any], *, decisive: bool) -> Any:
    results = [truth(test) for test in tests]
    if any(result is decisive for result in results):
        return decisive
    return reduce(combine, filter(is_run_time, results), not decisive)


def any_of(tests: Iterable[Any]) -> Any:
    return _combined(choices.logical_or, tests, decisive=True)


def all_of(tests: Iterable[Any]) -> Any:
    return _combined(choices.logical_and, tests, decisive=False)


def compare(op: ast.cmpop, a: Any, b: Any) -> Any:
    match op:
        case ast.Eq():
            return _equal(a, b)
        case ast.NotEq() if is_tensor(a) or is_tensor(b):
            return a is None or b is None or choices.ne(a, b)
        case ast.Is() if any(isinstance(x, bool) for x in (a, b)) and any(map(is_run_time, (a, b))):
            raise CompileError("`is` cannot test a run-time value", "use ==, or the value itself")
        case ast.Is():
            if isinstance(a, Namespace) and isinstance(b, Namespace):
                return a.is_same(b)
            return a is b or (type(a) is type(b) and isinstance(a, int | str) and a == b)
        case ast.In() if isinstance(b, list | tuple) and any(map(_needs_our_equality, [*leaves(a), *leaves(b)])):
            return any_of(_equal(a, item) for item in b)
        case ast.In():
            with python_errors_reported():
                return constant(a, "what is looked for") in (b if isinstance(b, dict | str) else elements(b))
        case ast.NotEq() | ast.IsNot() | ast.NotIn():
            opposite = {ast.NotEq: ast.Eq, ast.IsNot: ast.Is, ast.NotIn: ast.In}[type(op)]
            return unary(ast.Not(), compare(opposite(), a, b))
    on_constants, at_run_time = _ORDERINGS[type(op)]
    if is_run_time(a) or is_run_time(b):
        return at_run_time(a, b)
    with python_errors_reported():
        return on_constants(constant(a, "what is compared"), constant(b, "what is compared"))


def checked_key(key: Any) -> Any:
    constant([key.start, key.stop, key.step] if isinstance(key, slice) else key, "the subscript of a list or dict")
    return key


def subscript(container: Any, key: Any) -> Any:
    if not isinstance(container, list | tuple | dict | str | range):
        raise CompileError(f"{describe(container)} takes no subscript")
    with python_errors_reported():
        item = container[checked_key(key)]
    return Sizes(item) if isinstance(container, Sizes) and isinstance(key, slice) else item


_COLLECTION_METHODS: dict[tuple[type, str], tuple[Callable[..., Any], bool]] = {
    (list, "append"): (lambda items, item: items.append(item), True),
    (list, "extend"): (lambda items, more: items.extend(elements(more)), True),
    (dict, "get"): (lambda entries, key, default=None: entries.get(checked_key(key), default), False),
    (dict, "keys"): (lambda entries: list(entries), False),
    (dict, "values"): (lambda entries: list(entries.values()), False),
    (dict, "items"): (lambda entries: list(entries.items()), False),
}


def _item(t: Any) -> Any:
    single = reshape(t, []) if is_tensor(t) else t
    return single if is_tensor(single) and single.dtype is UINT64 else as_number(single)


def view_method(t: Any, *arguments: Any, **keywords: Any) -> Any:
    """Without offsets, it is PyTorch's."""
    if len(arguments) == 1 and not keywords and isinstance(arguments[0], DType):
        return OPS["bitcast"](t, *arguments)
    if arguments and not keywords and (len(arguments) == 1 or all(map(scalar_kind, arguments))):
        return reshape(t, *arguments)
    try:
        inspect.signature(OPS["view"]).bind(t, *arguments, **keywords)
    except TypeError as mismatch:
        raise CompileError(str(mismatch), "the parameters are (shape, offsets, valid_shape=None)") from None
    return OPS["view"](t, *arguments, **keywords)


_TENSOR_METHODS: dict[str, Callable[..., Any]] = {"item": _item, "view": view_method, "conjugate": OPS["conj"]}


def with_tensors(thing: Any) -> Any:
    """An argument, or a part of one, with the tensors that its slots stand for."""
    if isinstance(thing, Placeholder):
        return current().nested_tensors[thing.path]
    if not isinstance(thing, list | tuple | dict) or not current().nested_tensors:
        return thing
    if not any(isinstance(leaf, Placeholder) for leaf in leaves(thing)):
        return thing
    if isinstance(thing, dict):
        return {key: with_tensors(item) for key, item in thing.items()}
    return getattr(thing, "_make", type(thing))(map(with_tensors, thing))


def shape_of(tensor: Any, key: Any) -> Any:
    """`tensor.shape[key]`. Only the axes that it picks are looked at, as the length of a slice may need a check."""
    axes = subscript(tuple(range(tensor.rank)), key)
    if isinstance(axes, int):
        return as_language_int(length_of(tensor, axes))
    return Sizes(as_language_int(length_of(tensor, axis)) for axis in axes)


def attribute(thing: Any, name: str) -> Any:
    if isinstance(thing, Namespace):
        try:
            return with_tensors(thing.find(name))
        except KeyError:
            raise CompileError(f"{thing.name} has no `{name}`", suggestion(name, thing.members)) from None
    if is_tensor(thing):
        if name == "shape":
            return shape_of(thing, slice(None))
        properties = {"valid_shape": valid_of(thing), "dtype": thing.dtype, "ndim": thing.rank}
        if name in properties:
            found = properties[name]
            return Sizes(map(as_language_int, found)) if isinstance(found, tuple) else found
        if name == "is_quantized":
            return is_quantised(thing)
        if name in ("mT", "mH") and thing.rank < 2:
            raise CompileError(f"`{name}` needs a tensor of rank 2 or more, not {describe(thing)}")
        if name in ("T", "mT"):
            return transpose(thing, -2, -1) if name == "mT" else permute(thing, list(reversed(range(thing.rank))))
        if name == "mH":
            return OPS["conj"](transpose(thing, -2, -1))
    if (is_tensor(thing) or scalar_kind(thing)) and name in ("real", "imag"):
        return OPS[name](thing)
    if (is_tensor(thing) or scalar_kind(thing)) and (method := _TENSOR_METHODS.get(name) or OPS.get(name)):
        return Method(method, thing)
    if (type(thing), name) in _COLLECTION_METHODS:
        function, mutates = _COLLECTION_METHODS[type(thing), name]
        return Method(function, thing, mutates)
    if isinstance(thing, tuple) and name in getattr(thing, "_fields", ()):
        return getattr(thing, name)
    known = [*NAMES, "shape", "valid_shape", "dtype", "ndim"] if is_tensor(thing) else []
    raise CompileError(f"{describe(thing)} has no attribute `{name}`", suggestion(name, known))
