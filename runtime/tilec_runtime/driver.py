"""Loads a driver with its kernels, and runs its segments. include/tilec/driver.h is the other half."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tilec_runtime import launch
from tilec_runtime.build import toolchain
from tilec_runtime.build.toolchain import Image
from tilec_runtime.errors import KernelError
from tilec_runtime.targets import Target


class Binaries(NamedTuple):
    """All the native code that a driver needs."""

    target: Target
    flags: tuple[str, ...]
    """The `optional_flags` of the CPU that they were built on."""
    routines: tuple[str, ...]
    shared: list[Image]
    """One for each of `launch.shared_libraries(routines, target)`."""
    kernels: list[Image]
    driver: Image
    declarations: bytes
    """What `toolchain.declarations_module` gives for them."""


def optional_flags(target: Target, routines: Sequence[str]) -> tuple[str, ...]:
    """Those that enable the instructions beyond the target's own that this CPU has, and that such a driver uses."""
    return tuple(sorted({*target.kernel_flags, *(flag for name in routines for flag in target.library_flags(name))}))


class Driver:
    """Its libraries are unmapped with it."""

    def __init__(self, binaries: Binaries) -> None:
        toolchain.declarations_module(launch.DECLARATIONS, binaries.declarations)
        shared = launch.shared_libraries(binaries.routines, binaries.target)
        self._launcher, *_ = map(launch.open_shared, shared, binaries.shared)
        images = [binaries.driver, *binaries.kernels]
        self._own, *self._kernels = (toolchain.open_library(image, launch.DECLARATIONS) for image in images)
        self._ffi = toolchain.ffi_for(launch.DECLARATIONS)
        self._table = self._ffi.new("void *[]", [kernel.tc_functions[0] for kernel in self._kernels])

    def bind(
        self,
        segment: int,
        scalars: Sequence[float],
        operands: Sequence[launch.Operand],
        threads: launch.ThreadCount,
        *,
        is_frugal: bool = False,
    ) -> Callable[..., int]:
        """A function that runs a segment and gives its status. Threads may share it.

        It takes a handle for each operand, as `Entry.call` does, and perhaps the address of an int64 for each call, to
        which that adds its nanoseconds. If it `is_frugal`, it keeps no large scratch for the next call.
        """
        ffi, descriptor = self._ffi, launch.Descriptor(threads, [], operands)
        values = ffi.new("tc_value[]", [{"real" if isinstance(n, float) else "integer": n} for n in scalars])
        function, drive = ffi.cast("void **", self._own.tc_functions)[segment], self._launcher.tc_drive

        def run(handles: list[int], timers: int = 0) -> Any:
            nanoseconds = ffi.cast("int64_t *", timers) if timers else ffi.NULL
            return drive(
                descriptor.pointer, function, self._table, values, handles, len(handles), nanoseconds, is_frugal
            )

        return run


def failure(sites: Sequence[str]) -> BaseException:
    """Why the segment that this thread just ran stopped. `sites` names the layer of each of the driver's sites."""
    reason = launch.reason_for_stop()
    if not isinstance(reason, launch.FailureError):
        return reason
    return KernelError(f"in {sites[reason.site]}: {reason.message}" if reason.site >= 0 else reason.message)
