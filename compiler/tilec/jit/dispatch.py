"""Writes the method that a user calls. For `def scale(x, by: Scalar() = 2.0)` it is, in short:

def scale(self, x=DEFAULT, by=DEFAULT, /, *, out=None, **named):
    ...  # takes x and by from `named`, and gives by its default
    key = ((x.dtype, x.shape, x.strides) if type(x) is ndarray else key_of(x), type(by), ...)
    return shortcuts[key](x, by, out)
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilec.diagnostics import USERS_ERRORS, drop_own_frames
from tilec.frontend.objects import Scalar
from tilec.frontend.python.translator import defaults_of
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch import tracers as torch_tracers
from tilec.jit.binding import keys, sizes
from tilec.jit.binding.arguments import Arguments, classify, is_native, receiver_of
from tilec.jit.binding.containers import mapped
from tilec.jit.cache.specialisation import Build
from tilec.jit.cache.specialiser import Builds
from tilec.jit.fast_path import make_shortcut
from tilec.jit.options import Options
from tilec.jit.slow_path import Call
from tilec_runtime.errors import ArgumentError

_SHORTCUTS_KEPT = 2048

# `$` becomes a prefix that no parameter has. Whatever goes wrong with a key, the long way explains.
_SOURCE = """
def dispatch({parameters}, **$named):
    try:
        if $extra or $named:{keywords}
            if $extra or $named:
                raise $refusal($extra, $named){defaults}
        if {is_dynamo_tracing}:
            return $traced($self, {names}, ({values}{out}))
        $key = None
        try:
            $key = ({keys})
            $shortcut = $shortcuts[$key]
        except $Exception:
            pass
        else:
            return $shortcut({values}{out})
        return $miss($key, ({values}), {out})
    except $USERS_ERRORS as $error:
        $drop_own_frames($error)
        raise
