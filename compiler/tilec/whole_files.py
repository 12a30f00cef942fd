"""Atomic writes: an output file or folder appears whole or not at all."""

import contextlib
import errno
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from tilec_runtime.errors import ArgumentError


@contextlib.contextmanager
def whole_file(path: Path, *, parents: bool = False) -> Iterator[IO[bytes]]:
    """What is written takes the place of `path` once the block has ended well."""
    with _reported(path):
        if parents:
            path.parent.mkdir(parents=True, exist_ok=True)
        with _staged(path.parent) as staged:
            with staged.open("xb") as stream:
                yield stream
            staged.replace(path)


def write_into(folder: Path, files: Mapping[str, str | memoryview]) -> None:
    """Writes all the files aside first. A new folder then appears at once; an old one keeps its others."""
    with _reported(folder), _staged(folder if folder.is_dir() else folder.parent) as staged:
        for name, contents in files.items():
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        if not folder.exists():
            staged.rename(folder)
            return
        for name in files:
            if (folder / name).is_dir():
                raise IsADirectoryError(errno.EISDIR, f"{name} is a folder")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name in files:
            (staged / name).replace(folder / name)


@contextlib.contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A free name on the same file system, as a rename cannot leave it."""
    with tempfile.TemporaryDirectory(prefix=".tilec-", dir=folder) as staging:
        yield Path(staging, "staged")


@contextlib.contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror or error}") from error
