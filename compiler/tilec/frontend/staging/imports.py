"""Import statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.objects import Namespace
from tilec.frontend.staging import operators
from tilec.frontend.staging.builtins import MODULES
from tilec.ir.builder import current


def imported(
    node: ast.Import | ast.ImportFrom, read_file: Callable[[str], Namespace] | None
) -> Iterator[tuple[str, Any]]:
    """The names that the statement binds, with their values. Without `read_file`, only built-in modules are found."""
    if current().depth:
        raise CompileError("cannot import under run-time control flow")
    if isinstance(node, ast.Import):
        for alias in node.names:
            if alias.name not in MODULES:
                hint = "import tilec, pypto or math; `from name import helper` reads name.tile in the same folder"
                raise CompileError(f"cannot import `{alias.name}`", hint)
            yield alias.asname or alias.name, MODULES[alias.name]
        return
    name = node.module or ""
    if name not in MODULES and not read_file:
        raise CompileError(f"cannot import from `{name}` here", "import at the top of the file")
    module = read_file(name) if read_file and name not in MODULES else MODULES[name]
    for alias in node.names:
        for member in (module.starred or module.members) if alias.name == "*" else [alias.name]:
            yield alias.asname or member, operators.attribute(module, member)
