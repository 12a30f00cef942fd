"""Finds the text of a Python function.

Its file may have been edited since the import, so a text counts only if Python compiles it to the function's bytecode.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import inspect
import itertools
import keyword
import linecache
import re
import sys
import tokenize
import types
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

from tilec.diagnostics import CompileError, Source
from tilec.frontend.syntax.reading import read_source

_SCOPE = "_tilec_scope"
_IMPORTS_TRIED = 256

known_sources: weakref.WeakKeyDictionary[types.FunctionType, Source] = weakref.WeakKeyDictionary()


def source_of(function: types.FunctionType) -> Source:
    """The text is put under an `if`, so that one that is indented keeps its columns."""
    if function not in known_sources:
        text, line = _find(function)
        opening = "if True:\n" if text[0].isspace() else "\n"
        known_sources[function] = read_source(function.__code__.co_filename, opening + text, line - 1)
    return known_sources[function]


def _find(function: types.FunctionType) -> tuple[str, int]:
    code, has_lines = function.__code__, False
    candidates = _lambdas if code.co_name == "<lambda>" else _definitions
    with warnings.catch_warnings(action="ignore"):  # Python gave them at the import
        for lines in _versions_of_file(function):
            has_lines |= bool(lines)
            for text, line in candidates(code, lines):
                if _compiles_to(function, text, line):
                    return text, line
    if has_lines:
        raise CompileError(
            f"{code.co_filename} has changed since {function.__qualname__}() was defined", "import it again"
        )
    raise CompileError(
        f"cannot find the source of {function.__qualname__}(), which was defined in {code.co_filename}",
        "define it in a file or in IPython, or pass its text to tilec.loads",
    )


def _versions_of_file(function: types.FunctionType) -> Iterator[list[str]]:
    """The line cache may hold the text from before an edit, or from before a reload."""
    code = function.__code__
    yield linecache.getlines(code.co_filename, function.__globals__)
    linecache.checkcache(code.co_filename)
    with contextlib.suppress(OSError):  # Only `inspect` knows what was typed at Python's prompt.
        yield linecache.getlines(code.co_filename, function.__globals__) or inspect.findsource(code)[0]


def _definitions(code: types.CodeType, lines: list[str]) -> Iterator[tuple[str, int]]:
    """What stands where the function did, then all that have its name, as an edit above it moves it."""
    header = re.compile(rf"\s*def\s+{re.escape(code.co_name)}\b")
    moved = [number for number, line in enumerate(lines, 1) if header.match(line)]
    for first in [code.co_firstlineno, *moved]:
        with contextlib.suppress(SyntaxError, tokenize.TokenError):
            if re.match(r"\s*(@|def\s|async\s)", "".join(lines[first - 1 : first])):
                yield "".join(inspect.getblock(lines[first - 1 :])), first


def _lambdas(code: types.CodeType, lines: list[str]) -> Iterator[tuple[str, int]]:
    """The nearest first, so that errors point at the right one of two that are alike."""
    text = "".join(lines)
    column = min((start for _, _, start, end in code.co_positions() if start is not None and end), default=0)
    with contextlib.suppress(SyntaxError, ValueError):
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)]
        for node in sorted(nodes, key=lambda n: (abs(n.lineno - code.co_firstlineno), abs(n.body.col_offset - column))):
            yield f"{'(':>{node.col_offset}}{ast.get_source_segment(text, node)})", node.lineno


def _compiles_to(function: types.FunctionType, text: str, line: int) -> bool:
    code = function.__code__
    text = "  " + text if code.co_name == "<lambda>" else text
    opening, scopes = _surroundings(code, text[: len(text) - len(text.lstrip())])
    if code.co_flags & __future__.annotations.compiler_flag:
        opening = "from __future__ import annotations\n" + opening
    module = opening + "\n" * (line - 1 - opening.count("\n")) + text
    # `a.f()` has other bytecode if the module imports `a`, even where that never runs, and nothing records whether.
    names = set(re.findall(r"\b([^\W\d]\w*)[\s)]*\.\s*\w+\s*\(", text)) - set(keyword.kwlist)
    choices = itertools.chain(_subsets(names & function.__globals__.keys()), _subsets(names))
    with contextlib.suppress(SyntaxError, ValueError, KeyError):
        for imported in itertools.islice(choices, _IMPORTS_TRIED):
            for found in _compiled(function, module + "".join(f"\nimport {name}" for name in imported)):
                for name in [*scopes, code.co_name]:
                    found = {c.co_name: c for c in found.co_consts if isinstance(c, types.CodeType)}[name]
                if _meaning(found) == _meaning(code):
                    return True
    return False


def _subsets(names: set[str]) -> Iterator[tuple[str, ...]]:
    """None and all come first."""
    for count in sorted(range(len(names) + 1), key=lambda count: min(count, len(names) - count)):
        yield from itertools.combinations(sorted(names), count)


def _surroundings(code: types.CodeType, margin: str) -> tuple[str, list[str]]:
    """Lines that give a function its closure, and the class that mangles its private names; and their scopes' names."""
    if not margin:
        return "", []
    opening = f"def {_SCOPE}({', '.join(code.co_freevars)}):\n"
    if code.co_name not in (*code.co_freevars, "<lambda>"):
        opening += f"{margin}global {code.co_name}\n"
    classes = re.findall(r"(\w+)\.(?!<locals>)", code.co_qualname)
    if classes and len(margin) > 1:
        return f"class {classes[-1]}:\n{margin[0]}{opening}", [classes[-1], _SCOPE]
    return opening, [_SCOPE]


def _compiled(function: types.FunctionType, module: str) -> Iterator[types.CodeType]:
    """As Python compiles it, then as the import hook did that may have rewritten it."""
    path, loader = function.__code__.co_filename, function.__globals__.get("__loader__")
    yield compile(module, path, "exec", dont_inherit=True)
    if "@pytest_ar" in function.__globals__:
        tree, rewrite = ast.parse(module), sys.modules["_pytest.assertion.rewrite"].rewrite_asserts
        rewrite(tree, module.encode(), path, getattr(loader, "config", None))
        yield compile(tree, path, "exec", dont_inherit=True)
    elif loader and hasattr(loader, "source_to_code"):
        yield loader.source_to_code(module.encode(), path)


def _meaning(code: types.CodeType) -> tuple[Any, ...]:
    """All but where it stands. `repr` tells 1 from 1.0."""
    constants = [_meaning(each) if isinstance(each, types.CodeType) else _spelt(each) for each in code.co_consts]
    parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & inspect.CO_VARARGS
    return code.co_code, constants, parameters, code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars


def _spelt(constant: Any) -> Any:
    return constant if isinstance(constant, frozenset) else repr(constant)
