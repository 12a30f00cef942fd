"""Loads the pickles of release 0e7ae58, which have no version and name the modules that tilec had then.

`pickle` imports each module that a pickle names, so those modules are entered in `sys.modules`, holding just the names
that such a pickle can contain. These classes were also pickled by name, and must keep their modules and their fields:
File, Source, Tiles, Derivation, Packing, Encoding, Tensor, Scalar and Axis, and the dtypes.
"""

from __future__ import annotations

import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

from tilec.frontend import files
from tilec.ir.packing import Encoding, Packing
from tilec.jit.binding.packed import Packed
from tilec.jit.kernel import BoundKernel, Kernel, jit
from tilec.jit.options import Options
from tilec.pickles import VERSION, unpickle

_RENAMED = {
    ("tilec.frontend.python", "Defined"): ("tilec.frontend.python.lookups", "Inlinable"),
    ("tilec.frontend.library", "Written"): ("tilec.frontend.library", "LibraryFunction"),
}


class _FunctionUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*_RENAMED.get((module, name), (module, name)))


class _FormerKernel:
    def __new__(cls, definition: files.TileFileFunction, options: Options) -> Any:
        return Kernel(definition, options)

    _derived = staticmethod(Kernel.derived)


def _from_name(module: str, qualified_name: str, options: Options) -> Any:
    return unpickle(VERSION, "kernel by name", module, qualified_name, options.as_data())


def _from_function(pickled: bytes, options: Options) -> Kernel:
    from tilec.jit import pickled_functions  # noqa: F401  # It registers the kinds that the bytes hold.

    return Kernel(_FunctionUnpickler(io.BytesIO(pickled)).load(), options)


def _stand_in(name: str, doc: str | None, source: Any, *others: Any) -> Any:
    return unpickle(VERSION, "function", name, doc, (source.name, source.text, source.first_line), *others)


def _packed(packing: Packing, data: Any) -> Packed:
    encoding = Encoding(*vars(packing.encoding).values())  # in the order of its fields, whatever they were called
    return Packed.copy_of(Packing(encoding, packing.rows, packing.columns), data)


def _as_now(kind: str) -> Callable[..., Any]:
    return lambda *fields: unpickle(VERSION, kind, *fields)


_FORMER_MODULES: dict[str, dict[str, Any]] = {
    "tilec.kernel": {
        "Kernel": _FormerKernel,
        "BoundKernel": BoundKernel,
        "jit": jit,
        "_from_name": _from_name,
        "_from_function": _from_function,
    },
    "tilec.program": {"_restored": _as_now("program")},
    "tilec.pickling": {
        "_stand_in": _stand_in,
        "_set_globals": _as_now("globals"),
        "_definition": _as_now("definition"),
    },
    "tilec.launch": {},
    "tilec.launch.options": {"Options": Options},
    "tilec.launch.packed": {"_restored": _packed},
}


def install() -> None:
    for name, members in _FORMER_MODULES.items():
        vars(sys.modules.setdefault(name, types.ModuleType(name, __doc__))).update(members)
    vars(files)["InFile"] = files.TileFileFunction
