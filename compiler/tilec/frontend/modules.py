"""Reading a `.tile` file: its top level is evaluated once, and leaves constants, helpers and kernels."""

from __future__ import annotations

from pathlib import Path

from tilec import limits
from tilec.diagnostics import CompileError, Source, Span
from tilec.frontend.evaluator import Evaluator
from tilec.frontend.objects import Namespace, Scope
from tilec.frontend.parser import parse, read_source
from tilec.frontend.state import Frame
from tilec.ir.builder import Builder
from tilec.ir.tile import Value


def read_file(path: Path) -> Source:
    """May raise OSError."""
    with path.open("rb") as file:
        data = file.read(limits.SOURCE_BYTES + 1)
    if len(data) > limits.SOURCE_BYTES:
        raise CompileError(f"{path} is larger than the limit of {limits.SOURCE_BYTES} bytes")
    try:
        return read_source(str(path), data.decode("utf-8"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CompileError(f"{path}:{line}:1: the file is not UTF-8 text", "save it as UTF-8") from None


def bundled_directory() -> Path:
    """A wheel has the programs inside the package, and a checkout has them at its root."""
    package = Path(__file__).absolute().parents[1]
    return package / "programs" if (package / "programs").is_dir() else package.parents[1] / "programs"


def bundled_files() -> dict[str, Path]:
    return {file.stem: file for file in bundled_directory().rglob("*.tile")}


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
            if not isinstance(statement, Value) or "number" not in statement.attributes:
                raise CompileError("only constants can be computed outside a kernel", span=statement.span)
        return scope

    def _import(self, name: str) -> Namespace:
        if name not in self._modules:
            source = self.sources[name] = self.sources.get(name) or self._read(name)
            self._modules[name] = None
            self._modules[name] = Namespace.of(f"{name}.tile", self.evaluate(source).names)
        if (module := self._modules[name]) is None:
            raise CompileError(f"the imports of {name}.tile form a cycle", "move what they share to a third file")
        return module

    def _read(self, name: str) -> Source:
        """The author's own file comes first."""
        bundled = bundled_files()
        hint = f"a program imports tilec, pypto, math, .tile files in its own folder, and {', '.join(sorted(bundled))}"
        own = None if self._folder is None or "." in name else self._folder / f"{name}.tile"
        if (path := bundled[name] if name in bundled and not (own and own.exists()) else own) is None:
            raise CompileError(f"cannot import from `{name}`", hint)
        try:
            return read_file(path)
        except OSError as error:
            raise CompileError(f"cannot read {name}.tile: {error.strerror}", hint) from None
