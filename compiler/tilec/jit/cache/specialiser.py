"""A kernel's builds, one for each kind of arguments: in memory, else in the cache, else staged anew."""

from __future__ import annotations

import contextlib
import inspect
import os
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from tilec import limits
from tilec.diagnostics import CompileError
from tilec.frontend.files import InFile, compiling
from tilec.frontend.objects import Function, TensorKind
from tilec.gradients.request import Derivation
from tilec.jit.binding.arguments import Arguments
from tilec.jit.binding.sizes import may_wrap, settled_counts
from tilec.jit.cache import disk
from tilec.jit.cache.constants import Constants
from tilec.jit.cache.guards import Guards
from tilec.jit.cache.serialised_guards import Question, Trail
from tilec.jit.cache.specialisation import Build, NotStagedError, busy_with
from tilec.jit.cache.variants import Variants
from tilec.jit.options import Options
from tilec_runtime.errors import ArgumentError

if TYPE_CHECKING:
    from tilec.ir import tile

_BUILDS_KEPT = 256
_BUILDS_KEPT_FOR_A_KEY = 32
_TRAILS_KEPT = 8
_Sizes = tuple[bool, tuple[int, ...]]
"""Whether arithmetic on sizes may wrap, and the counts that are compiled in."""
_T = TypeVar("_T")
_PACKAGE = str(Path(__file__).parents[2]) + os.sep


class _Reading:
    """A kernel and its constants, as they are for one build."""

    def __init__(
        self,
        trail: Trail,
        guards: Guards,
        definition: Function | InFile,
        kinds: dict[str, Any],
        world: Callable[[], int],
        facts: Any,
    ) -> None:
        self.trail, self.guards, self.definition, self.kinds, self.world_size = trail, guards, definition, kinds, world
        self.root = [trail.spelt(definition), trail.spelt(kinds), repr(facts)]

    @property
    def key(self) -> list[str]:
        """It covers all that has been read so far."""
        return [*self.root, repr(self.trail.answers)]


def _known_trails(root: list[str]) -> list[Sequence[Question]]:
    return disk.recall("trails", root) or []


def _signposts(definition: Any, root: list[str], questions: Sequence[Question]) -> list[disk.Record]:
    """The records that lead a later process to a build's key."""
    found = disk.records_of_file(definition.file) if isinstance(definition, InFile) else []
    if questions and questions not in (trails := _known_trails(root)):
        found.append(disk.record("trails", root, [questions, *trails][:_TRAILS_KEPT]))
    return found


