"""What one process leaves in the cache so that the next need not parse or compile.

A record's key starts with a digest of all of tilec's files. So records need no format version, and go unread once any
line of tilec has changed. Three kinds lead from a file's text to C: its headings, a build's outline, and its linkage.
"""

from __future__ import annotations

import contextlib
import io
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tilec_runtime
from tilec.diagnostics import CompileError, Source, Span
from tilec.frontend.files import File
from tilec.frontend.syntax.reading import read_import
from tilec.ir.index import Compound, Index, Symbol
from tilec.ir.memory import Buffer
from tilec.ir.signature import Signature, Variant
from tilec.jit.cache.serialised_guards import is_data
from tilec_runtime.build import cache
from tilec_runtime.build.digests import digest_of
from tilec_runtime.launch import Code

_PACKAGES = Path(__file__).absolute().parents[2], Path(tilec_runtime.__file__).absolute().parent
_AS_IMPORTED = digest_of(*_PACKAGES)
_VERSIONS = _AS_IMPORTED, sys.version, np.__version__  # Constants are folded with Python's and NumPy's arithmetic.

Record = tuple[str, Sequence[str], bytes]
"""Its kind, its key and its contents."""


@dataclass(frozen=True, eq=False)
class Outline:
    """What a call needs of a staged kernel in order to choose a variant."""

    signature: Signature
    divisors: dict[Symbol, int]
    """What the shapes of tensors divide each size by. If it goes evenly, `x[0::2]` is as long as `x[1::2]`."""
    windows: frozenset[Symbol] | None
    """The sizes that the widths of its windows depend on. None if it has no windows."""
    has_collectives: bool

    @cached_property
    def atoms(self) -> list[Buffer | Symbol]:
        """The buffers and symbols of the signature. Another process knows them by their places here."""
        signature = self.signature
        buffers = [parameter.buffer for parameter in signature.parameters]
        buffers += signature.result_buffers
        sizes = [size for buffer in buffers for size in buffer.shape + buffer.strides]
        sizes += [size for parameter in signature.parameters for size in parameter.axes]
        symbols = {symbol for size in sizes for symbol in size.symbols} | dict(signature.derived).keys()
        symbols.update(filter(None, [signature.rank, *(parameter.symbol for parameter in signature.parameters)]))
        return [*sorted(symbols, key=lambda symbol: symbol.key), *buffers]

    @cached_property
    def _text(self) -> str:
        """Staging may learn from the sizes of the call at hand, so one key may have had several outlines."""
        signature = self.signature
        layouts = [(atom, atom.shape, atom.strides) if isinstance(atom, Buffer) else atom for atom in self.atoms]
        required = [(each.left, each.relation, each.right) for each in signature.requirements]
        return repr((layouts, required, signature.derived, signature.specialised, signature.assumed_no_overflow))

    def spelt(self, variant: Variant) -> str:
        facts: list[tuple[Buffer | Symbol, Any]] = [*variant.sizes, *variant.layouts]
        return f"{self._text} {[(self.atoms.index(atom), fact) for atom, fact in facts]}"


class Linkage(NamedTuple):
    """A variant's C, and how to call it."""

    code: Code
    planned: tuple[Index, ...]
    """Sizes and strides."""
    passed: tuple[Buffer, ...]
    """The other arguments, in the entry's order."""
    sites: tuple[Span, ...]
    in_place: frozenset[tuple[Buffer, Buffer]]


def recall(kind: str, key: Sequence[str], atoms: Sequence[Buffer | Symbol] = ()) -> Any:
    """None if there is no such record."""
    if (data := cache.recall(kind, [*_VERSIONS, *key])) is None:
        return None
    return _Unpickler(data, atoms).load()


def record(kind: str, key: Sequence[str], thing: Any, atoms: Sequence[Buffer | Symbol] = ()) -> Record:
    file = io.BytesIO()
    _Pickler(file, atoms).dump(thing)
    return kind, key, file.getvalue()


def remember(records: Sequence[Record]) -> None:
    """Unless tilec has been upgraded under this process, whose modules may then be of both versions."""
    with contextlib.suppress(OSError):
        if digest_of(*_PACKAGES) == _AS_IMPORTED:
            for kind, key, data in records:
                cache.remember(kind, [*_VERSIONS, *key], data)


def opened_file(source: Source, path: Path | None) -> File:
    """Unparsed, if its headings are on record and its imports still find the same texts."""
    if known := recall("headings", [source.name, source.text]):
        names, texts, headings = known
        with contextlib.suppress(CompileError):
            imports = {name: read_import(path.parent if path else None, name) for name in names}
            if (file := File(source, path, imports, headings)).texts == texts:
                return file
    return File(source, path)


def records_of_file(file: File) -> list[Record]:
    """Helpers are listed only for error messages. A default that is a function exists only once the file is parsed."""
    headings = {
        name: heading if heading.is_kernel else heading._replace(signature=heading.signature.replace(parameters=()))
        for name, heading in file.headings.items()
    }
    parameters = (parameter for heading in headings.values() for parameter in heading.signature.parameters.values())
    if not all(parameter.default is parameter.empty or is_data(parameter.default) for parameter in parameters):
        return []
    return [record("headings", [file.source.name, file.source.text], (list(file.imports), file.texts, headings))]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, atoms: Sequence[Buffer | Symbol]) -> None:
        super().__init__(file)
        self._places = {id(atom): place for place, atom in enumerate(atoms)}

    def persistent_id(self, thing: Any) -> int | None:
        return self._places.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        """Indices are built anew, since their hashes and their order belong to a process."""
        match thing:
            case Outline():  # The atoms come first, so that symbols keep their order of age.
                return _outline, (thing.atoms, *(getattr(thing, field.name) for field in fields(thing)))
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
    def __init__(self, data: bytes, atoms: Sequence[Buffer | Symbol]) -> None:
        super().__init__(io.BytesIO(data))
        self._atoms = atoms

    def persistent_load(self, place: int) -> Buffer | Symbol:
        return self._atoms[place]


def _outline(_atoms: Any, *parts: Any) -> Outline:
    return Outline(*parts)


def _symbol(name: str, lower: Index | None, upper: Index | None, at_launch: bool) -> Symbol:
    return Symbol(name, lower, upper, at_launch=at_launch)
