"""Writes the function that a user calls. For `def scale(x, by: Scalar() = 2.0)` it is, in short:

def scale(x=DEFAULT, by=2.0, *, out=None):
    key = ((x.dtype, x.shape, x.strides) if type(x) is ndarray else key_of(x), type(by), ...)
    return shortcuts[key](x, by, out)
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tilec.frontend.objects import Scalar
from tilec.launch import keys, sizes
from tilec.launch.arguments import classify, is_array
from tilec.launch.builds import Builds
from tilec.launch.call import Call
from tilec.launch.options import Options
from tilec.launch.shortcut import make_shortcut
from tilec_runtime.errors import ArgumentError

_SHORTCUTS_KEPT = 2048

# `$` becomes a prefix that no parameter has. Whatever goes wrong with a key, the long way explains.
_SOURCE = """
def dispatch({parameters}, **$unknown):
    if $extra or $unknown:
        raise $refusal($extra, $unknown)
    $key = None
    try:
        $key = ({keys})
        $shortcut = $shortcuts[$key]
    except $Exception:
        pass
    else:
        return $shortcut({values}{out})
    return $miss($key, ({values}), {out})
"""
_KEY = "({0}.dtype, {0}.shape, {0}.strides) if $type({0}) is $ndarray else {0} if $type({0}) in $own else $key_of({0})"


class Dispatcher:
    def __init__(self, name: str, signature: inspect.Signature, builds: Builds, options: Options) -> None:
        self._name, self._signature, self._builds, self._options = name, signature, builds, options
        self._shortcuts: dict[Hashable, Callable[..., Any]] = {}
        # The names of the Scalars that are keyed by value, as sizes depend on them. It only grows.
        self._sizing: set[str] = set()

    def function(self) -> Callable[..., Any]:
        parameters = self._signature.parameters
        prefix = "_"
        while any(name.startswith(prefix) for name in parameters):
            prefix += "_"
        namespace = {
            "Exception": Exception, "type": type, "ndarray": np.ndarray, "own": keys.OWN_KEYS, "key_of": keys.key,
            "shortcuts": self._shortcuts, "sizing": self._sizing, "miss": self._miss, "refusal": self._refusal,
        }  # fmt: skip
        positional: list[str] = []
        named: list[str] = []
        parts = []
        for position, (name, parameter) in enumerate(parameters.items()):
            namespace[f"default{position}"] = _default(parameter)
            (named if parameter.kind is parameter.KEYWORD_ONLY else positional).append(f"{name}=$default{position}")
            if isinstance(parameter.annotation, Scalar):
                parts.append(f"($type({name}), $key_of({name}) if {name!r} in $sizing else None)")
            else:
                parts.append(_KEY.format(name))
        if "out" not in parameters:
            named.append("out=None")
            parts.append(f"None if out is None else {_KEY.format('out')}")
        source = _SOURCE.format(
            parameters=", ".join([*positional, "*$extra", *named]),
            keys="".join(f"{part}, " for part in parts),
            values="".join(f"{name}, " for name in parameters),
            out="None" if "out" in parameters else "out",
        )
        scope: dict[str, Any] = {prefix + name: value for name, value in namespace.items()}
        exec(compile(source.replace("$", prefix), "<tilec dispatch>", "exec"), scope)
        dispatch: Callable[..., Any] = scope.pop("dispatch")
        dispatch.__qualname__ = self._name
        return dispatch

    def _miss(self, key: Any, values: tuple[Any, ...], out: Any) -> Any:
        complete = self._completed(values)
        arguments = classify(self._signature, complete)
        build = self._builds.get(arguments, self._options)
        if build.has_collectives:
            with self._options.group.in_step():
                return Call(build, self._options, arguments, out).run()
        call = Call(build, self._options, arguments, out)
        sizing = sizes.sizing_scalars(call.signature)
        self._sizing |= sizing
        is_keyed = key is not None and all(key[list(complete).index(name)][1] is not None for name in sizing)
        if is_keyed and (shortcut := make_shortcut(call, complete, out, self._run)):
            if len(self._shortcuts) >= _SHORTCUTS_KEPT:
                self._shortcuts.clear()
            self._shortcuts[key] = shortcut
        return call.run()

    def _run(self, values: tuple[Any, ...], out: Any) -> Any:
        return self._miss(None, values, out)

    def _completed(self, values: tuple[Any, ...]) -> dict[str, Any]:
        complete = {}
        for (name, parameter), value in zip(self._signature.parameters.items(), values, strict=True):
            if value is keys.DEFAULT and parameter.default is parameter.empty:
                raise self._error(f"needs a value for `{name}`")
            complete[name] = parameter.default if value is keys.DEFAULT else value
        return complete

    def _refusal(self, extra: tuple[Any, ...], unknown: dict[str, Any]) -> ArgumentError:
        if unknown:
            return self._error(f"has no parameter `{next(iter(unknown))}`")
        return self._error(f"got {len(extra)} positional argument{'s' * (len(extra) > 1)} too many")

    def _error(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{self._name}({', '.join(self._signature.parameters)}) {problem}")


def _default(parameter: inspect.Parameter) -> Any:
    """A shortcut needs only the run-time arguments, and DEFAULT has a cheaper key than most constants."""
    is_run_time = isinstance(parameter.annotation, Scalar) or is_array(parameter.default)
    return parameter.default if is_run_time and parameter.default is not parameter.empty else keys.DEFAULT
