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
from tilec.launch import records
from tilec.launch.arguments import Arguments
from tilec.launch.build import Build, NotStagedError, busy_with
from tilec.launch.constants import Constants
from tilec.launch.options import Options
from tilec.launch.sizes import may_wrap, settled_counts
from tilec.launch.trails import Question, Trail
from tilec.launch.variants import Variants
from tilec_runtime.errors import ArgumentError

if TYPE_CHECKING:
    from tilec.ir import tile

_BUILDS_KEPT = 256
_TRAILS_KEPT = 8
_Sizes = tuple[bool, tuple[int, ...]]
"""Whether arithmetic on sizes may wrap, and the counts that are compiled in."""
_T = TypeVar("_T")
_PACKAGE = str(Path(__file__).parents[1]) + os.sep


class _NoRecordError(Exception):
    pass


class _Reading:
    """A kernel and its constants, as they are for one build."""

    def __init__(
        self, trail: Trail, definition: Function | InFile, kinds: dict[str, Any], world: Callable[[], int], facts: Any
    ) -> None:
        self.trail, self.definition, self.kinds, self.world_size = trail, definition, kinds, world
        self.root = [trail.spelt(definition), trail.spelt(kinds), repr(facts)]

    @property
    def key(self) -> list[str]:
        """It covers all that has been read so far."""
        return [*self.root, repr(self.trail.answers)]


def _known_trails(root: list[str]) -> list[Sequence[Question]]:
    return records.recall("trails", root) or []


def _signposts(definition: Any, root: list[str], questions: Sequence[Question]) -> list[records.Record]:
    """The records that lead a later process to a build's key."""
    found = records.records_of_file(definition.file) if isinstance(definition, InFile) else []
    if questions and questions not in (trails := _known_trails(root)):
        found.append(records.record("trails", root, [questions, *trails][:_TRAILS_KEPT]))
    return found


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

    def get(self, arguments: Arguments, options: Options, *, any_sizes: bool = False, staged: bool = True) -> Build:
        """One that is not `staged` may come from the cache, and then has no IR."""
        counts: tuple[int, ...] = ()
        while True:
            build = self._get(arguments, options, (any_sizes, counts), recalls=not staged)
            signature = build.outline.signature
            if may_wrap(signature, arguments):
                any_sizes = True
            elif (actual := settled_counts(signature, arguments)) != tuple(count for _, count in signature.settled):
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

        if (build := self._builds.get(key())) and build is not replaces:
            return build
        with compiling:
            if self._builds.get(key(), replaces) is replaces:
                if len(self._builds) >= _BUILDS_KEPT:
                    del self._builds[next(iter(self._builds))]
                    self._variants.clear()
                build = self._recalled(arguments, options, sizes) if recalls else None
                build = build or self._staged(arguments, options, sizes)
                family = tuple((k.dtype, len(k.axes)) if isinstance(k, TensorKind) else k for k in key())
                build.variants = self._variants.setdefault(family, build.variants)
                self._builds[key()] = build
                self._warn_of_many(arguments)
            return self._builds[key()]

    def argument_keys(self, arguments: Arguments) -> Iterator[Hashable]:
        for name, key in arguments.keys.items():
            try:
                yield (key, self.constants.key(arguments.constants[name])) if name in arguments.constants else key
            except RecursionError:
                raise ArgumentError(f"the attributes of `{name}` nest too deeply") from None

    @contextlib.contextmanager
    def _reading(self, arguments: Arguments, options: Options, sizes: _Sizes, changed: list[str]) -> Iterator[_Reading]:
        def world_size(_: str) -> int:
            self._asks_for_ranks = True
            return options.group.size

        trail = Trail()
        ask_the_world = trail.watched(world_size)
        with self.constants.translators(changed, trail.watched) as (outside, passed):
            kinds = dict(arguments.kinds)
            for name, value in arguments.constants.items():
                try:
                    kinds[name] = passed.value(value, name)
                except CompileError as error:
                    raise error if error.span else ArgumentError(f"{error.message}; {error.hint}") from None
            definition = self._definition if isinstance(self._definition, InFile) else outside.kernel(self._definition)
            facts = self._name, self.derivations, sizes
            yield _Reading(trail, definition, kinds, partial(ask_the_world, "world_size"), facts)

    def _recalled(self, arguments: Arguments, options: Options, sizes: _Sizes) -> Build | None:
        trails: list[Sequence[Question]] = [()]
        for questions in trails:
            changed: list[str] = []
            with contextlib.suppress(_NoRecordError), self._reading(arguments, options, sizes, changed) as reading:
                reading.trail.retrace(questions)
                if reading.trail.is_whole and (outline := records.recall("outline", reading.key)):
                    self._warn_of_changes(changed)
                    return Build(outline, reading.key)
                trails += [] if questions else _known_trails(reading.root)
                raise _NoRecordError  # so that the values that it read are not kept
        return None

    def _staged(self, arguments: Arguments, options: Options, sizes: _Sizes) -> Build:
        from tilec.launch.outlining import outline_of  # A warm start imports none of the compiler.

        changed: list[str] = []
        try:
            with busy_with(self._name), self._reading(arguments, options, sizes, changed) as reading:
                function = self._stage(reading, arguments, any_sizes=sizes[0])
        finally:
            self._warn_of_changes(changed)
        # One that drew warnings is staged by every process, so that each gives them.
        key = reading.key if reading.trail.is_whole and not function.signature.drew_warnings else None
        signposts = partial(_signposts, self._definition, reading.root, list(reading.trail.answers))
        return Build(outline_of(function), key, function, signposts)

    def _stage(self, reading: _Reading, arguments: Arguments, *, any_sizes: bool) -> tile.Function:
        from tilec.frontend.staging import stage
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
