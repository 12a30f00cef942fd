"""Reading a `.tile` file: its top level is evaluated once, and leaves constants, helpers and kernels."""

from __future__ import annotations

from pathlib import Path

from tilec.diagnostics import CompileError, Source, Span
from tilec.frontend.objects import Namespace, Scope
from tilec.frontend.staging.evaluator import Evaluator
from tilec.frontend.staging.state import Frame
from tilec.frontend.syntax.parser import parse
from tilec.frontend.syntax.reading import read_import
from tilec.ir.attributes import ConstantAttrs
from tilec.ir.builder import Builder
from tilec.ir.tile import Value


def _no_world() -> int:
    raise CompileError("the number of ranks is known only inside a kernel")


class Loader:
    """Evaluates a file and, once each, the files that it imports, from `folder` or among the bundled ones."""

    def __init__(self, folder: Path | None, sources: dict[str, Source] | None = None) -> None:
        self._folder = folder
        self.sources = dict(sources or {})  # of the imported files; those given are not read again
        self._modules: dict[str, Namespace | None] = {}  # None while it is being read

    def evaluate(self, source: Source) -> Scope:
        builder, scope = Builder(Span(source, 1, 0, 1), _no_world), Scope()
        with builder.active():
            Evaluator(builder, Frame(source, scope, 0, is_module=True), self._import).run_block(parse(source).body)
        for statement in builder.block:
            if not isinstance(statement, Value) or not isinstance(statement.attributes, ConstantAttrs):
                raise CompileError("only constants can be computed outside a kernel", span=statement.span)
        return scope

    def _import(self, name: str) -> Namespace:
        if name not in self._modules:
            source = self.sources[name] = self.sources.get(name) or read_import(self._folder, name)
            self._modules[name] = None
            self._modules[name] = Namespace.of(f"{name}.tile", self.evaluate(source).names)
        if (module := self._modules[name]) is None:
            raise CompileError(f"the imports of {name}.tile form a cycle", "move what they share to a third file")
        return module
