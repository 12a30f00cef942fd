"""A kernel for one kind of arguments, and its library for each variant, target and choice of tiles."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from tilec.frontend.files import compiling
from tilec.ir.index import Index, Symbol, index
from tilec.ir.memory import Buffer
from tilec.ir.signature import Signature, Variant
from tilec.jit.cache import disk
from tilec.jit.cache.disk import Linkage, Outline, Record
from tilec.jit.cache.guards import Guards
from tilec.jit.cache.variants import Variants
from tilec.jit.options import Options
from tilec_runtime import launch
from tilec_runtime.build import progress, sanitizers
from tilec_runtime.errors import KernelError

if TYPE_CHECKING:
    from tilec.context import TileChoice
    from tilec.ir import tile
    from tilec_runtime.targets import Target


class NotStagedError(Exception):
    """A build from the cache has no IR to make another variant from."""


class Compiled(NamedTuple):
    signature: Signature
    linkage: Linkage
    entry: launch.Entry

    def error(self) -> BaseException:
        """Why the call that this thread just made stopped."""
        reason = launch.reason_for_stop()
        if not isinstance(reason, launch.FailureError):
            return reason
        span = self.linkage.sites[reason.site] if reason.site >= 0 else self.signature.span
        return KernelError(span.describe(reason.message))


def is_passed_by_value(buffer: Buffer) -> bool:
    return buffer.role == "parameter" and buffer.rank == 0


@contextlib.contextmanager
def busy_with(name: str) -> Iterator[None]:
    """The passes make many objects and few cycles, so collecting meanwhile would only cost up to a third more time."""
    with contextlib.ExitStack() as afterwards, progress.building(name):
        if gc.isenabled():
            gc.disable()
            afterwards.callback(gc.enable)
        yield


class Build:
    def __init__(
        self,
        outline: Outline,
        guards: Guards,
        key: list[str] | None,
        function: tile.Function | None = None,
        signposts: Callable[[], list[Record]] = list,
    ) -> None:
        """Without a `key`, it stays out of the cache."""
        self.outline, self.guards, self.variants = outline, guards, Variants()
        self._key, self._function, self._signposts = key, function, signposts
        self._linkages: dict[Hashable, Linkage] = {}
        self._compiled: dict[Hashable, Compiled] = {}

    @property
    def is_staged(self) -> bool:
        return self._function is not None

    @property
    def function(self) -> tile.Function:
        if self._function is None:
            raise NotStagedError
        return self._function

    def _overlaps(self, options: Options) -> bool:
        return self.outline.has_collectives and options.group.overlaps

    def _setting(self, options: Options, variant: Variant) -> Hashable:
        return options.runnable_target.name, options.tiles, options.tuned, self._overlaps(options), variant

    def linkage(self, options: Options, variant: Variant) -> Linkage:
        key = self._setting(options, variant)
        if key not in self._linkages:
            with compiling, busy_with(self.outline.signature.name):
                if key not in self._linkages:
                    self._linkages[key] = self._found_or_generated(options, variant)
        return self._linkages[key]

    def compiled(self, options: Options, variant: Variant) -> Compiled:
        key, signature = self._setting(options, variant), self.outline.signature
        if key not in self._compiled:
            linkage = self.linkage(options, variant)
            with compiling, busy_with(signature.name):
                if key not in self._compiled:
                    self._compiled[key] = Compiled(
                        signature, linkage, launch.Entry(linkage.code, options.runnable_target)
                    )
        return self._compiled[key]

    def _found_or_generated(self, options: Options, variant: Variant) -> Linkage:
        outline, target = self.outline, options.runnable_target
        tiles, overlaps = options.tiles_for(outline.signature, target), self._overlaps(options)
        key = [*(self._key or ()), outline.spelt(variant), repr((target.name, tiles, overlaps, sanitizers.are_on()))]
        known = self._key and disk.recall("linkage", key, outline.atoms)
        linkage: Linkage = known or _generated(self.function, variant, target, tiles, overlaps)
        if self._key and self.is_staged:
            own = disk.record("linkage", key, linkage, outline.atoms), disk.record("outline", self._key, outline)
            disk.remember([*own, *self._signposts()])
        return linkage


def _generated(function: tile.Function, variant: Variant, target: Target, tiles: TileChoice, overlaps: bool) -> Linkage:
    from tilec.context import Context  # Neither a warm start nor the interpreter needs these.
    from tilec.pipeline import generate
    from tilec.transforms.specialise import specialise

    special, originals = specialise(function, variant)
    emitted = generate(special, Context(target, tiles, overlaps), fenced=sanitizers.are_on())
    integers = {index(p.symbol): p.buffer for p in function.signature.parameters if p.symbol}
    meanings = (originals.get(a, index(a) if isinstance(a, Symbol) else a) for a in emitted.arguments)
    arguments = [integers.get(meaning, meaning) for meaning in meanings]
    passing = (
        launch.FROM_DESCRIPTOR if isinstance(a, Index) else a.dtype.c_type if is_passed_by_value(a) else launch.POINTER
        for a in arguments
    )
    return Linkage(
        launch.Code(emitted.text, emitted.function, tuple(passing), emitted.libraries),
        tuple(argument for argument in arguments if isinstance(argument, Index)),
        tuple(argument for argument in arguments if isinstance(argument, Buffer)),
        emitted.sites,
        frozenset((originals.get(a, a), originals.get(b, b)) for a, b in emitted.in_place),
    )
