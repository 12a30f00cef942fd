"""The instruction sets that tilec emits code for."""

import os
from dataclasses import dataclass

from tilec_runtime.errors import ArgumentError
from tilec_runtime.platform import cpu

CACHE_LINE = 64  # in bytes
_DOT_PRODUCTS = {
    ("matmul_i8", "avx512"): ("avx512_vnni", "-mavx512vnni"),
    ("matmul_i8", "avx2"): ("avx_vnni", "-mavxvnni"),
    ("matmul_i8", "neon"): ("asimddp", "-march=armv8.2-a+dotprod"),
    ("matmul_bf16", "avx512"): ("avx512_bf16", "-DTC_FAST_BF16"),
}
# An assembler may be older than its compiler, so it is tried on what each of those flags leads to.
INSTRUCTION_OF_FLAG = {
    "-mavx512vnni": "vpdpbusd %zmm0, %zmm0, %zmm0",
    "-mavxvnni": "{vex} vpdpbusd %ymm0, %ymm0, %ymm0",
    "-march=armv8.2-a+dotprod": "sdot v0.4s, v0.16b, v0.16b",
    "-DTC_FAST_BF16": "vdpbf16ps %zmm0, %zmm0, %zmm0",
    "-DTC_CONVERTS_BF16": "vcvtneps2bf16 %zmm0, %ymm0",
}


@dataclass(frozen=True)
class Target:
    name: str
    lanes: int
    """The fp32 values in one vector."""
    registers: int
    """The vector registers."""
    flags: tuple[str, ...]
    """What the C compiler needs to accept the target's intrinsics."""
    features: frozenset[str] = frozenset()
    """What the CPU needs to run them, as `cpu.features` names it."""

    def library_flags(self, library: str) -> tuple[str, ...]:
        """The flags that enable this CPU's dot product for a library of routines, if it has one that is faster."""
        like = "matmul_i8" if library.startswith("quantised_") else library
        feature, flag = _DOT_PRODUCTS.get((like, self.name), ("", ""))
        # Intel's bf16 dot product is slower than two fp32 multiply-adds.
        pays = library != "matmul_bf16" or cpu.vendor() == "AuthenticAMD"
        return (flag,) if feature in cpu.features() and pays else ()

    @property
    def kernel_flags(self) -> tuple[str, ...]:
        """The flags that let a kernel which stays on this CPU round to bf16 with its own instruction."""
        return ("-DTC_CONVERTS_BF16",) if self.name == "avx512" and "avx512_bf16" in cpu.features() else ()

    @property
    def macro(self) -> str:
        """The C macro that selects the target's header."""
        return f"TC_TARGET_{self.name.upper()}"


def _x86(name: str, lanes: int, registers: int, extensions: str) -> Target:
    features = extensions.split()
    return Target(name, lanes, registers, tuple(f"-m{feature}" for feature in features), frozenset(features))


TARGETS: dict[str, Target] = {
    target.name: target
    for target in (
        _x86("avx512", lanes=16, registers=32, extensions="avx512f avx512dq avx512bw avx512vl avx2 fma f16c bmi2"),
        _x86("avx2", lanes=8, registers=16, extensions="avx2 fma f16c"),
        Target("neon", lanes=4, registers=32, flags=(), features=frozenset({"asimd"})),
        Target("scalar", lanes=1, registers=16, flags=()),
    )
}


def available_targets() -> list[Target]:
    """The targets that this CPU runs, best first."""
    return [target for target in TARGETS.values() if target.features <= cpu.features()]


def resolve_target(name: str | None, *, runnable: bool = True) -> Target:
    """The target called `name`. None means TILEC_TARGET, else the best that this CPU runs."""
    origin = ""
    if name is None:
        name, origin = os.environ.get("TILEC_TARGET") or available_targets()[0].name, " (from TILEC_TARGET)"
    if name not in TARGETS:
        raise ArgumentError(f"unknown target {name!r}{origin}; the targets are {', '.join(TARGETS)}")
    target = TARGETS[name]
    if runnable and (missing := target.features - cpu.features()):
        raise ArgumentError(
            f"this CPU cannot run target {name!r}{origin}, as it lacks {', '.join(sorted(missing))}; "
            f"it runs {', '.join(available.name for available in available_targets())}"
        )
    return target


MOST_LANES = max(target.lanes for target in TARGETS.values())
