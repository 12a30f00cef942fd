"""Golden files: `k_golden.py` beside `k.tile` holds each kernel's reference function, cases and tolerances.

docs/golden-tests.md gives the format. This is the user's code, so whatever it raises becomes an ArgumentError.
"""

import contextlib
import inspect
import math
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilec.formats.arrays import is_float
from tilec.ir.signature import ungrouped
from tilec.tools.calls import Arguments, Outcome, fresh_copy, tensors_of
from tilec.tools.check import compare
from tilec_runtime.errors import ArgumentError
from tilec_runtime.ranks import group_of


@dataclass(frozen=True)
class Case:
    name: str
    arguments: Callable[[], Arguments]
    """Builds them, so that a large case costs nothing until it is run."""


@dataclass(frozen=True)
class Golden:
    """What a golden file says about one kernel."""

    path: Path
    kernel_name: str
    namespace: Mapping[str, Any]

    @property
    def has_function(self) -> bool:
        return self._function() is not None

    def cases(self) -> list[Case]:
        with _running(self.path):
            listed = self._setting("cases")
            listed = listed() if callable(listed) else listed or ()
            named = listed.items() if isinstance(listed, Mapping) else enumerate(listed, start=1)
            return [self._case(f"case {name}" if isinstance(name, int) else str(name), case) for name, case in named]

    def expect(self, arguments: Arguments) -> Outcome:
        """Runs the golden function on a copy of `arguments`."""
        own = fresh_copy(arguments)
        with self.prepared(own) as function:
            results = ungrouped(function())
        tensors = tensors_of(own)
        if not results:
            return Outcome((), written=tensors)

        written: Mapping[str, Any] = {}
        if isinstance(results[-1], Mapping):
            results, written = results[:-1], results[-1]
        if unknown := [name for name in written if name not in tensors]:
            raise self._error(f"the golden gives {unknown[0]!r}, which is no tensor parameter of {self.kernel_name}")
        return Outcome(
            tuple(map(self._numeric, results)),
            {name: self._numeric(value) for name, value in written.items()},
            {name: array for name, array in tensors.items() if name not in written},
        )

    @contextlib.contextmanager
    def prepared(self, arguments: Arguments) -> Iterator[Callable[[], Any]]:
        """The golden function with its arguments bound, to be called inside the block."""
        function = self._function()
        if function is None:
            raise self._error(f"there is no function {self.kernel_name}_golden")
        world, wanted = group_of(), inspect.signature(function).parameters.keys() - arguments.keys()
        about_ranks = {"rank": world.rank, "ranks": world.gather_objects(arguments) if "ranks" in wanted else None}
        with _running(self.path):
            yield _bound(function, {**{name: about_ranks[name] for name in wanted & about_ranks.keys()}, **arguments})

    def tolerance(self, arguments: Arguments) -> compare.Tolerance:
        match setting := self._evaluate("tolerance", arguments):
            case None:
                return compare.DEFAULT
            case str("exact"):
                return compare.EXACT
            case str("bitwise"):
                return compare.BITWISE
            case dict() if setting.keys() <= {"rtol", "atol"} and all(map(_is_amount, setting.values())):
                return compare.Tolerance(setting.get("rtol"), setting.get("atol"))
        raise self._error(
            f'{self.kernel_name}_tolerance must be "exact", "bitwise", or a dict of finite "rtol" and "atol" '
            f"that are not negative, not {setting!r}"
        )

    def flops(self, arguments: Arguments) -> float | None:
        count = self._evaluate("flops", arguments)
        if count is not None and not _is_amount(count):
            raise self._error(f"{self.kernel_name}_flops must be a count, not {count!r}")
        return None if count is None else float(count)

    def _function(self) -> Any:
        with _running(self.path):
            named = self.namespace.get("__golden__", {}).get("kernel", {}).get(self.kernel_name)
        if not isinstance(named, str):
            return named or self._setting("golden")
        if named not in self.namespace:
            raise self._error(f"__golden__ names {named!r}, which is not defined")
        return self.namespace[named]

    def _setting(self, name: str) -> Any:
        return self.namespace.get(f"{self.kernel_name}_{name}")

    def _evaluate(self, name: str, arguments: Arguments) -> Any:
        setting = self._setting(name)
        with _running(self.path):
            return _bound(setting, fresh_copy(arguments))() if callable(setting) else setting

    def _case(self, name: str, case: Any) -> Case:
        def build() -> Arguments:
            place = {"rank": group_of().rank, "world_size": group_of().size}
            with _running(self.path):
                arguments = _bound(case, place)() if callable(case) else case
            if not isinstance(arguments, Mapping):
                raise self._error(
                    f"{self.kernel_name}_cases must hold dicts of arguments, "
                    f"but {name!r} is of type {type(arguments).__name__}"
                )
            return arguments

        return Case(name, build)

    def _numeric(self, value: Any) -> Any:
        with _running(self.path):
            array = np.asarray(value)
        if array.dtype.kind not in "biuc" and not is_float(array.dtype):
            raise self._error(f"the golden of {self.kernel_name} must give arrays or numbers, not {array.dtype} data")
        return array

    def _error(self, message: str) -> ArgumentError:
        return ArgumentError(f"{self.path}: {message}")


def golden_path(program: Path) -> Path:
    return program.with_name(f"{program.stem}_golden.py")


def execute_golden_file(path: Path) -> Mapping[str, Any]:
    """The names that the file defines. It is run from its source, so no bytecode is left beside it or goes stale."""
    module = types.ModuleType(f"tilec_golden_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    with _running(path):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return vars(module)


@contextlib.contextmanager
def _running(path: Path) -> Iterator[None]:
    """Runs code of the golden file, which may import its neighbours and meet infinities on purpose."""
    folder = str(path.parent.absolute())
    sys.path.append(folder)
    try:
        with np.errstate(all="ignore"):
            yield
    except (Exception, SystemExit) as error:
        lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)
        ]
        place = f"{path}:{lines[-1]}" if lines else path
        raise ArgumentError(f"{place}: the golden file raised {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)


def _bound(function: Callable[..., Any], arguments: Arguments) -> Callable[[], Any]:
    """A function need not name the parameters that it has no use for, such as tile shapes."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    wanted = {name: value for name, value in arguments.items() if takes_all or name in parameters}
    return lambda: function(**wanted)


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and 0 <= float(value) < math.inf
