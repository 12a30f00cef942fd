"""A `.tile` file and its functions. If its declarations are in the disk cache, it is parsed only to stage a kernel."""

from __future__ import annotations

import inspect
import logging  # noqa: F401  # See the fork handler.
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilec.diagnostics import Source
from tilec.frontend.objects import Function
from tilec.pickles import reduced, restores
from tilec_runtime.caching import cached_property

# One lock for all kernels: those of a file share its lists and dicts, which staging changes and then restores.
compile_lock = threading.RLock()
# A fork waits for it. Otherwise the child could find those half changed, or a late import locked for good.
# Handlers run latest first, and this one must come before that of `logging`, whose lock a late import may need.
os.register_at_fork(
    before=compile_lock.acquire, after_in_parent=compile_lock.release, after_in_child=compile_lock.release
)


class Declaration(NamedTuple):
    """What a caller must know of a function, without its body."""

    name: str
    signature: inspect.Signature
    is_kernel: bool
    source_name: str  # another file's, if it was imported


class File:
    def __init__(
        self,
        source: Source,
        path: Path | None,
        imports: dict[str, Source] | None = None,
        declarations: dict[str, Declaration] | None = None,
    ) -> None:
        """The files in `imports` are not read again."""
        self.source, self.path, self.imports = source, path, imports or {}
        self._functions: dict[str, Function] | None = None
        self.declarations = declarations or {
            name: Declaration(each.name, each.signature, each.is_kernel, each.source.name)
            for name, each in self.functions.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """As texts, since the files may have changed by then, or be out of reach."""
        imports = {name: (each.name, each.text) for name, each in self.imports.items()}
        return reduced("file", self.source.name, self.source.text, self.path and str(self.path), imports)

    @property
    def functions(self) -> dict[str, Function]:
        with compile_lock:
            from tilec.frontend.staging.modules import Loader

            if self._functions is None:
                loader = Loader(self.path.parent if self.path else None, self.imports)
                names = loader.evaluate(self.source).names
                self.imports = loader.sources
                self._functions = {name: thing for name, thing in names.items() if isinstance(thing, Function)}
            return self._functions

    @cached_property
    def texts(self) -> str:
        """All that its meaning depends on."""
        return repr([(name, each.name, each.text) for name, each in {"": self.source, **self.imports}.items()])


@restores("file")
def _restored(name: str, text: str, path: str | None, imports: dict[str, tuple[str, str]]) -> File:
    return File(Source(name, text), Path(path) if path else None, {key: Source(*each) for key, each in imports.items()})


@dataclass(frozen=True)
class TileFileFunction:
    """A function, by the name that its file knows it under."""

    file: File
    name: str

    @property
    def declaration(self) -> Declaration:
        return self.file.declarations[self.name]

    @property
    def identity(self) -> str:
        """A text that tells it from every other function, in any process."""
        return f"{self.name} in {self.file.texts}"

    @property
    def function(self) -> Function:
        function = self.file.functions[self.name]
        function.identity = self.identity
        return function
