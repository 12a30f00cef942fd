"""Digests of whole folders, for keys that must change whenever any file in one does."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path


def files_in(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """In a fixed order, without hidden files or Python's bytecode."""
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name != "__pycache__" and not entry.name.startswith("."):
                yield from files_in(entry.path) if entry.is_dir() else [entry]


def digest_of(*folders: Path) -> str:
    digest = hashlib.sha256()
    for file in (file for folder in folders for file in files_in(folder)):
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123  # Making a Path takes longer than reading it.
            data = stream.readall()
        digest.update(f"{file.name!a} {len(data)}\n".encode() + data)
    return digest.hexdigest()