"""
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


class Followers(NamedTuple):
    """What takes over a call that PyTorch follows."""

    make: Callable[[], Callable[[dict[str, Any], Any], Any]]
    traced: Callable[[Any, tuple[str, ...], tuple[Any, ...]], Any]


class Dispatcher:
    def __init__(
        self, name: str, signature: inspect.Signature, builds: Builds, options: Options, followers: Followers
    ) -> None:
        self._followers = followers
        self._name, self._signature, self._builds, self._options = name, signature, builds, options
        self._shortcuts: dict[Hashable, Callable[..., Any]] = {}
        builds.callers[self] = self._shortcuts
        # The names of the Scalars that are keyed by value, as sizes depend on them. It only grows.
        self._sizing: set[str] = set()
        # The names of the constants whose attributes builds may have read. It only grows too.
        self._deep: set[str] = set()

    def function(self) -> Callable[..., Any]:
        parameters = self._signature.parameters
        prefix = "_"
        while any(name.startswith(prefix) for name in parameters):
            prefix += "_"
        defaults = {name: p.default for name, p in parameters.items() if self._default_source(p)}
        function = self._builds.definition
        namespace = {
            "Exception": Exception, "type": type, "getattr": getattr, "bool": bool, "modules": sys.modules,
            "ndarray": np.ndarray, "DEFAULT": keys.DEFAULT, "Default": keys.Default, "own": keys.OWN_KEYS,
            "key_of": keys.key,
            "deep_key": self._builds.constants.key, "receiver_key": self._receiver_key, "deep": self._deep,
            "shortcuts": self._shortcuts, "sizing": self._sizing, "miss": self._miss, "refusal": self._refusal,
            "traced": self._followers.traced, "function": function, "defaults_of": defaults_of,
            "first_defaults": getattr(function, "__defaults__", None),
            "USERS_ERRORS": USERS_ERRORS, "drop_own_frames": drop_own_frames,
            **{f"default_of_{name}": value for name, value in defaults.items()},
        }  # fmt: skip
        positional = [name for name, parameter in parameters.items() if parameter.kind is not parameter.KEYWORD_ONLY]
        named = {name: "$DEFAULT" for name in parameters if name not in positional}
        parts = [self._key_source(parameter) for parameter in parameters.values()]
        if "out" not in parameters:
            named["out"] = "None"
            parts.append(f"None if out is None else {_KEY.format('out')}")
        declared = ["$self", *(f"{name}=$DEFAULT" for name in positional), "/"]
        source = _SOURCE.format(
            parameters=", ".join([*declared, "*$extra", *(f"{name}={default}" for name, default in named.items())]),
            is_dynamo_tracing=torch_tracers.IS_DYNAMO_TRACING,
            names=repr((*parameters, *["out"] * ("out" not in parameters))),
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
        torch_tracers.keep_frames_from_dynamo(dispatch)
        return dispatch

    def _default_source(self, parameter: inspect.Parameter) -> str:
        """Empty where there is none, and for a constant that cannot change: it stays DEFAULT, whose key is cheaper."""
        function = self._builds.definition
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
        return keys.key(thing) if is_native(thing) else self._builds.constants.key(thing)

    def _miss(self, key: Any, values: tuple[Any, ...], out: Any) -> Any:
        complete = self._completed(values)
        if "torch" in sys.modules and (followed := self._followed(complete, out)):
            return self._follow(key, complete, out, needs_gradient=any(map(torch_tracers.needs_gradient, followed)))
        arguments = classify(self._signature, complete)
        constants, age = self._builds.constants, self._age()
        build = self._builds.get(arguments, self._options, staged=self._options.interprets)
        if constants.reads_attributes:
            self._deep |= {name for name, value in arguments.constants.items() if not _is_fixed(value)}
        if build.outline.has_collectives:
            with self._options.group.lockstep():
                return self._call(build, arguments, out).run()
        call = self._call(build, arguments, out)
        sizing = sizes.sizing_scalars(call.signature)
        self._sizing |= sizing
        is_current = key is not None and age == self._age()
        is_keyed = is_current and all(key[list(complete).index(name)][1] is not None for name in sizing)
        if (
            is_keyed
            and call.is_final
            and (shortcut := make_shortcut(call, complete, out, self._run, partial(self._miss, key)))
        ):
            self._keep(key, shortcut)
        return call.run()

    def _call(self, build: Build, arguments: Arguments, out: Any) -> Call:
        return self._builds.using(
            build, arguments, self._options, lambda each: Call(each, self._options, arguments, out)
        )

    def _keep(self, key: Hashable, shortcut: Callable[..., Any]) -> None:
        if len(self._shortcuts) >= _SHORTCUTS_KEPT:
            self._shortcuts.clear()
        self._shortcuts[key] = shortcut

    def _followed(self, values: dict[str, Any], out: Any) -> list[Any]:
        found: list[Any] = []
        with contextlib.suppress(RecursionError):  # `classify` explains
            things = [value for name, value in values.items() if name != receiver_of(self._signature)]
            mapped([*things, out], "", torch_tensors.is_followed, lambda tensor, *_: found.append(tensor))
        return found

    def _follow(self, key: Any, values: dict[str, Any], out: Any, *, needs_gradient: bool) -> Any:
        """Only the need for a gradient is part of a key. Tracers come and go."""
        follower = self._followers.make()
        returned = follower(values, out)
        if key is not None and needs_gradient and not (self._builds.constants.reads_attributes or self._sizing):
            self._keep(key, lambda *given: follower(self._completed(given[:-1]), given[-1]))
        return returned

    def _age(self) -> Hashable:
        return self._builds.constants.age, len(self._deep)

    def _run(self, values: tuple[Any, ...], out: Any) -> Any:
        return self._miss(None, values, out)

    def without_shortcuts(self, values: dict[str, Any], out: Any) -> Any:
        """A shortcut would test its guards against the present values, whatever pins are in force."""
        return self._run(tuple(values[name] for name in self._signature.parameters), out)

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
