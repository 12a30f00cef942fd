"""`load` and `loads`, and the program object whose attributes are the kernels of a `.tile` file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from tilec.diagnostics import Source, without_own_frames
from tilec.frontend.files import File, TileFileFunction
from tilec.frontend.syntax.reading import bundled_files, read_file, read_source
from tilec.jit.cache.disk import opened_file
from tilec.jit.kernel import Kernel
from tilec.pickles import reduced, restores
from tilec_runtime.errors import ArgumentError


class NoKernelError(ArgumentError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


class Program:
    """The kernels of one file, as attributes. It has no methods, which a kernel's name could clash with."""

    __slots__ = ("__dict__", "_tilec_file")

    def __init__(self, source: Source, path: Path | None) -> None:
        self._tilec_file = file = opened_file(source, path)
        for name, declaration in file.declarations.items():
            if declaration.is_kernel:
                vars(self)[name] = Kernel(TileFileFunction(file, name))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("program", self._tilec_file, vars(self))

    def __getattr__(self, name: str) -> Kernel:
        file = self._tilec_file
        if name in file.declarations:
            raise NoKernelError(f"`{name}` in {file.source.name} is a helper; mark it with @jit to call it from Python")
        raise NoKernelError(
            f"{file.source.name} has no kernel `{name}`; its kernels are: {', '.join(vars(self)) or 'none'}"
        )

    def __repr__(self) -> str:
        return f"<tilec program {self._tilec_file.source.name}: {', '.join(vars(self))}>"


@restores("program")
def _restored(file: File, kernels: dict[str, Kernel]) -> Program:
    program = Program.__new__(Program)
    program._tilec_file = file
    vars(program).update(kernels)
    return program


@without_own_frames
def load(program: str | os.PathLike[str]) -> Program:
    """Reads a `.tile` file, or the bundled program of that name."""
    path = Path(program)
    is_name = isinstance(program, str) and program.isidentifier()
    bundled = bundled_files() if is_name else {}
    try:
        if str(program) in bundled and not path.is_file():
            path = bundled[str(program)]
        source = read_file(path)
    except (OSError, ValueError) as error:
        message = f"cannot read {path}: {getattr(error, 'strerror', error)}"
        if is_name:
            message += f"; the bundled programs are {', '.join(sorted(bundled))}"
        raise ArgumentError(message) from None
    return Program(source, path)


@without_own_frames
def loads(text: str) -> Program:
    """Reads a program from its text. It can import bundled programs, but no other files."""
    if not isinstance(text, str):
        raise ArgumentError(f"loads() takes a program's text, not a value of type {type(text).__name__}")
    return Program(read_source("<string>", text), None)


def kernels_of(program: Program) -> dict[str, Kernel]:
    """Those that the file itself defines, in its order."""
    file = program._tilec_file
    return {
        name: kernel
        for name, kernel in vars(program).items()
        if file.declarations[name].source_name == file.source.name
    }


def path_of(program: Program) -> Path | None:
    return program._tilec_file.path
