"""The kernel object that users call, and `jit` and `grad`, which make one."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import pickle
import re
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from tilec.adapters import ADAPTERS
from tilec.diagnostics import CompileError, without_own_frames
from tilec.frontend.files import TileFileFunction
from tilec.frontend.python.lookups import BoundInlinable, Inlinable
from tilec.frontend.python.signatures import defaults_of, known_backwards, known_signatures, signature_of
from tilec.frontend.python.sources import known_sources, source_of
from tilec.gradients.request import SEEDS, Derivation, in_gradient
from tilec.ir.schedule import Schedule
from tilec.ir.signature import Tiles
from tilec.jit.binding.arguments import receiver_of
from tilec.jit.cache import eviction
from tilec.jit.cache.specialiser import Specialiser
from tilec.jit.dispatch import Dispatcher
from tilec.jit.lowered import Lowered
from tilec.jit.options import Options, checked_options
from tilec.pickles import reduced, restores
from tilec_runtime.errors import ArgumentError
from tilec_runtime.ranks import end_job_on_uncaught_exception


class Kernel(Inlinable):
    """Call it with NumPy arrays or torch tensors. It is built at the first call for each kind of arguments.

    `out=` takes a tensor for each that the kernel returns, unless the kernel has a parameter of that name.
    """

    __call__: Callable[..., Any]
    pickled_as = "kernel of function"
    specialiser_type: type[Specialiser] = Specialiser
    dispatcher_type: Callable[..., Any] = Dispatcher

    def __init__(
        self,
        definition: TileFileFunction | types.FunctionType,
        settings: Options | None = None,
        specialiser: Specialiser | None = None,
    ) -> None:
        super().__init__(definition)
        if isinstance(definition, TileFileFunction):
            self.name, self.signature = definition.declaration.name, definition.declaration.signature
        else:
            self.name, self.signature = definition.__name__, signature_of(definition)
            self.__doc__, self.__module__ = definition.__doc__, definition.__module__
        self.settings, self.specialiser = (
            settings or Options(),
            specialiser or self.specialiser_type(self.name, definition),
        )
        for _ in self.specialiser.derivations:
            self.name, self.signature, self.is_derived = f"{self.name}_grad", _with_seeds(self.signature), True
        self.__name__, self.__signature__ = self.name, self.signature
        self.signature = _all_by_name(self.signature)
        for parameter in self.signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise CompileError(f"the kernel {self.name}() cannot take `{parameter}`", "name each of its parameters")
        end_job_on_uncaught_exception()
        for adapter in ADAPTERS:
            adapter.hide_from_tracing(Kernel.options, inlinable=False)
        self._gradients: dict[Derivation, Kernel] = {}
        self._by_options: dict[tuple[Any, ...], Kernel] = {}
        self.dispatcher = type(self).dispatcher_type(self, self.name, self.signature, self.specialiser, self.settings)
        # With a class of its own, a call passes through no other method on its way, and a tracer can inline it.
        members: dict[str, Any] = {"__call__": self.dispatcher.function(), "__module__": __name__}
        # Only a method is a descriptor. Dynamo 2.9 fails on one that it finds among an instance's attributes.
        is_function = not isinstance(definition, TileFileFunction)
        if is_function and next(iter(self.signature.parameters), None) in ("self", "cls"):
            members["__get__"] = Kernel._bound
        self._type = type(self)
        self.__class__ = type(self._type.__name__, (self._type,), members)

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
        from tilec.jit import pickled_functions

        settings, function = self.settings.as_data(), self.definition
        if derivations := self.specialiser.derivations:
            return reduced("derived", self._type(function, self.settings), list(map(dataclasses.astuple, derivations)))
        if isinstance(function, TileFileFunction):
            return reduced("kernel in file", function.file, function.name, settings)
        if isinstance(pickled_functions.found_by_name(function), self._type):
            return reduced("kernel by name", function.__module__, function.__qualname__, settings)
        return reduced(self.pickled_as, pickled_functions.dumps(function), settings)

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
        # A communicator cannot be hashed. The new kernel keeps it alive, so its id stays its own.
        key = tuple((name, id(value) if name == "comm" else value) for name, value in changes.items())
        known = self._by_options.get(key)
        return known or eviction.insert(self._by_options, key, self.with_settings(**changes), eviction.OPTION_SETS)

    def with_schedule(self, schedule: Schedule) -> Kernel:
        """For tilec's own use. No tuning record applies to it."""
        return self.with_settings(tiles=schedule.tiles, trace=schedule.trace, tuned=False)

    def with_settings(self, **changes: Any) -> Kernel:
        """Like `options`, for tilec's own use: it takes any field of `Options`, and checks nothing."""
        return self._type(self.definition, dataclasses.replace(self.settings, **changes), self.specialiser)

    def derived(self, derivation: Derivation) -> Kernel:
        """What `grad` gives, once it has checked its arguments."""
        if derivation not in self._gradients:
            self._gradients[derivation] = self._type(
                self.definition, self.settings, self.specialiser.derived(derivation)
            )
        return self._gradients[derivation]

    def bind(self, /, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        """Every argument by name, with the defaults filled in."""
        try:
            bound = self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise ArgumentError(f"{self.name}({', '.join(self.signature.parameters)}): {error}") from None
        given = dict(bound.arguments)
        bound.apply_defaults()
        defaults = {} if isinstance(self.definition, TileFileFunction) else defaults_of(self.definition)
        return {name: value if name in given else defaults.get(name, value) for name, value in bound.arguments.items()}

    def lower(self, /, *arguments: Any, **keywords: Any) -> Lowered:
        """The kernel as it would be compiled for these arguments."""
        return Lowered(self.specialiser, self.settings, self.signature, self.bind(*arguments, **keywords))

    @without_own_frames
    def emit(self, /, *arguments: Any, stage: str = "c", **keywords: Any) -> str:
        """The C for arguments like these, or the IR: "tile", or a pass's name for what that pass leaves.

        "source" gives a program in the language, which shows what a derived gradient does.
        """
        return self.lower(*arguments, **keywords).as_text(stage)

    @without_own_frames
    def written_parameters(self, /, *arguments: Any, **keywords: Any) -> frozenset[str]:
        """The names of the tensor parameters that a call with arguments like these may write."""
        return self.lower(*arguments, **keywords).written_parameters


class BoundKernel(BoundInlinable):
    """A kernel that is a method, with its object."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__func__(self.__self__, *arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("method", self.__func__, self.__self__)

    def options(self, **changes: Any) -> BoundKernel:
        return BoundKernel(self.__func__.options(**changes), self.__self__)

    def emit(self, /, *arguments: Any, **keywords: Any) -> str:
        text: str = self.__func__.emit(self.__self__, *arguments, **keywords)
        return text

    def written_parameters(self, /, *arguments: Any, **keywords: Any) -> frozenset[str]:
        return frozenset(self.__func__.written_parameters(self.__self__, *arguments, **keywords))


restores("method")(BoundKernel)


@restores("derived")
def _derived(kernel: Kernel, derivations: list[Any]) -> Kernel:
    return functools.reduce(Kernel.derived, (Derivation(*fields) for fields in derivations), kernel)


@restores("kernel in file")
def _in_file(file: Any, name: str, settings: dict[str, Any]) -> Kernel:
    return Kernel(TileFileFunction(file, name), Options.from_data(settings))


@restores("kernel by name")
def _by_name(module: str, qualified_name: str, settings: dict[str, Any]) -> Kernel:
    from tilec.jit.pickled_functions import look_up

    kernel: Kernel = look_up(module, qualified_name)
    options = Options.from_data(settings)
    return (
        kernel
        if kernel.settings == options
        else kernel.with_settings(**{f.name: getattr(options, f.name) for f in dataclasses.fields(options)})
    )


@restores("kernel of function")
def _of_function(pickled: bytes, settings: dict[str, Any]) -> Kernel:
    from tilec.jit import pickled_functions  # noqa: F401  # It registers the kinds that the bytes hold.

    return Kernel(pickle.loads(pickled), Options.from_data(settings))


def _all_by_name(signature: inspect.Signature) -> inspect.Signature:
    """Without positional-only parameters, since the command line and goldens have only names to go by."""
    either = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([p.replace(kind=max(p.kind, either)) for p in signature.parameters.values()])


def _with_seeds(signature: inspect.Signature) -> inspect.Signature:
    """The signature of a kernel's gradient, which also takes the gradients of the kernel's outputs."""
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
    return _differentiated("grad", kernel, wrt)


@overload
def value_and_grad(kernel: Kernel, wrt: str | Sequence[str] | None = None) -> Kernel: ...
@overload
def value_and_grad(kernel: BoundKernel, wrt: str | Sequence[str] | None = None) -> BoundKernel: ...
def value_and_grad(kernel: Kernel | BoundKernel, wrt: str | Sequence[str] | None = None) -> Kernel | BoundKernel:
    """Like `grad`, but the new kernel returns a pair from one pass: what the kernel returns, and what `grad` does."""
    return _differentiated("value_and_grad", kernel, wrt)


def _differentiated(
    function: str, kernel: Kernel | BoundKernel, wrt: str | Sequence[str] | None
) -> Kernel | BoundKernel:
    if isinstance(kernel, BoundKernel):
        return BoundKernel(_differentiated(function, kernel.__func__, wrt), kernel.__self__)
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"{function}() takes a kernel, not a value of type {type(kernel).__name__}")
    names = list(wrt) if isinstance(wrt, list | tuple) else [] if wrt is None else [wrt]
    if (wrt is not None and not names) or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"wrt must be the name of a parameter, or several, not {wrt!r}")
    for name in map(str, names):
        if re.split(r"[.\[]", name)[0] not in kernel.signature.parameters:
            raise ArgumentError(f"{kernel.name}({', '.join(kernel.signature.parameters)}) has no parameter `{name}`")
    paths = wrt if wrt is None or isinstance(wrt, str) else tuple(wrt)
    return kernel.derived(Derivation(paths, "gradient" if function == "grad" else "value and gradient"))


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
    """The backward is attached to a copy of the function, since that may have other kernels."""
    if not (isinstance(backward, Kernel) or inspect.isfunction(backward)):
        raise CompileError(f"backward must be a kernel or a function, not a value of type {type(backward).__name__}")
    original = (function if isinstance(function, Kernel) else _kernel_of(function, local_names)).definition
    if isinstance(original, TileFileFunction) or getattr(function, "is_derived", False):
        raise CompileError("only a Python function can get a backward here", "write @jit(backward=...) in its file")
    copy = types.FunctionType(original.__code__, original.__globals__, original.__name__, None, original.__closure__)
    functools.update_wrapper(copy, original)
    known_sources[copy], known_signatures[copy] = source_of(original), signature_of(original)
    known_backwards[copy] = backward
    return Kernel(copy)


def _kernel_of(function: Any, local_names: Mapping[str, Any]) -> Kernel:
    if not inspect.isfunction(function):
        raise CompileError(f"@jit decorates a function, not a value of type {type(function).__name__}")
    source_of(function)
    signature_of(function, local_names)
    return Kernel(function)
