"""A kernel as Python sees it."""

from __future__ import annotations

import dataclasses
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from tilec.diagnostics import CompileError
from tilec.frontend.objects import Function
from tilec.frontend.python import Defined, signature_of, source_of
from tilec.ir import tile
from tilec.ir.index import Symbol
from tilec.launch.arguments import classify
from tilec.launch.builds import Builds, compiling
from tilec.launch.dispatch import Dispatcher
from tilec.launch.options import Options, checked_options
from tilec.launch.sizes import bind_sizes
from tilec_runtime.errors import ArgumentError
from tilec_runtime.ranks import end_job_on_uncaught_exception
from tilec_runtime.targets import resolve_target

_VARIANTS_KEPT = 64


class Kernel(Defined):
    """Call it with NumPy arrays or torch tensors. It is built at the first call for each kind of arguments.

    `out=` takes a tensor for each that the kernel returns, unless the kernel has a parameter of that name.
    """

    # In a slot, `__call__` is each instance's own function, and a call passes through no method on its way there.
    __slots__ = ("__call__",)
    __call__: Callable[..., Any]

    def __init__(
        self,
        definition: Function | types.FunctionType,
        options: Options | None = None,
        builds: Builds | None = None,
    ) -> None:
        super().__init__(definition)
        if isinstance(definition, Function):
            self.name, self.signature = definition.name, definition.signature
        else:
            self.name, self.signature = definition.__name__, signature_of(definition)
            self.__doc__, self.__module__ = definition.__doc__, definition.__module__
        self.__name__, self.__signature__ = self.name, self.signature
        for parameter in self.signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise CompileError(f"the kernel {self.name}() cannot take `{parameter}`", "name each of its parameters")
        end_job_on_uncaught_exception()
        self._options = options or Options()
        self._builds = builds or Builds(self.name, definition)
        self._variants: dict[tuple[Any, ...], Kernel] = {}
        self.__call__ = Dispatcher(self.name, self.signature, self._builds, self._options).function()

    def __repr__(self) -> str:
        return f"<tilec kernel {self.name}({', '.join(self.signature.parameters)})>"

    def options(
        self,
        *,
        target: str | None = None,
        threads: int | None = None,
        interpret: bool | None = None,
        tiles: str | Sequence[int] | tile.Tiles | None = None,
        comm: Any = None,
    ) -> Kernel:
        """The same kernel, built or run another way. What is left out stays as it is.

        `tiles` replaces the author's tile shapes: with the compiler's for "auto", or with the sizes given.
        """
        changes = checked_options(target, threads, interpret, tiles, comm)
        # A communicator cannot be hashed. The variant keeps it alive, so its id stays its own.
        key = tuple((name, id(value) if name == "comm" else value) for name, value in changes.items())
        if (variant := self._variants.get(key)) is None:
            if len(self._variants) >= _VARIANTS_KEPT:
                self._variants.clear()
            variant = Kernel(self.definition, dataclasses.replace(self._options, **changes), self._builds)
            self._variants[key] = variant
        return variant

    def emit(self, /, *arguments: Any, stage: str = "c", **keywords: Any) -> str:
        """The C for arguments like these, or the IR: "tile", or a pass's name for what that pass leaves."""
        from tilec.codegen import text_after  # The interpreter can do without.
        from tilec.pipeline import STAGES

        if stage not in STAGES:
            raise ArgumentError(f"unknown stage {stage!r}; the stages are {', '.join(STAGES)}")
        target = resolve_target(self._options.target, runnable=False)
        with compiling:
            function = self._staged(arguments, keywords)
            return text_after(function, stage, target, self._options.tiles_for(function.signature, target))

    def written_parameters(self, /, *arguments: Any, **keywords: Any) -> frozenset[str]:
        """The names of the tensor parameters that a call with arguments like these may write."""
        signature = self._staged(arguments, keywords).signature
        return frozenset(parameter.name for parameter in signature.parameters if parameter.buffer in signature.written)

    def _staged(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tile.Function:
        try:
            bound = self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise ArgumentError(f"{self.name}({', '.join(self.signature.parameters)}): {error}") from None
        bound.apply_defaults()
        return self._builds.get(classify(self.signature, bound.arguments), self._options).function


def staged_call(
    kernel: Kernel, given: Mapping[str, Any], *, any_sizes: bool = False
) -> tuple[tile.Function, dict[Symbol, int]]:
    """The IR for a call with every argument given by name, and the sizes that it would run with."""
    arguments = classify(kernel.signature, given)
    function = kernel._builds.get(arguments, kernel._options, any_sizes=any_sizes).function
    return function, bind_sizes(function.signature, arguments, kernel._options)


def without_tuning(kernel: Kernel) -> Kernel:
    return Kernel(kernel.definition, dataclasses.replace(kernel._options, tuned=False), kernel._builds)


@overload
def jit(function: Callable[..., Any], /) -> Kernel: ...
@overload
def jit() -> Callable[[Callable[..., Any]], Kernel]: ...
def jit(function: Callable[..., Any] | None = None, /) -> Any:
    """Makes a kernel of a Python function. Its source is compiled; the globals that it uses are read at each build."""
    if function is None:
        return jit
    if isinstance(function, Kernel):
        return function
    if not inspect.isfunction(function):
        raise CompileError(f"@jit decorates a function, not a value of type {type(function).__name__}")
    source_of(function)
    signature_of(function, sys._getframe(1).f_locals)
    return Kernel(function)