class Builds:
    """Shared by a kernel and all that its `options` makes."""

    def __init__(self, name: str, definition: Any, derivations: tuple[Derivation, ...] = ()) -> None:
        self.derivations = derivations
        self._name = name
        self.definition = definition
        self.constants = Constants()
        self._builds: dict[tuple[Hashable, ...], list[Build]] = {}  # Those of one key differ in their guards.
        self._derived: dict[Derivation, Builds] = {}
        self._warned: set[str] = set()
        self._variants: dict[Hashable, Variants] = {}
        self._asks_for_ranks = False  # until it does, MPI is left alone
        self.callers: WeakKeyDictionary[object, dict[Hashable, Any]] = WeakKeyDictionary()
        """For each, its shortcuts to the builds."""

    def derived(self, derivation: Derivation) -> Builds:
        """Those of a gradient."""
        if derivation not in self._derived:
            self._derived[derivation] = Builds(f"{self._name}_grad", self.definition, (*self.derivations, derivation))
            self._derived[derivation].constants = self.constants
        return self._derived[derivation]

    def forget(self) -> None:
        with compiling:
            self._builds.clear()
            for shortcuts in self.callers.values():
                shortcuts.clear()

    def get(self, arguments: Arguments, options: Options, *, any_sizes: bool = False, staged: bool = True) -> Build:
        """One that is not `staged` may come from the cache, and then has no IR."""
        counts: tuple[int, ...] = ()
        while True:
            build = self._get(arguments, options, (any_sizes, counts), recalls=not staged)
            signature = build.outline.signature
            if may_wrap(signature, arguments):
                any_sizes = True
            elif (actual := settled_counts(signature, arguments)) != tuple(count for _, count in signature.specialised):
                counts += actual
            elif staged and not build.is_staged:
                self._get(arguments, options, (any_sizes, counts), recalls=False, replaces=build)
            else:
                return build

    def using(self, build: Build, arguments: Arguments, options: Options, use: Callable[[Build], _T]) -> _T:
        """A build from the cache may lack the variant, or require what staging learnt from another call's sizes."""
        if not build.is_staged:
            with contextlib.suppress(NotStagedError, ArgumentError):
                return use(build)
            build = self.get(arguments, options)
        return use(build)

    def _get(
        self, arguments: Arguments, options: Options, sizes: _Sizes, *, recalls: bool, replaces: Build | None = None
    ) -> Build:
        def key() -> tuple[Hashable, ...]:
            ranks = options.group.size if self._asks_for_ranks else None
            return (*self.argument_keys(arguments), ranks, *sizes)

        def found() -> Build | None:
            builds = self._builds.get(key(), ())
            return next((each for each in builds if each is not replaces and not each.guards.changed()), None)

        if build := found():
            return build
        with compiling:
            if build := found():
                return build
            if len(self._builds) >= _BUILDS_KEPT:
                del self._builds[next(iter(self._builds))]
                self._variants.clear()
            build = self._recalled(arguments, options, sizes) if recalls else None
            build = build or self._staged(arguments, options, sizes)
            family = tuple((k.dtype, len(k.axes)) if isinstance(k, TensorKind) else k for k in key())
            build.variants = self._variants.setdefault(family, build.variants)
            others = [each for each in self._builds.get(key(), ()) if each is not replaces]
            self._builds[key()] = [build, *others][:_BUILDS_KEPT_FOR_A_KEY]
            self._warn_of_many(arguments, others)
            return build

    def argument_keys(self, arguments: Arguments) -> Iterator[Hashable]:
        for name, key in arguments.keys.items():
            try:
                yield (key, self.constants.key(arguments.constants[name])) if name in arguments.constants else key
            except RecursionError:
                raise ArgumentError(f"the attributes of `{name}` nest too deeply") from None

    def _reading(self, arguments: Arguments, options: Options, sizes: _Sizes) -> _Reading:
        def world_size(_: str) -> int:
            self._asks_for_ranks = True
            return options.group.size

        trail, guards = Trail(), Guards()
        ask_the_world = trail.watched(world_size)
        outside, passed = self.constants.translators(guards, trail.watched)
        kinds = dict(arguments.kinds)
        for name, value in arguments.constants.items():
            try:
                kinds[name] = passed.value(value, name)
            except CompileError as error:
                raise error if error.span else ArgumentError(f"{error.message}; {error.hint}") from None
        definition = self.definition if isinstance(self.definition, InFile) else outside.kernel(self.definition)
        facts = self._name, self.derivations, sizes
        return _Reading(trail, guards, definition, kinds, partial(ask_the_world, "world_size"), facts)

    def _recalled(self, arguments: Arguments, options: Options, sizes: _Sizes) -> Build | None:
        trails: list[Sequence[Question]] = [()]
        for questions in trails:
            reading = self._reading(arguments, options, sizes)
            reading.trail.retrace(questions)
            if reading.trail.is_whole and (outline := disk.recall("outline", reading.key)):
                return Build(outline, reading.guards, reading.key)
            trails += [] if questions else _known_trails(reading.root)
        return None

    def _staged(self, arguments: Arguments, options: Options, sizes: _Sizes) -> Build:
        from tilec.jit.cache.outlining import outline_of  # A warm start imports none of the compiler.

        with busy_with(self._name):
            reading = self._reading(arguments, options, sizes)
            function = self._stage(reading, arguments, any_sizes=sizes[0])
        key = reading.key if reading.trail.is_whole else None
        signposts = partial(_signposts, self.definition, reading.root, list(reading.trail.answers))
        return Build(outline_of(function), reading.guards, key, function, signposts)

    def _stage(self, reading: _Reading, arguments: Arguments, *, any_sizes: bool) -> tile.Function:
        from tilec.frontend.staging.kernels import stage
        from tilec.gradients.derivation import differentiated, with_dynamic_seeds

        kinds = with_dynamic_seeds(reading.kinds) if self.derivations else reading.kinds
        given = {name: operand.array.shape for name, operand in arguments.tensors.items()} | arguments.scalars
        function = reading.definition.function if isinstance(reading.definition, InFile) else reading.definition
        try:
            emit = partial(differentiated, self.derivations)
            staged = stage(function, kinds, reading.world_size, any_sizes=any_sizes, given=given, emit=emit)
        except CompileError as error:  # Its message knows dynamic sizes only by name.
            error.arguments = [
                f"{name}: packed {[t.packing.rows, t.packing.columns]}"
                if t.packing
                else f"{name}: {kinds[name].dtype} {[] if t.is_point else list(t.array.shape)}"
                for name, t in arguments.tensors.items()
            ]
            raise
        return replace(staged, signature=replace(staged.signature, name=self._name))

    def _warn_of_many(self, arguments: Arguments, outdated: list[Build]) -> None:
        counts = {name: len({key[place] for key in self._builds}) for place, name in enumerate(arguments.keys)}
        if outdated and (changed := outdated[0].guards.changed()):
            counts[changed] = len(outdated) + 1
        for name, count in counts.items():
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
