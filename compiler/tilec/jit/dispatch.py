"""Generates the `__call__` of a kernel. For `def scale(x, by: Scalar() = 2.0)` it is, in short:

def scale(self, x=DEFAULT, by=DEFAULT, /, *, out=None, **named):
    ...  # takes x and by from `named`, and gives by its default
    key = ((x.dtype, x.shape, x.strides) if type(x) is ndarray else key_of(x), type(by), ...)
    return fast_paths[key](x, by, out)
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tilec.adapters import ADAPTERS, Adapter
from tilec.diagnostics import USERS_ERRORS, drop_own_frames
from tilec.frontend.objects import Scalar
from tilec.frontend.python.signatures import defaults_of
from tilec.jit.binding import keys, sizes
from tilec.jit.binding.arguments import classify, is_array_or_tensor, receiver_of
from tilec.jit.binding.containers import mapped
from tilec.jit.cache import eviction
from tilec.jit.cache.specialiser import Specialiser
from tilec.jit.fast_path import make_fast_path
from tilec.jit.options import Options
from tilec.jit.slow_path import Call, select
from tilec_runtime.errors import ArgumentError

# `$` becomes a prefix that no parameter has. Whatever goes wrong with a key, the slow path explains.
_SOURCE = """
def dispatch({parameters}, **$named):
    try:
        if $extra or $named:{keywords}
            if $extra or $named:
                raise $refusal($extra, $named){defaults}{tracing}
        $key = None
        try:
            $key = ({keys})
            $fast_path = $fast_paths[$key]
        except $Exception:
            pass
        else:
            return $fast_path({values}{out})
        return $miss($key, ({values}), {out})
    except $USERS_ERRORS as $error:
        $drop_own_frames($error)
        raise
