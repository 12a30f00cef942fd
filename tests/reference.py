"""Rewrites the tables of docs/ops.md from the ops' entries. The text around them is left as it is."""

import ast
import inspect
import re
from pathlib import Path

from tilec.frontend.library import LibraryFunction
from tilec.frontend.names import SECTIONS
from tilec.ir.dtypes import DType

PAGE = Path(__file__).parents[1] / "docs/ops.md"


def spelt(parameter):
    if parameter.default is parameter.empty:
        return "*" * (parameter.kind is parameter.VAR_POSITIONAL) + parameter.name
    default = parameter.default
    return f"{parameter.name}={f'DT_{default.name.upper()}' if isinstance(default, DType) else repr(default)}"


def row(name, function):
    if isinstance(function, LibraryFunction):
        node = next(node for node in ast.parse(function.source.text).body if getattr(node, "name", "") == name)
        return f"| `{name}({ast.unparse(node.args)})` | {' '.join(ast.get_docstring(node).split())} |\n"
    parameters = ", ".join(map(spelt, inspect.signature(function).parameters.values()))
    return f"| `{name}({parameters})` | {' '.join(inspect.getdoc(function).split())} |\n"


def table(section):
    return "| Op | Meaning |\n|---|---|\n" + "".join(row(name, function) for name, function in section.ops.items())


def with_fresh_tables(page):
    """Each section needs a heading on the page, and each heading a section. A table ends its part."""
    opening, *parts = re.split(r"^(?=## )", page, flags=re.MULTILINE)
    texts = {part.splitlines()[0]: part.partition("| Op |")[0].rstrip() for part in parts}
    tables = {f"## {section.title}": table(section) for section in SECTIONS}
    if odd := texts.keys() ^ tables.keys():
        raise ValueError(f"{PAGE.name} and the sections of ops differ in {sorted(odd)}")
    return opening + "\n".join(f"{text}\n\n{tables[heading]}" for heading, text in texts.items())


if __name__ == "__main__":
    PAGE.write_text(with_fresh_tables(PAGE.read_text()))
