"""tilec compiles a small tile language to threaded SIMD C.

    y = tilec.load("softmax").softmax(x)

The names of the language are exported too, for kernels written with `@tilec.jit`.
"""

from typing import TYPE_CHECKING

import tilec_runtime.platform  # noqa: F401  # First, as it says so if this system will not do.
from tilec.frontend.starred import STARRED
from tilec.api import (
    bench as bench,
    check as check,
    check_grad as check_grad,
    compile as compile,
    explain as explain,
    export as export,
    load as load,
    read_gguf as read_gguf,
    tune as tune,
)
from tilec.diagnostics import CompileError as CompileError
from tilec.formats.packing import pack as pack
from tilec.adapters import ADAPTERS as _ADAPTERS
from tilec.interop.torch.adapter import TorchAdapter as _TorchAdapter
from tilec.jit import migration as _migration
from tilec.jit.binding.packed import Packed as Packed
from tilec.jit.kernel import Kernel as Kernel, grad as grad, jit as jit, value_and_grad as value_and_grad
from tilec.jit.jacobians import jacobian as jacobian
from tilec.jit.numpy.kernel import njit as njit
from tilec.jit.program import Program as Program, loads as loads
from tilec.pickles import unpickle as unpickle
from tilec_runtime.errors import (
    ArgumentError as ArgumentError, Error as Error, KernelError as KernelError, ToolchainError as ToolchainError,
)  # fmt: skip

_ADAPTERS.append(_TorchAdapter())
_migration.install()

if TYPE_CHECKING:  # see language.py
    from tilec.language import *
    from tilec.models.model import Model as Model
else:
    __all__ = [
        "ArgumentError", "CompileError", "Error", "Kernel", "KernelError", "Program", "ToolchainError", "jit", "load",
        "loads", *STARRED,
    ]  # fmt: skip

    def __getattr__(name: str) -> object:
        """The ops are imported when one is first named, which a warm start of a `.tile` file never does."""
        from importlib import import_module, util

        if name == "Model":
            return import_module("tilec.models.model").Model
        if name == "language" or not (name.startswith("_") or util.find_spec(f"tilec.{name}")):
            with import_module("tilec.frontend.files").compile_lock:
                language = import_module("tilec.language")
            globals().update({each: getattr(language, each) for each in language.__all__})
        if name not in globals():
            raise AttributeError(f"module 'tilec' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        from tilec import language

        return sorted({*globals(), *language.__all__, "Model"})
