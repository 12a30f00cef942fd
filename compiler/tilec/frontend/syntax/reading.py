"""Reads the source text of a program, and resolves its imports to files."""

from __future__ import annotations

import re
from pathlib import Path

from tilec import limits
from tilec.diagnostics import CompileError, Source


def read_source(name: str, text: str, first_line: int = 1) -> Source:
    if len(text) > limits.SOURCE_BYTES:
        raise CompileError(f"{name} is larger than the limit of {limits.SOURCE_BYTES} bytes")
    return Source(name, re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")), first_line)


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
    package = Path(__file__).absolute().parents[2]
    return package / "programs" if (package / "programs").is_dir() else package.parents[1] / "programs"


def bundled_files() -> dict[str, Path]:
    return {file.stem: file for file in bundled_directory().rglob("*.tile")}


def read_import(folder: Path | None, name: str) -> Source:
    """The author's own file comes first."""
    bundled = bundled_files()
    hint = f"a program imports tilec, pypto, math, .tile files in its own folder, and {', '.join(sorted(bundled))}"
    own = None if folder is None or "." in name else folder / f"{name}.tile"
    if (path := bundled[name] if name in bundled and not (own and own.exists()) else own) is None:
        raise CompileError(f"cannot import from `{name}`", hint)
    try:
        return read_file(path)
    except OSError as error:
        raise CompileError(f"cannot read {name}.tile: {error.strerror}", hint) from None
