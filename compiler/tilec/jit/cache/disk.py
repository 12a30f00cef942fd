"""The disk cache's records, which let a later process call a kernel without parsing or compiling it.

There are four kinds: a file's "declarations", the "guards" that a staging tested, a call "signature", and a "compiled"
kernel. A key starts with a digest of all of tilec's files. So records need no format version, and go unread once any
line of tilec has changed.
"""

from __future__ import annotations

import contextlib
import io
import pickle
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

import tilec_runtime
from tilec.diagnostics import CompileError, Source
from tilec.frontend.files import File
from tilec.frontend.syntax.reading import read_import
from tilec.ir.index import Compound, Index, Symbol
from tilec.ir.memory import Buffer
from tilec.jit.cache.call_signature import CallSignature
from tilec.jit.cache.serialised_guards import is_data
from tilec_runtime.build import cache
from tilec_runtime.build.digests import digest_of

_PACKAGES = Path(__file__).absolute().parents[2], Path(tilec_runtime.__file__).absolute().parent
TILEC_DIGEST = digest_of(*_PACKAGES)
_VERSIONS = TILEC_DIGEST, sys.version, np.__version__  # Constants are folded with Python's and NumPy's arithmetic.

Record = tuple[str, Sequence[str], bytes]
"""Its kind, its key and its contents."""


def load(kind: str, key: Sequence[str], external_objects: Sequence[Buffer | Symbol] = ()) -> Any:
    """None if there is no such record."""
    if (data := cache.recall(kind, [*_VERSIONS, *key])) is None:
        return None
    return _Unpickler(data, external_objects).load()


def record(kind: str, key: Sequence[str], thing: Any, external_objects: Sequence[Buffer | Symbol] = ()) -> Record:
    """Serialises `thing`. The `external_objects` are saved as their positions, and `load` needs the same list."""
    file = io.BytesIO()
    _Pickler(file, external_objects).dump(thing)
    return kind, key, file.getvalue()


def store(records: Sequence[Record]) -> None:
    """Writes them, unless tilec has been upgraded under this process, whose modules may then be of both versions."""
    with contextlib.suppress(OSError):
        if digest_of(*_PACKAGES) == TILEC_DIGEST:
            for kind, key, data in records:
                cache.remember(kind, [*_VERSIONS, *key], data)


def opened_file(source: Source, path: Path | None) -> File:
    """The file, unparsed if its declarations are on record and its imports still find the same texts."""
    if known := load("declarations", [source.name, source.text]):
        names, texts, declarations = known
        with contextlib.suppress(CompileError):
            imports = {name: read_import(path.parent if path else None, name) for name in names}
            if (file := File(source, path, imports, declarations)).texts == texts:
                return file
    return File(source, path)


def records_of_file(file: File) -> list[Record]:
    """The record of its declarations. There is none if a kernel has a function as a default, which needs parsing."""
    # Helpers are listed only for error messages.
    declarations = {
        name: declaration
        if declaration.is_kernel
        else declaration._replace(signature=declaration.signature.replace(parameters=()))
        for name, declaration in file.declarations.items()
    }
    parameters = (
        parameter for declaration in declarations.values() for parameter in declaration.signature.parameters.values()
    )
    if not all(parameter.default is parameter.empty or is_data(parameter.default) for parameter in parameters):
        return []
    return [
        record("declarations", [file.source.name, file.source.text], (list(file.imports), file.texts, declarations))
    ]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, external_objects: Sequence[Buffer | Symbol]) -> None:
        super().__init__(file)
        self._positions = {id(each): position for position, each in enumerate(external_objects)}

    def persistent_id(self, thing: Any) -> int | None:
        return self._positions.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        """Indices are built anew, since their hashes and their order belong to a process."""
        match thing:
            case CallSignature():  # The external objects come first, so that symbols keep their order of age.
                return _call_signature, (
                    thing.external_objects,
                    *(getattr(thing, field.name) for field in fields(thing)),
                )
            case Symbol():
                return _symbol, (thing.name, thing.lower, thing.upper, thing.at_launch)
            case Compound():
                return Compound, (thing.kind, thing.args)
            case Index():
                return Index, (thing.terms,)
            case Source():
                return Source, (thing.name, thing.text, thing.first_line)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, external_objects: Sequence[Buffer | Symbol]) -> None:
        super().__init__(io.BytesIO(data))
        self._external_objects = external_objects

    def persistent_load(self, position: int) -> Buffer | Symbol:
        return self._external_objects[position]


def _call_signature(_external_objects: Any, *parts: Any) -> CallSignature:
    return CallSignature(*parts)


def _symbol(name: str, lower: Index | None, upper: Index | None, at_launch: bool) -> Symbol:
    return Symbol(name, lower, upper, at_launch=at_launch)
