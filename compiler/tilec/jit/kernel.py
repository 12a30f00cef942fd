"""A kernel as Python sees it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import pickle
import re
import sys
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from tilec.diagnostics import CompileError, without_own_frames
from tilec.frontend.files import InFile, compiling
from tilec.frontend.python.sources import known_sources, source_of
from tilec.frontend.python.translator import (
    Bound,
    Defined,
    defaults_of,
    known_backwards,
    known_signatures,
    signature_of,
)
from tilec.gradients.request import SEEDS, Derivation, in_gradient
from tilec.interop.torch.tracers import hide_from_dynamo
from tilec.ir.index import Symbol
from tilec.ir.signature import Tiles, Variant
from tilec.jit.binding.arguments import Arguments, classify, receiver_of
from tilec.jit.binding.sizes import bind_sizes
from tilec.jit.cache.specialisation import Build
from tilec.jit.cache.specialiser import Builds
from tilec.jit.cache.variants import for_export
from tilec.jit.dispatch import Dispatcher, Followers
from tilec.jit.options import Options, checked_options
from tilec.jit.slow_path import libraries_for
from tilec_runtime.errors import ArgumentError
from tilec_runtime.launch import Library
from tilec_runtime.ranks import end_job_on_uncaught_exception
from tilec_runtime.targets import resolve_target

if TYPE_CHECKING:  # Here and below, what a warm start can do without is imported late.
    from tilec.ir import tile

_VARIANTS_KEPT = 64


class Kernel(Defined):
    """Call it with NumPy arrays or torch tensors. It is built at the first call for each kind of arguments.

    `out=` takes a tensor for each that the kernel returns, unless the kernel has a parameter of that name.
    """

    __call__: Callable[..., Any]

    def __init__(
        self, definition: InFile | types.FunctionType, options: Options | None = None, builds: Builds | None = None
    ) -> None:
        super().__init__(definition)
        if isinstance(definition, InFile):
            self.name, self.signature = definition.heading.name, definition.heading.signature
        else:
            self.name, self.signature = definition.__name__, signature_of(definition)
            self.__doc__, self.__module__ = definition.__doc__, definition.__module__
        self._builds = builds or Builds(self.name, definition)
        for _ in self._builds.derivations:
            self.name, self.signature, self.is_derived = f"{self.name}_grad", _with_seeds(self.signature), True
        self.__name__, self.__signature__ = self.name, self.signature
        self.signature = _all_by_name(self.signature)
        for parameter in self.signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise CompileError(f"the kernel {self.name}() cannot take `{parameter}`", "name each of its parameters")
        end_job_on_uncaught_exception()
        hide_from_dynamo(Kernel.options)
        self._options = options or Options()
        self._gradients: dict[Derivation, Kernel] = {}
        self._variants: dict[tuple[Any, ...], Kernel] = {}
        followers = Followers(self._follower, _traced)
        self._dispatcher = Dispatcher(self.name, self.signature, self._builds, self._options, followers)
        dispatch = self._dispatcher.function()
        # With a class of its own, a call passes through no other method on its way, and torch.compile can follow it.
        members: dict[str, Any] = {"__call__": dispatch, "__module__": __name__}
        # Only a method is a descriptor. Dynamo 2.9 fails on one that it finds among an instance's attributes.
        if not isinstance(definition, InFile) and next(iter(self.signature.parameters), None) in ("self", "cls"):
            members["__get__"] = Kernel._bound
        self.__class__ = type(type(self).__name__, (type(self),), members)

    def __repr__(self) -> str:
        return f"<tilec kernel {self.name}({', '.join(self.signature.parameters)})>"

    def _bound(self, instance: Any, owner: type | None = None) -> Any:
        is_method = receiver_of(self.signature)
        is_class_method = instance is owner  # Before Python 3.13, `classmethod` binds through here.
        return BoundKernel(self, instance) if instance is not None and (is_method or is_class_method) else self

    def __copy__(self) -> Kernel:
        return self  # Like a function, it has no state that a copy could change.

    def __deepcopy__(self, _memo: Any) -> Kernel:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        from tilec.jit import pickling

        options = dataclasses.replace(self._options)  # without what it has learnt of this process and CPU
        if derivations := self._builds.derivations:
            return functools.reduce, (Kernel._derived, derivations, Kernel(self.definition, options))
        if isinstance(function := self.definition, InFile):
            return Kernel, (function, options)
        if isinstance(pickling.found_by_name(function), Kernel):
            return _from_name, (function.__module__, function.__qualname__, options)
        return _from_function, (pickling.dumps(function), options)

    def _with(self, options: Options) -> Kernel:
        return Kernel(self.definition, options, self._builds)

    def _derived(self, derivation: Derivation) -> Kernel:
        if derivation not in self._gradients:
            builds = self._builds.derived(derivation)
            self._gradients[derivation] = Kernel(self.definition, self._options, builds)
        return self._gradients[derivation]

    def _gradient(self, wrt: tuple[str, ...] | None) -> Kernel:
        return self._derived(Derivation(wrt))

    def _staged(self, values: Mapping[str, Any]) -> tuple[tile.Function, Hashable, dict[Symbol, int]]:
        arguments = classify(self.signature, values)
        function = self._builds.get(arguments, self._options).function
        sizes = bind_sizes(function.signature, arguments, self._options)
        receiver = id(values.get(receiver_of(self.signature) or ""))
        return function, (*self._builds.argument_keys(arguments), receiver), sizes

    def _call_without_shortcuts(self, values: Mapping[str, Any]) -> Any:
        named = dict(values)
        out = None if "out" in self.signature.parameters else named.pop("out", None)
        return self._dispatcher.without_shortcuts(bound_arguments(self, (), named), out)

    @property
    def _has_own_backward(self) -> bool:
        function = self.definition
        backward = function.function.backward if isinstance(function, InFile) else known_backwards.get(function)
        return backward is not None and not self.is_derived

    @property
    def _reads_attributes(self) -> bool:
        return self._builds.constants.reads_attributes

    def _follower(self) -> Callable[[dict[str, Any], Any], Any]:
        with compiling:
            from tilec.interop.torch.calls import Follower  # It imports torch.

        return Follower(self)

    def options(
        self,
        *,
        target: str | None = None,
        threads: int | None = None,
        interpret: bool | None = None,
        tiles: str | Sequence[int] | Tiles | None = None,
        comm: Any = None,
        stop_at_nan: bool | None = None,
    ) -> Kernel:
        """The same kernel, built or run another way. What is left out stays as it is.

        `tiles` replaces the author's tile shapes: with the compiler's for "auto", or with the sizes given.
        `stop_at_nan` runs the interpreter, and stops it at the first op that makes a NaN or an infinity.
        """
        changes = checked_options(target, threads, interpret, tiles, comm, stop_at_nan)
        # A communicator cannot be hashed. The variant keeps it alive, so its id stays its own.
        key = tuple((name, id(value) if name == "comm" else value) for name, value in changes.items())
        if (variant := self._variants.get(key)) is None:
            if len(self._variants) >= _VARIANTS_KEPT:
                self._variants.clear()
            variant = self._with(dataclasses.replace(self._options, **changes))
            self._variants[key] = variant
        return variant

    @without_own_frames
    def emit(self, /, *arguments: Any, stage: str = "c", **keywords: Any) -> str:
        """The C for arguments like these, or the IR: "tile", or a pass's name for what that pass leaves.

        "source" gives a program in the language, which shows what a derived gradient does.
        """
        with compiling:
            from tilec.context import Context
            from tilec.pipeline import STAGES, text_after
            from tilec.source.program import write_program
            from tilec.transforms.specialise import specialise

        if stage not in ("source", *STAGES):
            raise ArgumentError(f"unknown stage {stage!r}; the stages are source, {', '.join(STAGES)}")
        target = resolve_target(self._options.target, runnable=False)
        with compiling:
            given = self._classified(arguments, keywords)
            build = self._builds.get(given, self._options)
            if stage == "source":
                return write_program(build.function, self.signature, given.kinds)
            context = Context(target, self._options.tiles_for(build.function.signature, target))
            if stage == "tile":
                return text_after(build.function, stage, context)
            return text_after(specialise(build.function, _variant(build, given, self._options))[0], stage, context)

    @without_own_frames
    def written_parameters(self, /, *arguments: Any, **keywords: Any) -> frozenset[str]:
        """The names of the tensor parameters that a call with arguments like these may write."""
        given = self._classified(arguments, keywords)
        signature = self._builds.get(given, self._options, staged=False).outline.signature
        return frozenset(parameter.name for parameter in signature.parameters if parameter.buffer in signature.written)

    def _classified(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Arguments:
        return classify(self.signature, bound_arguments(self, arguments, keywords))


class BoundKernel(Bound):
    """A kernel that is a method, with its object."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__func__(self.__self__, *arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundKernel, (self.__func__, self.__self__)

    def options(self, **changes: Any) -> BoundKernel:
        return BoundKernel(self.__func__.options(**changes), self.__self__)

    def emit(self, /, *arguments: Any, **keywords: Any) -> str:
        text: str = self.__func__.emit(self.__self__, *arguments, **keywords)
        return text

    def written_parameters(self, /, *arguments: Any, **keywords: Any) -> frozenset[str]:
        return frozenset(self.__func__.written_parameters(self.__self__, *arguments, **keywords))