"""
_TRACING = """
        if {test}:
            return $traced_{package}($self, {names}, ({values}))"""
# Python's own binding would answer an argument that is given twice with a TypeError.
# These test the type, as Dynamo 2.9 cannot compare a symbolic number with DEFAULT.
_KEYWORD = """
            if $type({0}) is $Default:
                {0} = $named.pop({0!r}, $DEFAULT)"""
_DEFAULT = """
        if $type({0}) is $Default:
            {0} = $default_of_{0}"""
# A Python function may be given other defaults after it has become a kernel.
_POSITIONAL_DEFAULT = _DEFAULT + " if $function.__defaults__ is $first_defaults else $defaults_of($function)[{0!r}]"
_KEYWORD_DEFAULT = _DEFAULT + " if $function.__kwdefaults__ is None else $function.__kwdefaults__.get({0!r})"
_KEY = "({0}.dtype, {0}.shape, {0}.strides) if $type({0}) is $ndarray else {0} if $type({0}) in $own else $key_of({0})"
_CONSTANT_KEY = "($key_of({0}), $deep_key({0})) if {0!r} in $deep else " + _KEY
_SCALAR_KEY = "($type({0}), $key_of({0}) if {0!r} in $sizing else None)"
_RECEIVER_KEY = "$receiver_key({0})"


class Dispatcher:
    """Owns the fast paths of one kernel with one set of options, and serves the calls that find none."""

    def __init__(
        self, kernel: object, name: str, signature: inspect.Signature, specialiser: Specialiser, options: Options
    ) -> None:
        self._kernel, self._name, self._signature = kernel, name, signature
        self._specialiser, self._options = specialiser, options
        self._fast_paths: dict[Hashable, Callable[..., Any]] = {}
        specialiser.fast_paths[self] = self._fast_paths
        # The names of the Scalars that are keyed by value, as sizes depend on them. It only grows.
        self._sizing: set[str] = set()
        # The names of the constants whose attributes staging may have read. It only grows too.
        self._deep: set[str] = set()

    def function(self) -> Callable[..., Any]:
        parameters = self._signature.parameters
        prefix = "_"
        while any(name.startswith(prefix) for name in parameters):
            prefix += "_"
        defaults = {name: p.default for name, p in parameters.items() if self._default_source(p)}
        function = self._specialiser.definition
        namespace = {
            "Exception": Exception, "type": type, "getattr": getattr, "bool": bool, "modules": sys.modules,
            "ndarray": np.ndarray, "DEFAULT": keys.DEFAULT, "Default": keys.Default, "own": keys.OWN_KEYS,
            "key_of": keys.key,
            "deep_key": self._specialiser.constants.key, "receiver_key": self._receiver_key, "deep": self._deep,
            "fast_paths": self._fast_paths, "sizing": self._sizing, "miss": self._miss, "refusal": self._refusal,
            "function": function, "defaults_of": defaults_of,
            "first_defaults": getattr(function, "__defaults__", None),
            "USERS_ERRORS": USERS_ERRORS, "drop_own_frames": drop_own_frames,
            **{f"traced_{adapter.package}": adapter.traced_call() for adapter in ADAPTERS},
            **{f"default_of_{name}": value for name, value in defaults.items()},
        }  # fmt: skip
        positional = [name for name, parameter in parameters.items() if parameter.kind is not parameter.KEYWORD_ONLY]
        named = {name: "$DEFAULT" for name in parameters if name not in positional}
        parts = [self._key_source(parameter) for parameter in parameters.values()]
        if "out" not in parameters:
            named["out"] = "None"
            parts.append(f"None if out is None else {_KEY.format('out')}")
        declared = ["$self", *(f"{name}=$DEFAULT" for name in positional), "/"]
        names = tuple(dict.fromkeys([*parameters, "out"]))
        source = _SOURCE.format(
            parameters=", ".join([*declared, "*$extra", *(f"{name}={default}" for name, default in named.items())]),
            tracing="".join(
                _TRACING.format(
                    test=each.is_tracing_source, package=each.package, names=names, values=", ".join(names) + ","
                )
                for each in ADAPTERS
            ),
            keywords="".join(map(_KEYWORD.format, positional)),
            defaults="".join(self._default_source(parameters[name]).format(name) for name in defaults),
            keys="".join(f"{part}, " for part in parts),
            values="".join(f"{name}, " for name in parameters),
            out="None" if "out" in parameters else "out",
        )
        scope: dict[str, Any] = {prefix + name: value for name, value in namespace.items()}
        exec(compile(source.replace("$", prefix), "<tilec dispatch>", "exec"), scope)
        dispatch: Callable[..., Any] = scope.pop("dispatch")
        dispatch.__qualname__ = self._name
        # Dynamo 2.9 refuses a keyword that has the name of a positional-only parameter, though `**named` takes it.
        variables = tuple(f"{prefix}given_{v}" if v in positional else v for v in dispatch.__code__.co_varnames)
        dispatch.__code__ = dispatch.__code__.replace(co_varnames=variables)
        for adapter in ADAPTERS:
            adapter.hide_from_tracing(dispatch, inlinable=True)
        return dispatch

    def _default_source(self, parameter: inspect.Parameter) -> str:
        """The code that fills in a default. A constant one needs none: it stays DEFAULT, whose key is cheaper."""
        function = self._specialiser.definition
        if parameter.default is parameter.empty:
            return ""
        if inspect.isfunction(function) and parameter.name in defaults_of(function):
            return _KEYWORD_DEFAULT if parameter.kind is parameter.KEYWORD_ONLY else _POSITIONAL_DEFAULT
        return _DEFAULT if isinstance(parameter.annotation, Scalar) or not _is_fixed(parameter.default) else ""

    def _key_source(self, parameter: inspect.Parameter) -> str:
        if isinstance(parameter.annotation, Scalar):
            return _SCALAR_KEY.format(parameter.name)
        return (_RECEIVER_KEY if parameter.name == receiver_of(self._signature) else _CONSTANT_KEY).format(
            parameter.name
        )

    def _receiver_key(self, thing: Any) -> keys.Key:
        return keys.key(thing) if is_array_or_tensor(thing) else self._specialiser.constants.key(thing)

    def _miss(self, key: Any, values: tuple[Any, ...], out: Any) -> Any:
        """Takes the slow path, and leaves a fast path under the `key` if one can serve such calls."""
        complete, specialiser, options = self._completed(values), self._specialiser, self._options
        for adapter in ADAPTERS:
            if adapter.package in sys.modules and (tracked := self._tracked_tensors(adapter, complete, out)):
                # Only the need for a gradient is part of a key. Tracers come and go.
                return self._track(adapter, key if any(map(adapter.needs_gradient, tracked)) else None, complete, out)
        arguments, generation = classify(self._signature, complete), self._generation()
        found = specialiser.get(arguments, options, with_ir=options.interprets)
        if specialiser.constants.reads_attributes:
            self._deep |= {name for name, value in arguments.constants.items() if not _is_fixed(value)}
        if found.call_signature.has_collectives:
            with options.group.lockstep():
                return Call(select(specialiser, found, options, arguments, out), options, arguments).run()
        selection = select(specialiser, found, options, arguments, out)
        call = Call(selection, options, arguments)
        sizing = sizes.sizing_scalars(call.signature)
        self._sizing |= sizing
        is_current = key is not None and generation == self._generation()
        is_keyed = is_current and all(key[list(complete).index(name)][1] is not None for name in sizing)
        if (
            is_keyed
            and selection.is_final
            and (fast_path := make_fast_path(call, complete, out, partial(self._miss, None), partial(self._miss, key)))
        ):
            eviction.insert(self._fast_paths, key, fast_path, eviction.FAST_PATHS)
        return call.run()

    def _tracked_tensors(self, adapter: Adapter, values: dict[str, Any], out: Any) -> list[Any]:
        found: list[Any] = []
        with contextlib.suppress(RecursionError):  # `classify` explains
            things = [value for name, value in values.items() if name != receiver_of(self._signature)]
            mapped([*things, out], "", adapter.is_tracked, lambda tensor, *_: found.append(tensor))
        return found

    def _track(self, adapter: Adapter, key: Any, values: dict[str, Any], out: Any) -> Any:
        tracked_call = adapter.tracked_call(self._kernel)

        def fast_path(*given: Any) -> Any:
            return tracked_call(self._completed(given[:-1]), given[-1])

        returned = tracked_call(values, out)
        if key is not None and not (self._specialiser.constants.reads_attributes or self._sizing):
            eviction.insert(self._fast_paths, key, fast_path, eviction.FAST_PATHS)
        return returned

    def _generation(self) -> Hashable:
        """It changes when keys come to cover more, so a key that was made before may leave something out."""
        return self._specialiser.constants.generation, len(self._deep)

    def slow_path(self, values: Mapping[str, Any]) -> Any:
        """Calls the kernel with keyword arguments. Unlike a fast path, it tests guards against the active snapshot."""
        parameters = self._signature.parameters
        out = None if "out" in parameters else values.get("out")
        return self._miss(None, tuple(values.get(name, keys.DEFAULT) for name in parameters), out)

    def _completed(self, values: tuple[Any, ...]) -> dict[str, Any]:
        complete = {}
        for (name, parameter), value in zip(self._signature.parameters.items(), values, strict=True):
            if value is keys.DEFAULT and parameter.default is parameter.empty:
                raise self._error(f"needs a value for `{name}`")
            complete[name] = parameter.default if value is keys.DEFAULT else value
        return complete

    def _refusal(self, extra: tuple[Any, ...], unknown: dict[str, Any]) -> ArgumentError:
        for name in unknown:
            is_known = name in self._signature.parameters
            return self._error(f"got two values for `{name}`" if is_known else f"has no parameter `{name}`")
        return self._error(f"got {len(extra)} positional argument{'s' * (len(extra) > 1)} too many")

    def _error(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{self._name}({', '.join(self._signature.parameters)}) {problem}")


def _is_fixed(value: Any) -> bool:
    return value is None or keys.is_plain(value)
