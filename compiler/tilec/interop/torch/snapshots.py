"""What a call has read of Python's objects, so that its backward pass or its op can later read the same."""

from __future__ import annotations

import contextlib
import inspect
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilec.frontend.objects import Placeholder
from tilec.frontend.python.lookups import Part, RecordedReads, active_snapshot, present_value
from tilec.jit.binding.arguments import is_array, view_of
from tilec.jit.binding.containers import attributes_of, mapped, rebuilt
from tilec.jit.binding.packed import Packed
from tilec.jit.cache.guards import is_same
from tilec_runtime.errors import ArgumentError


class Snapshot:
    """Globals, closures, attributes and the contents of lists and dicts, each with the value that was read."""

    def __init__(self, reads: RecordedReads | None = None) -> None:
        self._reads = {} if reads is None else reads

    @staticmethod
    @contextlib.contextmanager
    def taken() -> Iterator[Snapshot]:
        """Of all that kernels read in the block. Inside another, the two are one."""
        outer = active_snapshot.get()
        with _activated(reads := {} if outer is None else outer):
            yield Snapshot(reads)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        self._refuse_redefined_functions()
        with _activated(dict(self._reads)):
            yield

    def places(self) -> list[tuple[Any, str | Part]]:
        """The owners, each with what was read of it."""
        return [(owner, name) for (_, name), (owner, _) in self._reads.items() if name is not Part.ITSELF]

    def objects(self) -> list[Any]:
        """Those whose identity a kernel may have tested."""
        return [owner for (_, name), (owner, _) in self._reads.items() if name is Part.ITSELF]

    def holds(self) -> bool:
        """Whether the objects are still as they were."""
        return all(is_same(value, present_value(owner, name)) for (_, name), (owner, value) in self._reads.items())

    def agrees_with(self, later: Snapshot) -> bool:
        """Whether all that both have read has the same values."""
        shared = self._reads.keys() & later._reads.keys()
        return all(is_same(self._reads[place][1], later._reads[place][1]) for place in shared)

    def is_current(self) -> bool:
        """Whether a plain call of a kernel would see these values."""
        return active_snapshot.get() is None and (not self._reads or self.holds())

    def _refuse_redefined_functions(self) -> None:
        """A function's text and defaults come from the function itself, so no snapshot can bring the old ones back."""
        for (_, name), (owner, value) in self._reads.items():
            if inspect.isfunction(owner) and not (is_same(value, present_value(owner, name)) and self._has_kept(value)):
                raise ArgumentError(
                    f"{owner.__name__}() has been given other code or defaults since PyTorch tracked a call that "
                    "used it; run the forward pass or the trace again"
                )

    def _has_kept(self, thing: Any) -> bool:
        read = self._reads.get((id(thing), Part.CONTENTS))
        return read is None or is_same(read[1], present_value(thing, Part.CONTENTS))


@contextlib.contextmanager
def _activated(reads: RecordedReads) -> Iterator[None]:
    token = active_snapshot.set(reads)
    try:
        yield
    finally:
        active_snapshot.reset(token)


def with_own_containers(thing: Any, shared: list[Any]) -> Any:
    """Copies them, except for a record with no tensors. A kernel can test its identity, so it is added to `shared`."""
    if isinstance(thing, list | tuple | dict):
        parts = dict(thing.items() if isinstance(thing, dict) else enumerate(thing))
    elif not (parts := attributes_of(thing)):
        return thing
    elif not holds_tensors(thing):
        shared.append(thing)
        return thing
    return rebuilt(thing, {name: with_own_containers(part, shared) for name, part in parts.items()})


def holds_tensors(record: Any) -> bool:
    return (
        mapped(record, "", lambda x: isinstance(x, Placeholder | Packed) or is_array(x), lambda *_: None) is not record
    )


def own_array(path: str, given: Any) -> Any:
    """A copy, as no version counter tells of a write to it. What is broadcast stays so."""
    array = view_of(path, given)
    base: Any = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    if isinstance(base, bytes | mmap.mmap) and memoryview(base).readonly:
        return array
    distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    return np.broadcast_to(distinct.copy("K"), array.shape)
