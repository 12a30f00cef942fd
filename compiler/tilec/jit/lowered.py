"""A kernel lowered for one call. This is all that `emit`, `explain`, `export` and the other tools see of a kernel."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tilec.frontend.files import compile_lock
from tilec.ir.index import Symbol
from tilec.ir.memory import Layout
from tilec.ir.signature import Signature, Variant
from tilec.jit.binding.arguments import receiver_of
from tilec.jit.binding.sizes import bind_sizes
from tilec.jit.cache.specialisation import Specialisation
from tilec.jit.cache.specialiser import Specialiser
from tilec.jit.cache.variants import for_any_sizes, for_export
from tilec.jit.compiled import CompiledKernel, compile_variant
from tilec.jit.options import Options
from tilec_runtime.caching import cached_property
from tilec_runtime.errors import ArgumentError
from tilec_runtime.targets import resolve_target

if TYPE_CHECKING:  # Here and below, what a warm start can do without is imported late.
    from tilec.ir import tile


class Lowered:
    """What `Kernel.lower` gives. Each stage is computed when it is first asked for, and nothing is run."""

    def __init__(
        self, specialiser: Specialiser, options: Options, signature: inspect.Signature, values: Mapping[str, Any]
    ) -> None:
        self.options, self.arguments = options, specialiser.classify(signature, values)
        self._specialiser, self._signature = specialiser, signature
        self._receiver = values.get(receiver_of(signature) or "")

    def with_plain_results(self) -> Lowered:
        """Has a NumPy function give just its arrays and numbers. It must come before all else."""
        self.arguments.wants_plain_results = True
        return self

    @cached_property
    def _specialisation(self) -> Specialisation:
        return self._specialiser.get(self.arguments, self.options)

    @property
    def function(self) -> tile.Function:
        """The tile IR as staged, before any pass."""
        return _ir_of(self._specialisation)

    @cached_property
    def sizes(self) -> dict[Symbol, int]:
        """The values of the IR's symbols in this call. Raises ArgumentError if the kernel cannot run on them."""
        return bind_sizes(self.function.signature, self.arguments, self.options)

    @property
    def key(self) -> Hashable:
        """Equal for calls whose arguments are of the same kinds, with the same constants and the same `self`."""
        return (*self._specialiser.argument_keys(self.arguments), id(self._receiver))

    @cached_property
    def variant(self) -> Variant:
        """The one that the call would get. Sizes that it would be refused for say nothing."""
        found, any_sizes = self._specialisation, self.options.any_sizes
        try:
            arrays = self.arguments.arrays_for(found.signature)
            return found.variants.choose(found.call_signature, arrays, self.sizes, any_sizes=any_sizes).variant
        except ArgumentError:
            return Variant()

    @property
    def written_parameters(self) -> frozenset[str]:
        signature = self._specialiser.get(self.arguments, self.options, with_ir=False).signature
        return frozenset(parameter.name for parameter in signature.parameters if parameter.buffer in signature.written)

    def as_text(self, stage: str) -> str:
        """The program ("source"), the IR after a stage of the pipeline, or the C ("c")."""
        with compile_lock:
            from tilec.context import Context
            from tilec.pipeline import STAGES, text_after
            from tilec.source.program import write_program
            from tilec.transforms.specialise import specialise

            if stage not in ("source", *STAGES):
                raise ArgumentError(f"unknown stage {stage!r}; the stages are source, {', '.join(STAGES)}")
            target, function = resolve_target(self.options.target, runnable=False), self.function
            if stage == "source":
                return write_program(function, self._signature, self.arguments.kinds)
            variant = Variant() if stage == "tile" else self.variant
            context = Context(target, self.options.schedule_for(function.signature, variant, target))
            return text_after(function if stage == "tile" else specialise(function, variant)[0], stage, context)

    def for_export(self) -> tile.Function:
        """The IR for arguments of these kinds, and of any sizes."""
        from tilec.transforms.specialise import specialise

        function = _ir_of(self._specialiser.get(self.with_plain_results().arguments, self.options, any_sizes=True))
        bind_sizes(function.signature, self.arguments, self.options)
        return specialise(function, for_export(function, self.arguments.arrays_for(function.signature)))[0]

    def for_layouts(
        self, layouts: Sequence[Layout | None], name: str | None = None
    ) -> tuple[Signature, CompiledKernel]:
        """Its C for any sizes, given the layouts of its tensor parameters and then of its results.

        With a `name` it is for an export: the C function is named after that, and this CPU need not run it.
        """
        if name is not None:
            function, target = self.function, resolve_target(self.options.target, runnable=False)
            function = replace(function, signature=replace(function.signature, name=name))
            variant = for_any_sizes(function.signature, layouts)
            schedule = self.options.schedule_for(self.function.signature, variant, target)
            with compile_lock:
                return function.signature, compile_variant(
                    function, variant, target, schedule, overlaps_collectives=False
                )
        found = self._specialiser.get(self.arguments, self.options, with_ir=False)
        while not (compiled := found.compiled(self.options, for_any_sizes(found.signature, layouts))):
            found = self._specialisation  # The disk cache lacks this variant.
        return found.signature, compiled


def _ir_of(specialisation: Specialisation) -> tile.Function:
    assert specialisation.function is not None
    return specialisation.function
