"""Defining a function, and binding the arguments of a call that is inlined."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import lru_cache
from inspect import Parameter, Signature
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.objects import Function, Scalar, Tensor, annotation_from
from tilec.frontend.staging.state import Frame
from tilec.ir.builder import current
from tilec.ir.dtypes import FP64, UINT64, DType
from tilec.ir.index import Index, index
from tilec.ops.elementwise import cast
from tilec.ops.operands import as_double, as_number, as_scalar, as_value_or_buffer, describe
from tilec.ops.primitives import converted

Evaluate = Callable[[ast.expr], Any]


def evaluate_annotation(node: ast.expr | None, evaluate: Evaluate) -> Tensor | Scalar | None:
    """Anything but `Tensor` and `Scalar`, such as `list[int]`, marks a constant and is not looked into."""
    match node:
        case ast.BinOp(left, ast.BitOr(), right):
            return evaluate_annotation(left, evaluate) or evaluate_annotation(right, evaluate)
        case ast.Call() | ast.Name() | ast.Attribute() if getattr(node, "id", "") not in ("str", "dict", "object"):
            return annotation_from(evaluate(node))
    return None


def define(node: ast.FunctionDef | ast.Lambda, frame: Frame, evaluate: Evaluate) -> Function:
    def parameter(arg: ast.arg, kind: Any, default: ast.expr | None) -> Parameter:
        annotation = evaluate_annotation(arg.annotation, evaluate) or Parameter.empty
        return Parameter(
            arg.arg, kind, default=evaluate(default) if default else Parameter.empty, annotation=annotation
        )

    args = node.args
    positional: list[tuple[ast.arg, Any]] = [(arg, Parameter.POSITIONAL_ONLY) for arg in args.posonlyargs]
    positional += [(arg, Parameter.POSITIONAL_OR_KEYWORD) for arg in args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    parameters = [parameter(arg, kind, default) for (arg, kind), default in zip(positional, defaults, strict=True)]
    parameters += [parameter(args.vararg, Parameter.VAR_POSITIONAL, None)] if args.vararg else []
    parameters += [
        parameter(a, Parameter.KEYWORD_ONLY, d) for a, d in zip(args.kwonlyargs, args.kw_defaults, strict=True)
    ]
    return Function(getattr(node, "name", "lambda"), node, frame.source, frame.scope, Signature(parameters))


@lru_cache(maxsize=1024)
def local_names(node: ast.FunctionDef | ast.Lambda) -> frozenset[str]:
    """Those that a function's own statements bind."""
    names: set[str] = set()
    pending: list[ast.AST] = list(node.body) if isinstance(node.body, list) else []
    while pending:
        match part := pending.pop():
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name):
                names.add(name)
            case ast.Lambda() | ast.comprehension():
                pass
            case _:
                pending += ast.iter_child_nodes(part)
    return frozenset(names)


def names_in(node: ast.AST, context: type[ast.expr_context]) -> Iterator[str]:
    return (each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context))


@lru_cache(maxsize=1024)
def names_read(node: ast.FunctionDef | ast.Lambda) -> frozenset[str]:
    return frozenset(names_in(node, ast.Load))


def bind(function: Function, arguments: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Annotations hold for an inlined call as they do for a launch."""
    try:
        bound = function.signature.bind(*arguments, **keywords)
    except TypeError as error:
        hint = f"the parameters are ({', '.join(function.signature.parameters)})"
        raise CompileError(f"{function.name}(): {error}", hint) from None
    bound.apply_defaults()
    named_sizes: dict[str, Index] = {}
    for name, value in bound.arguments.items():
        annotation, what = function.signature.parameters[name].annotation, f"`{name}` of {function.name}()"
        if isinstance(annotation, Scalar) and value is not None:
            as_scalar(value := value if annotation.dtype is UINT64 else as_number(value), what)
            bound.arguments[name] = as_declared(value, annotation.dtype)
        elif isinstance(annotation, Tensor) and value is not None:
            _check_tensor(value, annotation, named_sizes, what)
    return dict(bound.arguments)


def as_declared(number: Any, dtype: DType | None) -> Any:
    """The argument for a `Scalar(dtype)`."""
    if dtype is None or dtype.real is not FP64:
        return number if dtype is None else cast(number, dtype)
    return as_double(converted(as_scalar(number, "it"), dtype))


def _check_tensor(value: Any, annotation: Tensor, named_sizes: dict[str, Index], what: str) -> None:
    tensor = as_value_or_buffer(value, what)
    reason = f"{describe(tensor)} does not fit the annotation on {what}"
    if annotation.dtype not in (None, tensor.dtype) or not annotation.accepts_rank(tensor.rank):
        raise CompileError(reason)
    for axis, size in zip(annotation.declared(tensor.rank), tensor.shape, strict=True):
        if isinstance(axis, int | str):
            wanted = index(axis) if isinstance(axis, int) else named_sizes.setdefault(axis, size)
            current().require(size, "==", wanted, reason)
