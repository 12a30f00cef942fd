"""Digests of whole folders, for keys that must change whenever any file in one does."""

import functools
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

# Only a wheel has the bundled programs inside the package, and it should have the digest of its checkout.
_LEFT_OUT = ("__pycache__", "programs")


def files_in(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """All files under a folder, in a fixed order, but for hidden files and those of `_LEFT_OUT`."""
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name not in _LEFT_OUT and not entry.name.startswith("."):
                yield from files_in(entry.path) if entry.is_dir() else [entry]


def digest_of(*folders: Path) -> str:
    files = [(file.path, file.stat()) for folder in folders for file in files_in(folder)]
    return _digest_of_files(tuple((path, (status.st_size, status.st_ctime_ns)) for path, status in files))


@functools.lru_cache(maxsize=4)
def _digest_of_files(files: tuple[tuple[str, object], ...]) -> str:
    """The digest of the files' contents. Each path comes with its size and time, which key the cached result."""
    digest = hashlib.sha256()
    for path, _ in files:
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123  # Making a Path takes longer than reading it.
            data = stream.readall()
        digest.update(f"{path.rpartition(os.sep)[2]!a} {len(data)}\n".encode() + data)
    return digest.hexdigest()
