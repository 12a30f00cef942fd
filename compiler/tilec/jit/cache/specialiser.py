"""Finds a kernel's specialisation for a call: in memory, else in the disk cache, else by staging the kernel."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from tilec import limits
from tilec.diagnostics import CompileError
from tilec.frontend.files import TileFileFunction, compile_lock
from tilec.frontend.objects import Function, TensorKind
from tilec.frontend.python.signatures import known_backwards
from tilec.frontend.python.translator import Translator
from tilec.gradients.request import Derivation
from tilec.jit.binding.arguments import Arguments, classify
from tilec.jit.binding.sizes import may_wrap, specialised_counts
from tilec.jit.cache import disk, eviction
from tilec.jit.cache.call_signature import CallSignature
from tilec.jit.cache.constants import Constants
from tilec.jit.cache.guards import Guards
from tilec.jit.cache.serialised_guards import Lookup, SerialisedGuards
from tilec.jit.cache.specialisation import Specialisation, while_compiling
from tilec.jit.cache.variants import VariantPolicy
from tilec.jit.options import Options
from tilec_runtime.errors import ArgumentError

if TYPE_CHECKING:
    from tilec.ir import tile

_LOOKUP_LISTS_ON_DISK = 8
_PACKAGE = str(Path(__file__).parents[2]) + os.sep


class _SizeFacts(NamedTuple):
    may_wrap: bool  # whether arithmetic on sizes may overflow, so that staging must assume nothing of them
    counts: tuple[int, ...]  # the values that are compiled in, such as the length of an unrolled loop


class _Inputs:
    """All that one staging reads: the kernel's definition and arguments, with their guards."""

    def __init__(
        self,
        serialised: SerialisedGuards,
        guards: Guards,
        definition: Function | TileFileFunction,
        kinds: dict[str, Any],
        world_size: Callable[[], int],
        settings: Any,
    ) -> None:
        self.serialised, self.guards, self.definition, self.kinds = serialised, guards, definition, kinds
        self.world_size = world_size
        self.root_key = [serialised.serialise(definition), serialised.serialise(kinds), repr(settings)]

    @property
    def disk_key(self) -> list[str]:
        """It covers all that has been read so far."""
        return [*self.root_key, repr(self.serialised.values)]


def _lookup_lists(root_key: list[str]) -> list[Sequence[Lookup]]:
    return disk.load("guards", root_key) or []


def _lookup_records(definition: Any, root_key: list[str], lookups: Sequence[Lookup]) -> list[disk.Record]:
    """The records that lead a later process to a specialisation's key."""
    found = disk.records_of_file(definition.file) if isinstance(definition, TileFileFunction) else []
    if lookups and lookups not in (known := _lookup_lists(root_key)):
        found.append(disk.record("guards", root_key, [lookups, *known][:_LOOKUP_LISTS_ON_DISK]))
    return found


