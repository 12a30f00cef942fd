"""The call of a NumPy function: from Python's arguments to its results, or to the exception that it would raise."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from tilec.adapters import ADAPTERS
from tilec.diagnostics import USERS_ERRORS, drop_own_frames
from tilec.frontend.numpy.interface import CAPACITY, Interface, Outputs, built, outgrown
from tilec.frontend.objects import ScalarKind
from tilec.frontend.python.signatures import defaults_of
from tilec.ir.dtypes import INT64
from tilec.ir.signature import Signature
from tilec.jit.binding import aliasing, keys, sizes
from tilec.jit.cache import eviction
from tilec.jit.fast_path import make_fast_path
from tilec.jit.numpy.arguments import Flattened, classify
from tilec.jit.numpy.specialiser import Specialiser
from tilec.jit.options import Options
from tilec.jit.slow_path import Call, Selection, select
from tilec_runtime.errors import ArgumentError, KernelError

_AGAIN = object()
"""What a call gives if it must be made again, by the slow path."""
_GROWTH = 4


class _FastPath(NamedTuple):
    run: Callable[..., Any]
    signature: Signature
    capacities: dict[str, int]
    arrays: dict[str, tuple[Callable[[], Any], Any]]
    """For each array from outside the arguments, its getter and its key."""


def _key_of(array: Any) -> Any:
    return getattr(array, "flags", None) and (array.dtype, array.shape, array.strides, array.flags.writeable)


class Dispatcher:
    def __init__(
        self, kernel: object, name: str, signature: inspect.Signature, specialiser: Specialiser, options: Options
    ) -> None:
        self._name, self._signature, self._specialiser, self._options = name, signature, specialiser, options
        self._declared: inspect.Signature = kernel.__signature__  # type: ignore[attr-defined]
        self._positional = [name for name, p in signature.parameters.items() if p.kind is not p.KEYWORD_ONLY]
        self._fast_paths: dict[Hashable, _FastPath] = {}
        specialiser.fast_paths[self] = self._fast_paths
        self._sizing: set[str] = set()  # the integers that are keyed by value

    def function(self) -> Callable[..., Any]:
        def dispatch(_: Any, /, *arguments: Any, **keywords: Any) -> Any:
            try:
                return self._call(self._bound(arguments, keywords))
            except _RaisedError as raised:
                exception = raised.exception
            except USERS_ERRORS as error:
                drop_own_frames(error)
                raise
            raise exception

        dispatch.__qualname__ = self._name
        for adapter in ADAPTERS:
            adapter.hide_from_tracing(dispatch, inlinable=False)
        return dispatch

    def _bound(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        parameters = self._signature.parameters
        values = dict(zip(self._positional, arguments, strict=False))
        if keywords or len(arguments) != len(values) or len(values) != len(parameters):
            given = {**values, **keywords}
            if len(given) != len(arguments) + len(keywords) or not given.keys() <= parameters.keys():
                self._declared.bind(*arguments, **keywords)  # for Python's own TypeError
            defaults = defaults_of(self._specialiser.definition) if len(given) < len(parameters) else {}
            values = {
                name: given[name] if name in given else defaults.get(name, p.default) for name, p in parameters.items()
            }
            if any(value is inspect.Parameter.empty for value in values.values()):
                self._declared.bind(*arguments, **keywords)
        return values

    def _call(self, values: dict[str, Any]) -> Any:
        flat, seeds = self._specialiser.flatten(values)
        key = self._key(flat, seeds)
        result = self._fast(found, flat, seeds) if (found := self._fast_paths.get(key)) else _AGAIN
        while result is _AGAIN:
            result = self._slow(flat, seeds)
        return result

    def _key(self, flat: Flattened, seeds: dict[str, Any]) -> Hashable:
        key = flat.key(self._sizing)
        if flat.trees or seeds:
            key += [*flat.trees, self._specialiser.constants.key([*flat.trees.values()]), keys.key([*seeds.values()])]
        return tuple(key)

    def _fast(self, path: _FastPath, flat: Flattened, seeds: dict[str, Any]) -> Any:
        leaves = flat.leaves
        for name, (fetch, key) in path.arrays.items():
            try:
                leaves = leaves | {name: fetch()}
            except (LookupError, AttributeError, TypeError):
                return _AGAIN
            if _key_of(leaves[name]) != key:
                return _AGAIN
        given = *leaves.values(), *seeds.values(), *path.capacities.values(), None
        return self._run(lambda: path.run(*given), path.signature, leaves, path.capacities)

    def _slow(self, flat: Flattened, seeds: dict[str, Any]) -> Any:
        specialiser, options = self._specialiser, self._options
        arguments = classify(self._signature, flat, seeds, specialiser.capacities)
        found = specialiser.get(arguments, options, with_ir=options.interprets)
        selection = select(specialiser, found, options, arguments, None)
        _refuse_overlap(selection)
        call, found = Call(selection, options, arguments), selection.specialisation
        names = [parameter.name for parameter in call.signature.parameters]
        arrays = {path: fetch for path, (_, fetch) in found.guards.arrays.items() if path in names}
        leaves = flat.leaves | {path: arguments.tensors[path].given for path in arrays}
        capacities = {name: int(arguments.scalars[name]) for name in names if name.startswith(CAPACITY)}
        arguments.scalars = {name: number for name, number in arguments.scalars.items() if name in names}
        arguments.kinds |= dict.fromkeys(capacities, ScalarKind(INT64))
        self._sizing |= sizes.sizing_scalars(call.signature)
        values = leaves | seeds | capacities
        if selection.is_final and (run := make_fast_path(call, values, None, lambda *_: _AGAIN, lambda *_: _AGAIN)):
            keyed = {path: (fetch, _key_of(leaves[path])) for path, fetch in arrays.items()}
            path = _FastPath(run, call.signature, capacities, keyed)
            eviction.insert(self._fast_paths, self._key(flat, seeds), path, eviction.FAST_PATHS)
        return self._run(call.run, call.signature, leaves, capacities)

    def _run(
        self, run: Callable[[], Any], signature: Signature, leaves: dict[str, Any], capacities: Mapping[str, int]
    ) -> Any:
        interface: Interface = signature.interface
        written = [leaves[p.name] for p in signature.parameters if p.buffer in signature.written] if capacities else []
        copies = [array.copy("K") for array in written]
        try:
            results = run()
        except KernelError as error:
            if not (need := outgrown(error)):
                raise _RaisedError(interface.exception_for(error)) from None
            name, size = need
            self._specialiser.capacities = {
                **capacities,
                name: max(size, min(capacities[name] * _GROWTH, size * _GROWTH)),
            }
            for array, copy in zip(written, copies, strict=True):
                array[...] = copy
            return _AGAIN
        if results is _AGAIN or interface.is_plain:
            return results
        return built(interface.returned, Outputs(results, leaves, {}))


class _RaisedError(Exception):
    """Carries the function's exception past the frames of the call, so that its traceback leaves those out."""

    def __init__(self, exception: BaseException) -> None:
        self.exception = exception


def _refuse_overlap(selection: Selection) -> None:
    for first, second in aliasing.hazards(selection.given, selection.written):
        other, written = selection.given[first], selection.given[second]
        if aliasing.overlap(other.view, written.view):
            raise ArgumentError(
                f"`{written.name}` is written, and shares memory with `{other.name}`; "
                "pass the one array, and take its views inside the function"
            )
