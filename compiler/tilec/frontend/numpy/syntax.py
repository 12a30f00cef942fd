"""Parses a NumPy function, with Python's own parser, and rewrites it into the forms that the evaluator has."""

from __future__ import annotations

import ast
import itertools
import warnings
from collections import Counter
from functools import lru_cache
from typing import Any

from tilec.diagnostics import Source

ITEMS, ADD, POSITION, OTHERWISE = "(items)", "(add)", "(position)", "(otherwise)"
_UNSUPPORTED = {
    ast.Try: "`try`", ast.TryStar: "`try`", ast.ClassDef: "a class", ast.Nonlocal: "`nonlocal`", ast.Match: "`match`",
    ast.Yield: "`yield`", ast.YieldFrom: "`yield`", ast.Await: "`await`", ast.Set: "a set", ast.SetComp: "a set",
    ast.AsyncFunctionDef: "`async`",
}  # fmt: skip
_COMPREHENSIONS = (ast.ListComp, ast.DictComp, ast.GeneratorExp)
_LAZY = ("zip", "enumerate", "map", "reversed", "filter", "iter")


def parse(source: Source) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # Python gave them at the import.
        module = ast.parse(source.text)
    for node in ast.walk(module) if not source.text.isascii() else ():  # Python counts columns in bytes.
        for line, column in (("lineno", "col_offset"), ("end_lineno", "end_col_offset")) * hasattr(node, "lineno"):
            text = source.lines[getattr(node, line) - 1].encode()
            setattr(node, column, len(text[: getattr(node, column)].decode(errors="ignore")))
    rewritten: ast.Module = ast.fix_missing_locations(_Rewriter().visit(module))
    return rewritten


def why_unsupported(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(attr=name, ctx=ast.Store()) if name not in ("real", "imag"):
            return "assignment to an attribute"
        case ast.Delete(targets) if not all(isinstance(target, ast.Name | ast.Subscript) for target in targets):
            return "this `del`"
        case ast.NamedExpr() if hasattr(node, "leaks"):
            return "`:=` in a comprehension, for a name that is also used outside it,"
        case ast.Raise(None):
            return "a bare `raise`"
        case ast.Name(ctx=ast.Store()) if getattr(node, "is_global", False):
            return "assignment to a global"
        case ast.GeneratorExp() if not hasattr(node, "is_consumed"):  # It would run later, and only once.
            return "a generator that is not consumed at once"
        case ast.Assign([ast.Name()], ast.Call(ast.Name(name))) if name in _LAZY:
            return "an iterator that gets a name"
        case ast.arguments(kwarg=ast.arg()):
            return "`**` in a nested function's parameters"
    return _UNSUPPORTED.get(type(node))


def _assignment(name: str, value: bool, place: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], ast.Constant(value)), place)


def _uses(node: ast.AST) -> Counter[str]:
    return Counter(getattr(each, "id", None) or getattr(each, "arg", "") for each in ast.walk(node))


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._flags: list[str | None] = []
        self._numbers = itertools.count()

    def generic_visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Call(ast.Name(name)) if name in _LAZY:
                pass
            case ast.Call(args=[first, *_]) | ast.Starred(first) | ast.Assign([ast.Tuple()], first):
                first.is_consumed = True  # type: ignore[attr-defined]
            case ast.comprehension(iter=first):
                first.is_consumed = True  # type: ignore[attr-defined]
        return super().generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node))  # type: ignore[no-any-return]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        declared = {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}
        for each in ast.walk(node):
            if isinstance(each, ast.Name) and each.id in declared:
                each.is_global = True  # type: ignore[attr-defined]
        node.returns, uses = None, _uses(node)
        for inner in (each for each in ast.walk(node) if isinstance(each, _COMPREHENSIONS)):
            for each in ast.walk(inner):
                if isinstance(each, ast.NamedExpr) and _uses(inner)[each.target.id] < uses[each.target.id]:
                    each.leaks = True  # type: ignore[attr-defined]
        return self.generic_visit(node)

    def visit_Break(self, node: ast.Break) -> Any:
        return [_assignment(flag, False, node), node] if (flag := self._flags[-1]) else node

    def visit_For(self, node: ast.For | ast.While) -> Any:
        """A loop's `else` becomes an `if`, on a flag that each `break` clears."""
        otherwise, node.orelse = node.orelse, []
        self._flags.append(flag := f"(completed {next(self._numbers)})" if otherwise else None)
        self.generic_visit(node)
        self._flags.pop()
        if not flag:
            return node
        after = ast.copy_location(ast.If(ast.Name(flag, ast.Load()), otherwise, []), otherwise[0])
        return [_assignment(flag, True, node), node, self.generic_visit(after)]

    visit_While = visit_For  # noqa: N815


def _name(text: str, context: type[ast.expr_context] = ast.Load) -> ast.Name:
    return ast.Name(text, context())


def _as_loops(
    node: ast.ListComp | ast.GeneratorExp, first: ast.expr, body: ast.stmt, *after: ast.stmt
) -> ast.FunctionDef:
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = ast.If(test, [body], [])
        target, items = (first, _name(ITEMS)) if clause is node.generators[0] else (clause.target, clause.iter)
        body = ast.For(target, items, [body], [])
    parameters = ast.arguments([], [], None, [], [], None, [])
    function = ast.FunctionDef("a comprehension", parameters, [body, *after], [], None)
    return ast.fix_missing_locations(ast.copy_location(function, node))


@lru_cache(maxsize=256)
def as_function(node: ast.ListComp | ast.GeneratorExp) -> ast.FunctionDef:
    """A comprehension as loops, over the first clause's enumerated items. It calls a function with each result."""
    first = ast.Tuple([_name(POSITION, ast.Store), node.generators[0].target], ast.Store())
    return _as_loops(node, first, ast.Expr(ast.Call(_name(ADD), [_name(POSITION), node.elt], [])))


@lru_cache(maxsize=256)
def as_search(node: ast.GeneratorExp, name: str) -> ast.FunctionDef:
    """`any`, `all` or `next` of a generator, as loops that return early. If they end, it calls a function."""
    decides = node.elt if name == "any" else ast.UnaryOp(ast.Not(), node.elt)
    body = ast.Return(node.elt) if name == "next" else ast.If(decides, [ast.Return(ast.Constant(name == "any"))], [])
    return _as_loops(node, node.generators[0].target, body, ast.Return(ast.Call(_name(OTHERWISE), [], [])))
