"""A kernel's builds: one for each kind of arguments, and under it one library for each target and choice of tiles."""

from __future__ import annotations

import inspect
import os
import threading
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from tilec import limits
from tilec.context import Context
from tilec.diagnostics import CompileError
from tilec.frontend.staging import TensorKind, stage
from tilec.gradients.derivation import Derivation, differentiated, with_dynamic_seeds
from tilec.ir import tile
from tilec.ir.index import Index, Symbol, index
from tilec.ir.memory import Buffer
from tilec.launch.arguments import Arguments
from tilec.launch.constants import Constants
from tilec.launch.options import Options
from tilec.launch.sizes import may_wrap, settled_counts
from tilec.launch.variants import Variants
from tilec.transforms.specialise import Variant, specialise
from tilec_runtime import launch
from tilec_runtime.build import sanitizers
from tilec_runtime.errors import ArgumentError, KernelError

if TYPE_CHECKING:
    from tilec.codegen.module import Emitted

_BUILDS_KEPT = 256
_PACKAGE = str(Path(__file__).parents[1]) + os.sep

# One lock for all kernels: those of a file share its lists and dicts, which staging changes and then restores.
compiling = threading.RLock()
os.register_at_fork(after_in_child=compiling._at_fork_reinit)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Compiled:
    signature: tile.Signature
    emitted: Emitted
    entry: launch.Entry
    planned: tuple[Index, ...]
    """Sizes and strides."""
    passed: tuple[Buffer, ...]
    """The other arguments, in the entry's order."""

    def error(self) -> BaseException:
        """Why the call that this thread just made stopped."""
        reason = launch.reason_for_stop()
        if not isinstance(reason, launch.FailureError):
            return reason
        span = self.emitted.sites[reason.site] if reason.site >= 0 else self.signature.span
        return KernelError(span.describe(reason.message))


def is_passed_by_value(buffer: Buffer) -> bool:
    return buffer.role == "parameter" and buffer.rank == 0


class Build:
    """A kernel as it was staged, and the C of each of its variants."""

    def __init__(self, function: tile.Function, variants: Variants) -> None:
        self.function, self.variants = function, variants
        self.has_collectives = any(isinstance(statement, tile.Collective) for statement in tile.walk(function.body))
        self._compiled: dict[Hashable, Compiled] = {}

    def compiled(self, options: Options, variant: Variant) -> Compiled:
        key = options.runnable_target.name, options.tiles, options.tuned, variant
        if key not in self._compiled:
            with compiling:
                if key not in self._compiled:
                    self._compiled[key] = self._compile(options, variant)
        return self._compiled[key]

    def _compile(self, options: Options, variant: Variant) -> Compiled:
        from tilec.pipeline import generate  # The interpreter can do without.

        signature, target = self.function.signature, options.runnable_target
        function, originals = specialise(self.function, variant)
        emitted = generate(function, Context(target, options.tiles_for(signature, target)), fenced=sanitizers.are_on())
        in_place = frozenset((originals.get(a, a), originals.get(b, b)) for a, b in emitted.in_place)
        integers = {index(p.symbol): p.buffer for p in signature.parameters if p.symbol}
        meanings = (originals.get(a, index(a) if isinstance(a, Symbol) else a) for a in emitted.arguments)
        arguments = [integers.get(meaning, meaning) for meaning in meanings]
        passing = [
            launch.PLANNED if isinstance(a, Index) else a.dtype.c_type if is_passed_by_value(a) else launch.POINTER
            for a in arguments
        ]
        return Compiled(
            signature,
            replace(emitted, in_place=in_place),
            launch.Entry(emitted.text, emitted.function, passing, emitted.libraries, target),
            tuple(argument for argument in arguments if isinstance(argument, Index)),
            tuple(argument for argument in arguments if isinstance(argument, Buffer)),
        )


