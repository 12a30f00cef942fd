"""Builds driver.c for a target and talks to it. Set CC to try another compiler, or sanitizers, on native targets."""

import atexit
import functools
import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tilec_runtime.build import cache
from tilec_runtime.build.digests import digest_of
from tilec_runtime.build.toolchain import INCLUDE_DIR

from . import kernels
from .vocabulary import OPS, STORAGE

HERE = Path(__file__).parent
INCLUDE = HERE.parents[2] / "runtime" / "tilec_runtime" / "include"
# Without -fwrapv, which the headers must not need.
FLAGS = ["-std=gnu11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", f"-I{INCLUDE}"]
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
KERNEL_NUMBERS = {name: number for number, name in enumerate(kernels.KERNELS)}
ARRAYS = 4


@dataclass(frozen=True)
class Target:
    name: str
    lanes: int
    registers: int
    x86_features: tuple[str, ...] = ()

    @property
    def flags(self):
        return [*FLAGS, *WARNINGS, f"-DTC_TARGET_{self.name.upper()}", *(f"-m{name}" for name in self.x86_features)]


AVX2_FEATURES = ("avx2", "fma", "f16c")
TARGETS = [
    Target("avx512", 16, 32, ("avx512f", "avx512dq", "avx512bw", "avx512vl", "bmi2", *AVX2_FEATURES)),
    Target("avx2", 8, 16, AVX2_FEATURES),
    Target("neon", 4, 32),
    Target("scalar", 1, 16),
]

on_every_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)


def is_emulated(target):
    return target.name == "neon" and platform.machine() not in ("aarch64", "arm64")


def toolchain(target):
    """The commands that compile and run for `target`. Skips the test if there are none."""
    if is_emulated(target):
        if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
            pytest.skip("NEON needs aarch64-linux-gnu-gcc and qemu-aarch64 on this host")
        return ["aarch64-linux-gnu-gcc"], ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    if missing := set(target.x86_features) - cpu_features():
        pytest.skip(f"this CPU lacks {', '.join(sorted(missing))}")
    return shlex.split(os.environ.get("CC", "cc")), []


@functools.cache
def cpu_features():
    cpuinfo = Path("/proc/cpuinfo")
    return set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()


@functools.cache
def executable(target):
    """The command that starts the driver, which all workers share through the run's cache."""
    compiler, emulator = toolchain(target)

    def build(driver):
        driver.with_name("kernels.inc").write_text(kernels.source())
        command = [*compiler, *target.flags, f"-I{driver.parent}", HERE / "driver.c", "-o", driver, "-lm"]
        subprocess.run(command, check=True)

    key = [
        *map(str, compiler),
        *target.flags,
        kernels.source(),
        (HERE / "driver.c").read_text(),
        digest_of(INCLUDE_DIR),
    ]
    return [*emulator, cache.fetch("driver", key, "driver", build)]


@functools.cache
def process(target):
    driver = subprocess.Popen(executable(target), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(driver.communicate)
    return driver


def run(target, kernel, *arrays, n=0, stride=0, count=0, origin=0, guard_in_front=False):
    """Returns the arrays as the kernel left them."""
    driver = process(target)
    sizes = [array.nbytes for array in arrays] + [0] * (ARRAYS - len(arrays))
    request = np.array([KERNEL_NUMBERS[kernel], guard_in_front, n, stride, count, origin, *sizes], np.int64)
    driver.stdin.write(b"".join(array.tobytes() for array in (request, *arrays)))
    driver.stdin.flush()
    replies = [driver.stdout.read(array.nbytes) for array in arrays]
    if sum(map(len, replies)) < sum(sizes):
        process.cache_clear()
        pytest.fail(f"{kernel} with n={n}, stride={stride} ended the driver with status {driver.wait()}")
    return [
        np.frombuffer(reply, array.dtype).reshape(array.shape) for reply, array in zip(replies, arrays, strict=True)
    ]


def run_elementwise(target, kernel, result, *operands):
    """Runs a looping kernel, with the operands padded to whole vectors."""
    count = len(operands[0])
    padded = count + -count % target.lanes
    arrays = [np.zeros(padded, STORAGE[result].dtype), *(np.resize(operand, padded) for operand in operands)]
    return run(target, kernel, *arrays, n=padded)[0][:count]


def apply(target, name, *operands):
    """The results of an op's vector form and of its scalar form."""
    return [run_elementwise(target, form + name, OPS[name].result, *operands) for form in ("v", "")]
