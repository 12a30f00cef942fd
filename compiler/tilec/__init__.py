"""tilec compiles a small tile language to threaded SIMD C.

    y = tilec.load("softmax").softmax(x)

The names of the language are exported too, for kernels written with `@tilec.jit`.
"""

from typing import TYPE_CHECKING

from tilec.frontend.names import STARRED
from tilec.api import (
    bench as bench,
    check as check,
    check_grad as check_grad,
    explain as explain,
    export as export,
    tune as tune,
)
from tilec.diagnostics import CompileError as CompileError
from tilec.kernel import Kernel as Kernel, grad as grad, jit as jit
from tilec.language import *
from tilec.program import Program as Program, load as load, loads as loads
from tilec_runtime.errors import (
    ArgumentError as ArgumentError, Error as Error, KernelError as KernelError, ToolchainError as ToolchainError,
)  # fmt: skip

if not TYPE_CHECKING:  # see language.py
    __all__ = [
        "ArgumentError", "CompileError", "Error", "Kernel", "KernelError", "Program", "ToolchainError", "jit", "load",
        "loads", *STARRED,
    ]  # fmt: skip
