"""Rewrites the tables of docs/ops.md from the ops' entries, and that of docs/numpy.md. The text around them stays."""

import ast
import inspect
import re
from pathlib import Path

from tilec.frontend.library import LibraryFunction
from tilec.frontend.names import SECTIONS
from tilec.frontend.numpy import attributes, library
from tilec.frontend.numpy.formulas import FORMULAS
from tilec.ir.dtypes import DType

PAGE = Path(__file__).parents[1] / "docs/ops.md"
NUMPY_PAGE = PAGE.with_name("numpy.md")
SECTIONS_OF_NUMPY = {
    "creation": "Making arrays", "shapes": "Shapes and joining", "stride_tricks": "`np.lib.stride_tricks`",
    "indexing": "Indexing", "arithmetic": "Sums, differences and polynomials", "logic": "Tests", "ufuncs": "Ufuncs",
    "sorting": "Sorting, searching and sets", "statistics": "Statistics", "products": "Products",
    "linalg": "`np.linalg`", "fft": "`np.fft`", "ndarray": "Arrays", "builtins": "Python", "math": "`math`",
    "cmath": "`cmath`",
}  # fmt: skip
FILES_OF_PRIMITIVES = {
    "argmax": "sorting", "argmin": "sorting", "array": "creation", "broadcast_shapes": "shapes",
    "broadcast_to": "shapes", "einsum": "products", "matmul": "products", "nonzero": "indexing", "result_type": "logic",
    "transpose": "shapes",
}  # fmt: skip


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


def with_fresh_list(page):
    names = {section: [] for section in SECTIONS_OF_NUMPY}
    for name in [*library.WRITTEN, *library.PRIMITIVES, *library.FOLDED]:
        module, _, short = name.rpartition(".")
        file = (
            Path(library.WRITTEN[name].name).stem
            if name in library.WRITTEN
            else FILES_OF_PRIMITIVES.get(short, "logic")
        )
        if module in ("functools", "itertools", "operator"):
            names["builtins"].append(name)
        elif module:
            names[file if module.startswith("numpy") else module].append(short)
    names["creation"] += ["c_", "mgrid", "ogrid", "r_"]
    names["ufuncs"] += FORMULAS
    names["ndarray"] += [*library.METHODS, *attributes.PROPERTIES]
    rows = (
        f"| {title} | {' '.join(f'`{name}`' for name in sorted(set(names[section])))} |\n"
        for section, title in SECTIONS_OF_NUMPY.items()
    )
    return re.sub(r"(?<=\| Functions \|\n\|---\|---\|\n)(\|.*\n)*", "".join(rows), page)


if __name__ == "__main__":
    PAGE.write_text(with_fresh_tables(PAGE.read_text()))
    NUMPY_PAGE.write_text(with_fresh_list(NUMPY_PAGE.read_text()))
