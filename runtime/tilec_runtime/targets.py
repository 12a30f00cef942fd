"""The instruction sets that tilec emits code for."""

import os
from dataclasses import dataclass

from tilec_runtime import cpu
from tilec_runtime.errors import ArgumentError

_DOT_PRODUCTS = {
    "avx512": ("avx512_vnni", "-mavx512vnni"),
    "avx2": ("avx_vnni", "-mavxvnni"),
    "neon": ("asimddp", "-march=armv8.2-a+dotprod"),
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
    """What the CPU needs to run them, as `cpu.features` spells it."""

    @property
    def dot_product_flags(self) -> tuple[str, ...]:
        """What enables this CPU's int8 dot product, if it has one. Results are the same without it."""
        feature, flag = _DOT_PRODUCTS.get(self.name, ("", ""))
        return (flag,) if feature in cpu.features() else ()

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
