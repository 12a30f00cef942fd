"""The compiled kernel: the one serialisable value that passes from the compiler to a call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from tilec.diagnostics import Span
from tilec.ir.index import Index, Symbol, index
from tilec.ir.memory import Buffer
from tilec.ir.signature import Variant
from tilec_runtime import launch
from tilec_runtime.build import sanitizers

if TYPE_CHECKING:
    from tilec.ir import tile
    from tilec.ir.schedule import Schedule
    from tilec_runtime.targets import Target


class CompiledKernel(NamedTuple):
    """The C of one variant for one target, and its calling convention."""

    code: launch.Code
    function: str
    """The name of the C function that takes a context and the `arguments`."""
    arguments: tuple[Index | Buffer, ...]
    span: Span
    sites: tuple[Span, ...]
    """The source positions of its run-time checks and collectives, by the numbers that the C knows them by."""
    in_place: frozenset[tuple[Buffer, Buffer]]
    """The pairs of an input and an output that may be the same memory."""

    @property
    def sizes(self) -> list[Index]:
        """The sizes and strides that it takes. They are the same for all calls with one dispatch key."""
        return [argument for argument in self.arguments if isinstance(argument, Index)]

    @property
    def passed(self) -> list[Buffer]:
        """The other arguments, in the order of the entry point."""
        return [argument for argument in self.arguments if isinstance(argument, Buffer)]

    def error(self) -> BaseException:
        """Why the call that this thread just made stopped."""
        reason = launch.reason_for_stop()
        if not isinstance(reason, launch.FailureError):
            return reason
        return (self.sites[reason.site] if reason.site >= 0 else self.span).failure(reason.message)


def is_passed_by_value(buffer: Buffer) -> bool:
    return buffer.role == "parameter" and buffer.rank == 0


def compile_variant(
    function: tile.Function, variant: Variant, target: Target, schedule: Schedule, *, overlaps_collectives: bool
) -> CompiledKernel:
    """Runs every pass. The C compiler runs only when the result is loaded."""
    # Neither a warm start nor the interpreter needs these.
    from tilec.codegen.entry_points import Passed, for_python, parameter_types
    from tilec.context import Context
    from tilec.pipeline import generate
    from tilec.transforms.specialise import specialise

    specialised, originals = specialise(function, variant)
    emitted = generate(specialised, Context(target, schedule, overlaps_collectives), fenced=sanitizers.are_on())
    integers = {index(p.symbol): p.buffer for p in function.signature.parameters if p.symbol}

    def original(thing: Buffer | Symbol) -> Any:
        given = thing if isinstance(thing, Symbol) else thing.stands_for or thing
        return originals.get(given, index(given) if isinstance(given, Symbol) else given)

    meanings = map(original, emitted.arguments)
    arguments = [integers.get(meaning, meaning) for meaning in meanings]
    passing = [
        Passed.IN_DESCRIPTOR if isinstance(a, Index) else a.dtype if is_passed_by_value(a) else Passed.AS_HANDLE
        for a in arguments
    ]
    return CompiledKernel(
        launch.Code(emitted.text, for_python(emitted.function, passing), parameter_types(passing), emitted.libraries),
        emitted.function,
        tuple(arguments),
        function.signature.span,
        emitted.sites,
        frozenset((original(a), original(b)) for a, b in emitted.in_place),
    )
