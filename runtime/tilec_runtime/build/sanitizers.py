"""AddressSanitizer and UBSan. They are on or off for a whole process, as their runtime must be loaded first of all."""

import os

from tilec_runtime.build import c_compiler
from tilec_runtime.platform import switches, system

_SWITCH = "TILEC_SANITIZE"
# Python frees little at exit, and a kernel reports by itself that there is no memory for its scratch.
_OPTIONS = "detect_leaks=0:allocator_may_return_null=1"


def are_on() -> bool:
    return switches.is_on(_SWITCH)


def environment() -> dict[str, str]:
    """The environment for a new process whose kernels are all built with the sanitizers."""
    return os.environ | {
        _SWITCH: "1",
        system.PRELOAD: f"{c_compiler.find().sanitizer_runtime()}:{os.environ.get(system.PRELOAD, '')}".strip(":"),
        "ASAN_OPTIONS": f"{_OPTIONS}:{os.environ.get('ASAN_OPTIONS', '')}",
    }