def _traced(kernel: Kernel, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    from tilec.interop.torch.dynamo import traced  # It imports torch.

    return traced(kernel, names, values)


def _all_by_name(signature: inspect.Signature) -> inspect.Signature:
    """The command line and goldens have only names to go by."""
    either = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([p.replace(kind=max(p.kind, either)) for p in signature.parameters.values()])


def _with_seeds(signature: inspect.Signature) -> inspect.Signature:
    parameters = [p.replace(name=in_gradient(p.name)) for p in signature.parameters.values()]
    seeds = inspect.Parameter(SEEDS, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
    return inspect.Signature(sorted([*parameters, seeds], key=lambda parameter: parameter.kind))


@overload
def grad(kernel: Kernel, wrt: str | Sequence[str] | None = None) -> Kernel: ...
@overload
def grad(kernel: BoundKernel, wrt: str | Sequence[str] | None = None) -> BoundKernel: ...
def grad(kernel: Kernel | BoundKernel, wrt: str | Sequence[str] | None = None) -> Kernel | BoundKernel:
    """A kernel that takes the same arguments and `grad_outputs=`, and returns the gradients of those named in `wrt`.

    They come as a tuple, unless `wrt` is a single name. By default it names all float tensors.
    """
    if isinstance(kernel, BoundKernel):
        return BoundKernel(grad(kernel.__func__, wrt), kernel.__self__)
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"grad() takes a kernel, not a value of type {type(kernel).__name__}")
    names = list(wrt) if isinstance(wrt, list | tuple) else [] if wrt is None else [wrt]
    if (wrt is not None and not names) or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"wrt must be the name of a parameter, or several, not {wrt!r}")
    for name in map(str, names):
        if re.split(r"[.\[]", name)[0] not in kernel.signature.parameters:
            raise ArgumentError(f"{kernel.name}({', '.join(kernel.signature.parameters)}) has no parameter `{name}`")
    return kernel._derived(Derivation(wrt if wrt is None or isinstance(wrt, str) else tuple(wrt)))


