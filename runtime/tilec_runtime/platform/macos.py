"""The counterpart of linux.py. macOS binds no thread to a CPU, and has no quotas."""

import contextlib
import ctypes
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator

LIBRARY_SUFFIX = ".dylib"
# A kernel's calls to the launcher and the routines are bound when it is loaded, which Apple's linker must be told.
LINK_FLAGS: tuple[str, ...] = ("-shared", "-Wl,-undefined,dynamic_lookup")
PRELOAD = "DYLD_INSERT_LIBRARIES"
GCC_SANITIZER = "libasan.dylib"

_FEATURES = {
    "asimd": "neon",
    "asimddp": "arm.FEAT_DotProd",
    "avx2": "avx2_0",
    **{name: name for name in ("fma", "f16c", "bmi2", "avx512f", "avx512dq", "avx512bw", "avx512vl")},
}


@contextlib.contextmanager
def as_file(image: bytes) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(suffix=LIBRARY_SUFFIX) as file:
        file.write(image)
        file.flush()
        yield file.name


def clang_sanitizers() -> list[str]:
    return ["libclang_rt.asan_osx_dynamic.dylib"]


def features() -> frozenset[str]:
    return frozenset(feature for feature, name in _FEATURES.items() if _number(f"hw.optional.{name}"))


def model_name() -> str:
    return _text("machdep.cpu.brand_string") or platform.machine()


reported_name = model_name


def vendor_family_and_model() -> tuple[str, str, str]:
    return _text("machdep.cpu.vendor"), str(_number("machdep.cpu.family")), str(_number("machdep.cpu.model"))


def cache_sizes() -> tuple[int, int]:
    return _number("hw.l1dcachesize"), _number("hw.l2cachesize")


def own_cpus() -> set[int]:
    return set(range(os.cpu_count() or 1))


def launchers_cpus(is_of_rank: Callable[[str], bool]) -> set[int]:
    return own_cpus()


def is_forked() -> bool:
    """Always False, as it does not matter here: OpenMP is LLVM's, which survives a fork."""
    return False


def quotas() -> Iterator[int]:
    return iter(())


def ask_for_huge_pages(address: int, size: int) -> None:
    """Does nothing, as macOS has no way to ask."""


def _number(name: str) -> int:
    return int.from_bytes(_sysctl(name), sys.byteorder)


def _text(name: str) -> str:
    return _sysctl(name).rstrip(b"\0").decode()


def _sysctl(name: str) -> bytes:
    """The value of a sysctl, or nothing if this Mac does not know the name."""
    answer = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(answer))
    failed = ctypes.CDLL(None).sysctlbyname(name.encode(), answer, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else answer.raw[: size.value]