class Builds:
    """Shared by a kernel and all that its `options` makes."""

    def __init__(self, name: str, definition: Any, derivations: tuple[Derivation, ...] = ()) -> None:
        self.derivations = derivations
        self._name = name
        self._definition = definition
        self.constants = Constants()
        self._builds: dict[tuple[Hashable, ...], Build] = {}
        self._derived: dict[Derivation, Builds] = {}
        self._warned: set[str] = set()
        self._variants: dict[Hashable, Variants] = {}
        self._asks_for_ranks = False  # until it does, MPI is left alone
        self.callers: WeakKeyDictionary[object, dict[Hashable, Any]] = WeakKeyDictionary()
        """For each, its shortcuts to the builds."""

    def derived(self, derivation: Derivation) -> Builds:
        """Those of a gradient. It sees the same values of the globals as the kernel does."""
        if derivation not in self._derived:
            self._derived[derivation] = Builds(f"{self._name}_grad", self._definition, (*self.derivations, derivation))
            self._derived[derivation].constants = self.constants
        return self._derived[derivation]

    def forget(self) -> None:
        with compiling:
            self._builds.clear()
            for shortcuts in self.callers.values():
                shortcuts.clear()

    def get(self, arguments: Arguments, options: Options, *, any_sizes: bool = False) -> Build:
        counts: tuple[int, ...] = ()
        while True:
            build = self._get(arguments, options, any_sizes, counts)
            signature = build.function.signature
            if may_wrap(signature, arguments):
                any_sizes = True
            elif (actual := settled_counts(signature, arguments)) != tuple(count for _, count in signature.settled):
                counts += actual
            else:
                return build

    def _get(self, arguments: Arguments, options: Options, any_sizes: bool, counts: tuple[int, ...]) -> Build:
        def key() -> tuple[Hashable, ...]:
            ranks = options.group.size if self._asks_for_ranks else None
            return (*self.argument_keys(arguments), ranks, any_sizes, counts)

        if build := self._builds.get(key()):
            return build
        with compiling:
            if key() not in self._builds:
                if len(self._builds) >= _BUILDS_KEPT:
                    del self._builds[next(iter(self._builds))]
                    self._variants.clear()
                function = self._stage(arguments, options, any_sizes)
                family = tuple((k.dtype, len(k.axes)) if isinstance(k, TensorKind) else k for k in key())
                build = Build(function, self._variants.setdefault(family, Variants()))
                self._builds[key()] = build
                self._warn_of_many(arguments)
            return self._builds[key()]

    def argument_keys(self, arguments: Arguments) -> Iterator[Hashable]:
        for name, key in arguments.keys.items():
            try:
                yield (key, self.constants.key(arguments.constants[name])) if name in arguments.constants else key
            except RecursionError:
                raise ArgumentError(f"the attributes of `{name}` nest too deeply") from None

    def _stage(self, arguments: Arguments, options: Options, any_sizes: bool) -> tile.Function:
        def world_size() -> int:
            self._asks_for_ranks = True
            return options.group.size

        changed: list[str] = []
        with self.constants.translators(changed) as (outside, passed):
            kinds = with_dynamic_seeds(arguments.kinds) if self.derivations else dict(arguments.kinds)
            for name, value in arguments.constants.items():
                try:
                    kinds[name] = passed.value(value, name)
                except CompileError as error:
                    raise error if error.span else ArgumentError(f"{error.message}; {error.hint}") from None
            try:
                given = {name: operand.array.shape for name, operand in arguments.tensors.items()} | arguments.scalars
                function, emit = outside.kernel(self._definition), partial(differentiated, self.derivations)
                staged = stage(function, kinds, world_size, any_sizes=any_sizes, given=given, emit=emit)
                return replace(staged, signature=replace(staged.signature, name=self._name))
            except CompileError as error:  # Its message knows dynamic sizes only by name.
                error.arguments = [
                    f"{name}: {kinds[name].dtype} {[] if t.is_point else list(t.array.shape)}"
                    for name, t in arguments.tensors.items()
                ]
                raise
            finally:
                self._warn_of_changes(changed)

    def _warn_of_changes(self, names: list[str]) -> None:
        for name in dict.fromkeys(names):
            message = (
                f"`{name}` has changed since {self._name}() first read it, and the kernel keeps the first value; "
                "pass it as an argument, or define the kernel again"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=_levels_to_user())

    def _warn_of_many(self, arguments: Arguments) -> None:
        for position, name in enumerate(arguments.keys):
            count = len({key[position] for key in self._builds})
            if count > limits.BUILDS_BEFORE_WARNING and name not in self._warned:
                self._warned.add(name)
                advice = "leave its axes dynamic" if name in arguments.tensors else "a Scalar() is passed at run time"
                message = f"{self._name}() has been built {count} times for different values of `{name}`; {advice}"
                warnings.warn(message, RuntimeWarning, stacklevel=_levels_to_user())


def _levels_to_user() -> int:
    frame, levels = inspect.currentframe(), 0
    while frame and frame.f_code.co_filename.startswith((_PACKAGE, "<tilec")):
        frame, levels = frame.f_back, levels + 1
    return levels