def _from_name(module: str, qualified_name: str, options: Options) -> Kernel:
    from tilec.jit import pickling

    kernel: Kernel = pickling.look_up(module, qualified_name)
    return kernel if kernel._options == options else kernel._with(options)


def _from_function(pickled: bytes, options: Options) -> Kernel:
    return Kernel(pickle.loads(pickled), options)


def bound_arguments(kernel: Kernel, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument by name, with the defaults filled in."""
    try:
        bound = kernel.signature.bind(*positional, **named)
    except TypeError as error:
        raise ArgumentError(f"{kernel.name}({', '.join(kernel.signature.parameters)}): {error}") from None
    given = dict(bound.arguments)
    bound.apply_defaults()
    defaults = {} if isinstance(kernel.definition, InFile) else defaults_of(kernel.definition)
    return {name: value if name in given else defaults.get(name, value) for name, value in bound.arguments.items()}


def staged_call(kernel: Kernel, given: Mapping[str, Any]) -> tuple[tile.Function, dict[Symbol, int]]:
    """The IR for a call with every argument given by name, and the sizes that it would run with."""
    arguments = classify(kernel.signature, given)
    function = kernel._builds.get(arguments, kernel._options).function
    return function, bind_sizes(function.signature, arguments, kernel._options)


def variant_of_call(kernel: Kernel, given: Mapping[str, Any]) -> Variant:
    arguments = classify(kernel.signature, given)
    return _variant(kernel._builds.get(arguments, kernel._options), arguments, kernel._options)


def exported_function(kernel: Kernel, given: Mapping[str, Any]) -> tile.Function:
    """The IR for arguments of these kinds, and of any sizes."""
    from tilec.transforms.specialise import specialise

    arguments = classify(kernel.signature, given)
    function = kernel._builds.get(arguments, kernel._options, any_sizes=True).function
    bind_sizes(function.signature, arguments, kernel._options)
    return specialise(function, for_export(function, arguments.arrays_for(function.signature)))[0]


def _variant(build: Build, arguments: Arguments, options: Options) -> Variant:
    """Sizes that a call would be refused for say nothing."""
    signature = build.function.signature
    try:
        return build.variants.choose(
            build.outline,
            arguments.arrays_for(signature),
            bind_sizes(signature, arguments, options),
            any_sizes=options.any_sizes,
        ).variant
    except ArgumentError:
        return Variant()


def options_of(kernel: Kernel) -> Options:
    return kernel._options


def forget_builds(kernel: Kernel) -> None:
    """Its next calls build again, and so see a tuning record that is new."""
    kernel._builds.forget()


def for_any_sizes(kernel: Kernel) -> Kernel:
    return kernel._with(dataclasses.replace(kernel._options, any_sizes=True))


def libraries_for_call(kernel: Kernel, positional: Sequence[Any], out: Any) -> list[Library]:
    """Does all that a first call would, but for running the C compiler and the kernel."""
    arguments, builds, options = kernel._classified(tuple(positional), {}), kernel._builds, kernel._options
    build = builds.get(arguments, options, staged=options.interprets)
    return builds.using(build, arguments, options, lambda each: libraries_for(each, options, arguments, out))


def without_tuning(kernel: Kernel) -> Kernel:
    return kernel._with(dataclasses.replace(kernel._options, tuned=False))


@overload
def jit(function: Callable[..., Any], /) -> Kernel: ...
@overload
def jit(*, backward: Callable[..., Any] | None = None) -> Callable[[Callable[..., Any]], Kernel]: ...
def jit(function: Callable[..., Any] | None = None, /, *, backward: Callable[..., Any] | None = None) -> Any:
    """Makes a kernel of a Python function. Its source is compiled, and again when a global that it reads changes.

    `backward` takes the same arguments and `grad_outputs`, and returns a gradient for each float tensor.
    """
    if function is None:
        return functools.partial(jit, backward=backward) if backward else jit
    if backward is not None:
        return _with_backward(function, backward, sys._getframe(1).f_locals)
    if isinstance(function, Kernel):
        return function
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_kernel_of(function.__func__, sys._getframe(1).f_locals))
    return _kernel_of(function, sys._getframe(1).f_locals)


def _with_backward(function: Any, backward: Any, local_names: Mapping[str, Any]) -> Kernel:
    """On a twin of the function, which may have other kernels."""
    if not (isinstance(backward, Kernel) or inspect.isfunction(backward)):
        raise CompileError(f"backward must be a kernel or a function, not a value of type {type(backward).__name__}")
    original = (function if isinstance(function, Kernel) else _kernel_of(function, local_names)).definition
    if isinstance(original, InFile) or getattr(function, "is_derived", False):
        raise CompileError("only a Python function can get a backward here", "write @jit(backward=...) in its file")
    twin = types.FunctionType(original.__code__, original.__globals__, original.__name__, None, original.__closure__)
    functools.update_wrapper(twin, original)
    known_sources[twin], known_signatures[twin] = source_of(original), signature_of(original)
    known_backwards[twin] = backward
    return Kernel(twin)


def _kernel_of(function: Any, local_names: Mapping[str, Any]) -> Kernel:
    if not inspect.isfunction(function):
        raise CompileError(f"@jit decorates a function, not a value of type {type(function).__name__}")
    source_of(function)
    signature_of(function, local_names)
    return Kernel(function)
