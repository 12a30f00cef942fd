"""Output that appears whole or not at all."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from tilec_runtime.errors import ArgumentError


def write_into(folder: Path, files: Mapping[str, str], *, parents: bool = False) -> None:
    """Writes all the files beside `folder` first. A new folder then appears at once; an old one keeps its others."""
    try:
        if parents:
            folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tilec-", dir=folder if folder.is_dir() else folder.parent) as staging:
            staged = Path(staging, "files")
            for name, text in files.items():
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                (staged / name).write_text(text, encoding="utf-8")
            if not folder.exists():
                staged.rename(folder)
                return
            for name in files:
                if (folder / name).is_dir():
                    raise IsADirectoryError(21, f"{name} is a folder")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            for name in files:
                (staged / name).replace(folder / name)
    except OSError as error:
        raise ArgumentError(f"cannot write to {folder}: {error.strerror or error}") from error
