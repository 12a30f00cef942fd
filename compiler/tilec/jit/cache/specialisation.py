"""A specialisation: a kernel staged for one kind of arguments, with the compiled kernel of each of its variants."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING

from tilec.frontend.files import compile_lock
from tilec.ir.signature import Variant
from tilec.jit.cache import disk
from tilec.jit.cache.call_signature import CallSignature
from tilec.jit.cache.guards import Guards
from tilec.jit.cache.variants import VariantPolicy
from tilec.jit.compiled import CompiledKernel, compile_variant
from tilec.jit.options import Options
from tilec_runtime import launch
from tilec_runtime.build import progress, sanitizers
from tilec_runtime.platform import cpu

if TYPE_CHECKING:
    from tilec.ir import tile


@contextlib.contextmanager
def while_compiling(name: str) -> Iterator[None]:
    """Shows progress, and pauses the garbage collector: passes make many objects and few cycles, so it only costs."""
    with contextlib.ExitStack() as afterwards, progress.building(name):
        if gc.isenabled():
            gc.disable()
            afterwards.callback(gc.enable)
        yield


class Specialisation:
    """One that was loaded from the disk cache has no `function`, so it serves only the variants that are on disk.

    Without a `disk_key` it stays out of that cache. `lookup_records` gives the entries that list its guards' look-ups,
    from which a later process works out the key.
    """

    def __init__(
        self,
        call_signature: CallSignature,
        guards: Guards,
        disk_key: list[str] | None,
        function: tile.Function | None = None,
        lookup_records: Callable[[], list[disk.Record]] = list,
    ) -> None:
        self.call_signature, self.signature = call_signature, call_signature.signature
        self.guards, self.function, self.variants = guards, function, VariantPolicy()
        self._disk_key, self._lookup_records = disk_key, lookup_records
        self._compiled: dict[Hashable, CompiledKernel | None] = {}
        self._entries: dict[Hashable, launch.Entry] = {}

    def compiled(self, options: Options, variant: Variant) -> CompiledKernel | None:
        """None if it is not on disk and there is no IR to compile it from."""
        asked = options.tiles, options.trace, options.tuned
        key = options.runnable_target.name, asked, self._overlaps_collectives(options), variant
        if key not in self._compiled:
            with compile_lock, while_compiling(self.signature.name):
                if key not in self._compiled:
                    self._compiled[key] = self._load_or_compile(options, variant)
        return self._compiled[key]

    def entry(self, options: Options, compiled: CompiledKernel) -> launch.Entry:
        """The C function of one of its compiled kernels, which is built if the cache lacks it, and loaded."""
        if (key := id(compiled)) not in self._entries:
            with compile_lock, while_compiling(self.signature.name):
                if key not in self._entries:
                    self._entries[key] = launch.Entry(compiled.code, options.runnable_target)
        return self._entries[key]

    def _overlaps_collectives(self, options: Options) -> bool:
        return self.call_signature.has_collectives and options.group.overlaps

    def _load_or_compile(self, options: Options, variant: Variant) -> CompiledKernel | None:
        target, external_objects = options.runnable_target, self.call_signature.external_objects
        schedule, overlaps = options.schedule_for(self.signature, variant, target), self._overlaps_collectives(options)
        settings = repr((target.name, cpu.cache_sizes(), schedule, overlaps, sanitizers.are_on()))
        key = [*(self._disk_key or ()), self.call_signature.variant_key(variant), settings]
        compiled: CompiledKernel | None = disk.load("compiled", key, external_objects) if self._disk_key else None
        if self.function is None:
            return compiled
        compiled = compiled or compile_variant(self.function, variant, target, schedule, overlaps_collectives=overlaps)
        if self._disk_key:
            signature = disk.record("signature", self._disk_key, self.call_signature)
            disk.store([disk.record("compiled", key, compiled, external_objects), signature, *self._lookup_records()])
        return compiled
