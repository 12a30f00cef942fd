"""Finds the names that a function still needs at each loop and after each branch. Only those need variables."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache

from tilec.frontend.staging.functions import names_in

Names = frozenset[str]


@lru_cache(maxsize=1024)
def live_names(function: ast.FunctionDef | ast.Lambda) -> dict[ast.stmt, Names]:
    inner = (node for node in ast.walk(function) if isinstance(node, ast.FunctionDef | ast.Lambda))
    in_closures = frozenset(name for node in inner if node is not function for name in _free(node))
    analysis = _Analysis()
    analysis.before(function.body if isinstance(function.body, list) else [], Names(), (Names(), Names()))
    return {statement: names | in_closures for statement, names in analysis.live.items()}


def _free(function: ast.FunctionDef | ast.Lambda) -> Names:
    own = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return _read(function) - own


def _read(node: ast.AST) -> Names:
    updated = (each.target for each in ast.walk(node) if isinstance(each, ast.AugAssign))
    return Names([*names_in(node, ast.Load), *(each.id for each in updated if isinstance(each, ast.Name))])


class _Analysis:
    def __init__(self) -> None:
        self.live: dict[ast.stmt, Names] = {}

    def before(self, body: Sequence[ast.stmt], live: Names, at_jumps: tuple[Names, Names]) -> Names:
        """`at_jumps` has the names that are live after a `break`, and after a `continue`."""
        for statement in reversed(body):
            match statement:
                case ast.If(test, then, otherwise):
                    self.live[statement] = live
                    live = _read(test) | self.before(then, live, at_jumps) | self.before(otherwise, live, at_jumps)
                case ast.For() | ast.While():
                    live = self._loop(statement, live)
                case ast.With(items, inner):
                    live = self.before(inner, live, at_jumps).union(*map(_read, items))
                case ast.Break() | ast.Continue():
                    live = at_jumps[isinstance(statement, ast.Continue)]
                case ast.Return() | ast.Raise():
                    live = _read(statement)
                case ast.Assign(targets):
                    live = live.difference(*(names_in(target, ast.Store) for target in targets)) | _read(statement)
                case _:
                    live |= _read(statement)
        return live

    def _loop(self, loop: ast.For | ast.While, after: Names) -> Names:
        own = Names(names_in(loop.target, ast.Store) if isinstance(loop, ast.For) else ())
        head = self.live.get(loop, Names()) | after | _read(loop.target if isinstance(loop, ast.For) else loop.test)
        while (wider := head | (self.before(loop.body, head, (after, head)) - own)) != head:
            head = wider
        self.live[loop] = head
        return head | _read(loop.iter) if isinstance(loop, ast.For) else head
