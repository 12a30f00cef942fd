"""tilec compiles a small tile language to threaded SIMD C.

    y = tilec.load("softmax").softmax(x)

The names of the language are exported too, for kernels written with `@tilec.jit`.
"""

from tilec import language
from tilec.diagnostics import CompileError
from tilec.kernel import Kernel, jit
from tilec.language import *  # noqa: F403
from tilec.program import Program, load, loads
from tilec_runtime.errors import ArgumentError, Error, KernelError, ToolchainError

__all__ = [
    "ArgumentError", "CompileError", "Error", "Kernel", "KernelError", "Program", "ToolchainError", "jit", "load",
    "loads",
]  # fmt: skip
__all__ += language.__all__