class Specialiser:
    """Holds the specialisations of one definition, or of one of its gradients. Kernels of all options share it."""

    translator: type[Translator] = Translator

    def __init__(self, name: str, definition: Any, derivations: tuple[Derivation, ...] = ()) -> None:
        self._name, self.definition, self.derivations = name, definition, derivations
        self.constants = Constants()
        self._known: dict[tuple[Hashable, ...], list[Specialisation]] = {}
        self._derived: dict[Derivation, Specialiser] = {}
        self._warned: set[str] = set()
        self._policies: dict[Hashable, VariantPolicy] = {}
        self._reads_world_size = False  # until it does, MPI is left alone
        self.fast_paths: WeakKeyDictionary[object, dict[Hashable, Any]] = WeakKeyDictionary()
        """By the dispatcher that owns them."""

    @property
    def has_custom_backward(self) -> bool:
        function = self.definition
        backward = (
            function.function.backward if isinstance(function, TileFileFunction) else known_backwards.get(function)
        )
        return backward is not None and not self.derivations

    def derived(self, derivation: Derivation) -> Specialiser:
        """That of a gradient."""
        if derivation not in self._derived:
            gradient = type(self)(f"{self._name}_grad", self.definition, (*self.derivations, derivation))
            gradient.constants = self.constants
            self._derived[derivation] = gradient
        return self._derived[derivation]

    def classify(self, signature: inspect.Signature, values: Mapping[str, Any]) -> Arguments:
        return classify(signature, values)

    def clear(self) -> None:
        """The next calls compile again, and so see a tuning record that is new."""
        with compile_lock:
            self._known.clear()
            for fast_paths in self.fast_paths.values():
                fast_paths.clear()

    def get(
        self, arguments: Arguments, options: Options, *, any_sizes: bool = False, with_ir: bool = True
    ) -> Specialisation:
        """Unless it is needed `with_ir`, it may come from the disk cache."""
        facts = _SizeFacts(any_sizes, ())
        while True:
            found = self._get(arguments, options, facts, from_disk=not with_ir)
            signature = found.signature
            if may_wrap(signature, arguments):
                facts = facts._replace(may_wrap=True)
            elif (actual := specialised_counts(signature, arguments)) != tuple(
                count for _, count in signature.specialised
            ):
                facts = facts._replace(counts=facts.counts + actual)
            elif with_ir and found.function is None:
                self._get(arguments, options, facts, from_disk=False, replaces=found)
            else:
                return found

    def _get(
        self,
        arguments: Arguments,
        options: Options,
        facts: _SizeFacts,
        *,
        from_disk: bool,
        replaces: Specialisation | None = None,
    ) -> Specialisation:
        def key() -> tuple[Hashable, ...]:
            ranks = options.group.size if self._reads_world_size else None
            return (*self.argument_keys(arguments), ranks, arguments.wants_plain_results, *facts)

        def in_memory() -> Specialisation | None:
            candidates = self._known.get(key(), ())
            return next((each for each in candidates if each is not replaces and not each.guards.changed()), None)

        if found := in_memory():
            return found
        with compile_lock:
            if found := in_memory():
                return found
            found = self._from_disk(arguments, options, facts) if from_disk else None
            found = found or self._by_staging(arguments, options, facts)
            family = tuple((k.dtype, len(k.axes)) if isinstance(k, TensorKind) else k for k in key())
            policy = self._policies.get(family, found.variants)
            found.variants = eviction.insert(self._policies, family, policy, eviction.SPECIALISATION_KEYS)
            others = [each for each in self._known.get(key(), ()) if each is not replaces]
            kept = [found, *others][: eviction.SPECIALISATIONS_PER_KEY]
            eviction.insert(self._known, key(), kept, eviction.SPECIALISATION_KEYS)
            self._warn_of_many(arguments, others)
            return found

    def argument_keys(self, arguments: Arguments) -> Iterator[Hashable]:
        for name, key in arguments.keys.items():
            try:
                yield (key, self.constants.key(arguments.constants[name])) if name in arguments.constants else key
            except RecursionError:
                raise ArgumentError(f"the attributes of `{name}` nest too deeply") from None

    def _inputs(self, arguments: Arguments, options: Options, facts: _SizeFacts) -> _Inputs:
        def world_size(_: str) -> int:
            self._reads_world_size = True
            return options.group.size

        serialised, guards = SerialisedGuards(), Guards()
        recorded_world_size = partial(serialised.recording(world_size), "world_size")
        for_globals, for_arguments = self.constants.translators(guards, serialised.recording, self.translator)
        guards.arrays = getattr(for_globals, "arrays", {})
        kinds = dict(arguments.kinds)
        for name, value in arguments.constants.items():
            try:
                kinds[name] = for_arguments.value(value, name)
            except CompileError as error:
                raise error if error.span else ArgumentError(f"{error.message}; {error.hint}") from None
        is_from_file = isinstance(self.definition, TileFileFunction)
        definition = self.definition if is_from_file else for_globals.kernel(self.definition)
        settings = self._name, self.derivations, facts, self.translator.__module__, arguments.wants_plain_results
        return _Inputs(serialised, guards, definition, kinds, recorded_world_size, settings)

    def _from_disk(self, arguments: Arguments, options: Options, facts: _SizeFacts) -> Specialisation | None:
        """Tries a key with no guards, and then the look-ups of each staging that an earlier process recorded."""
        candidates: list[Sequence[Lookup]] = [()]
        for lookups in candidates:
            inputs = self._inputs(arguments, options, facts)
            inputs.serialised.replay(lookups)
            if inputs.serialised.is_complete and (call_signature := disk.load("signature", inputs.disk_key)):
                return Specialisation(call_signature, inputs.guards, inputs.disk_key)
            candidates += [] if lookups else _lookup_lists(inputs.root_key)
        return None

    def _by_staging(self, arguments: Arguments, options: Options, facts: _SizeFacts) -> Specialisation:
        with while_compiling(self._name):
            inputs = self._inputs(arguments, options, facts)
            function = self._stage(inputs, arguments, any_sizes=facts.may_wrap)
        key = inputs.disk_key if inputs.serialised.is_complete else None
        lookup_records = partial(_lookup_records, self.definition, inputs.root_key, list(inputs.serialised.values))
        return Specialisation(CallSignature.of(function), inputs.guards, key, function, lookup_records)

    def _stage(self, inputs: _Inputs, arguments: Arguments, *, any_sizes: bool) -> tile.Function:
        from tilec.gradients.derivation import differentiated, with_dynamic_seeds  # A warm start does without.

        kinds = with_dynamic_seeds(inputs.kinds) if self.derivations else inputs.kinds
        given = {name: operand.array.shape for name, operand in arguments.tensors.items()} | arguments.scalars
        function = inputs.definition.function if isinstance(inputs.definition, TileFileFunction) else inputs.definition
        try:
            emit = partial(differentiated, self.derivations)
            staged = self._stager(arguments)(
                function, kinds, inputs.world_size, any_sizes=any_sizes, given=given, emit=emit
            )
        except CompileError as error:  # Its message knows dynamic sizes only by name.
            error.arguments = [
                f"{name}: packed {[t.packing.rows, t.packing.columns]}"
                if t.packing
                else f"{name}: {t.dtype} {[] if t.is_zero_dim else list(t.array.shape)}"
                for name, t in arguments.tensors.items()
            ]
            raise
        simple = (f"{k}={x!r}" for k, x in arguments.constants.items() if type(x) in (bool, int, float, str))
        return replace(staged, signature=replace(staged.signature, name=self._name, constants=tuple(simple)))

    def _stager(self, arguments: Arguments) -> Callable[..., tile.Function]:
        from tilec.frontend.staging.kernels import stage

        return stage

    def _warn_of_many(self, arguments: Arguments, outdated: list[Specialisation]) -> None:
        counts = {
            name.strip("()"): len({key[place] for key in self._known if len(key) > place})
            for place, name in enumerate(arguments.keys)
        }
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
