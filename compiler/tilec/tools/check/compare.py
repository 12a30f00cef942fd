"""Decides whether a kernel's outcome agrees with a reference's, and says where it does not."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tilec.formats.arrays import Array, describe, dtype_name, is_inexact, same_bits
from tilec.ir.dtypes import DTYPES
from tilec.tools.calls import Arguments, Outcome, tensors_of


@dataclass(frozen=True)
class Tolerance:
    """Floats agree within `atol + rtol * |expected|`; None stands for the dtype's default. Integers must be equal."""

    rtol: float | None = None
    atol: float | None = None
    bitwise: bool = False
    """Zeros must have the same sign too."""


DEFAULT = Tolerance()
EXACT = Tolerance(rtol=0, atol=0)
BITWISE = Tolerance(rtol=0, atol=0, bitwise=True)

_DEFAULT_RTOL_AND_ATOL = {"fp64": (1e-12, 1e-12), "fp32": (1e-5, 1e-5), "fp16": (2e-3, 1e-4), "bf16": (1.6e-2, 1e-3)}


@dataclass(frozen=True)
class Comparison:
    mismatches: tuple[str, ...] = ()
    elements: int = 0
    largest_error: float = 0.0
    """Among finite values."""
    not_finite: tuple[str, ...] = ()
    """The results that hold nothing but NaN and infinities, as nearly any kernel's would for such arguments."""
    has_stray_nan: bool = False
    """Whether a wrong element is NaN or infinite."""

    @property
    def agrees(self) -> bool:
        return not self.mismatches

    @property
    def caveat(self) -> str | None:
        """Why the agreement says little, if it does."""
        if not self.elements:
            return "the check tests nothing, as there are no elements to compare"
        if self.not_finite:
            return f"the check tests nothing in {', '.join(self.not_finite)}, where every element is NaN or infinite"
        return None

    def __add__(self, other: "Comparison") -> "Comparison":
        return Comparison(
            self.mismatches + other.mismatches,
            self.elements + other.elements,
            max(self.largest_error, other.largest_error),
            self.not_finite + other.not_finite,
            self.has_stray_nan or other.has_stray_nan,
        )


def compare(actual: Outcome, expected: Outcome, arguments: Arguments, tolerance: Tolerance = DEFAULT) -> Comparison:
    """Compares the results, and every parameter that either side wrote."""
    if len(actual.results) != len(expected.results):
        counts = f"the kernel returns {len(actual.results)} results, expected {len(expected.results)}"
        hint = f"; a golden gives written parameters ({', '.join(actual.written)}) in a dict" if actual.written else ""
        return Comparison((counts + hint,))

    pairs = list(zip(actual.result_names(), actual.results, expected.results, strict=True))
    actual_tensors, expected_tensors = ({**side.unwritten, **side.written} for side in (actual, expected))
    for name in {**actual.written, **expected.written}:
        label = name if name in expected.written else f"{name} (written only by the kernel)"
        pairs.append((label, actual_tensors[name], expected_tensors[name]))

    floats = [array.dtype for array in tensors_of(arguments).values() if is_inexact(array.dtype)]
    precision = max(floats, key=_epsilon, default=np.dtype(np.float32))
    total = Comparison()
    for name, got, wanted in pairs:
        total += _compare_values(name, got, np.asarray(wanted), precision, tolerance)
    return total


def _compare_values(name: str, got: Any, expected: Array, precision: np.dtype[Any], tolerance: Tolerance) -> Comparison:
    """`precision` is the coarsest float dtype among the arguments: no more can be asked of a result."""
    actual = np.asarray(got)
    unlike = Comparison((f"{name} is {describe(actual)}, expected {describe(expected)}",))
    if actual.shape != expected.shape:
        return unlike

    if is_inexact(actual.dtype) and is_inexact(expected.dtype):
        if (is_complex := actual.dtype.kind == "c") != (expected.dtype.kind == "c"):
            return unlike
        single, double = map(np.dtype, "FD" if is_complex else "fd")
        if actual.ndim == 0:
            # A scalar comes back as a Python float, whatever it was computed in.
            held_in = double if _epsilon(precision) == _epsilon(double) else single
            judged_as = max(held_in, expected.dtype, key=_epsilon)
            return _compare_floats(name, _round(actual, judged_as), _round(expected, judged_as), tolerance)
        if expected.dtype == double and _epsilon(actual.dtype) <= _epsilon(precision):
            expected = _round(expected, actual.dtype)
        return _compare_floats(name, actual, expected, tolerance) if actual.dtype == expected.dtype else unlike

    integer_scalars = actual.ndim == 0 and actual.dtype.kind in "iu" and expected.dtype.kind in "iu"
    if actual.dtype != expected.dtype and not integer_scalars:
        return unlike
    error = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
    return _summarise(name, actual, expected, actual != expected, error, "integers must be equal")


def _compare_floats(name: str, actual: Array, expected: Array, tolerance: Tolerance) -> Comparison:
    with np.errstate(all="ignore"):
        got, wanted = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (actual, expected))
        finite = np.isfinite(got) & np.isfinite(wanted)
        equal = same_bits(actual, expected) if tolerance.bitwise else got == wanted
        equal = equal | (np.isnan(got) & np.isnan(wanted))
        error = np.where(equal, 0.0, np.where(finite, np.abs(got - wanted), np.inf))
        if tolerance.bitwise:
            return _summarise(name, actual, expected, ~equal, error, "bits must be equal")
        rtol, atol = _bounds(tolerance, expected.dtype, wanted)
        close = finite & (error <= atol + rtol * np.abs(wanted))
    return _summarise(name, actual, expected, ~(equal | close), error, f"rtol {rtol:.2g}, atol {atol:.2g}")


def _bounds(tolerance: Tolerance, dtype: np.dtype[Any], expected: Array) -> tuple[float, float]:
    rtol, atol = _DEFAULT_RTOL_AND_ATOL[DTYPES[dtype_name(dtype)].real.name]
    # A fixed atol would accept all zeros for a result that is small throughout.
    largest = float(np.max(np.abs(expected), where=np.isfinite(expected), initial=0))
    atol *= min(largest, 1) or 1
    # Maths functions may flush below the smallest normal of the type they work in, which fp16 never reaches.
    limits = ml_dtypes.finfo(dtype)
    atol = max(atol, float(limits.smallest_subnormal if dtype == np.float16 else limits.smallest_normal))
    return rtol if tolerance.rtol is None else tolerance.rtol, atol if tolerance.atol is None else tolerance.atol


def _summarise(name: str, actual: Array, expected: Array, wrong: Array, error: Array, rule: str) -> Comparison:
    largest_error = float(np.max(error, where=np.isfinite(error), initial=0))
    if not (count := np.count_nonzero(wrong)):
        says_nothing = actual.size and not np.isfinite(actual).any()
        return Comparison((), actual.size, largest_error, (name,) if says_nothing else ())
    worst = np.unravel_index(np.argmax(np.where(wrong, error, -1)), actual.shape)
    values = f"{_number(actual[worst])}, expected {_number(expected[worst])}"
    is_stray = bool((wrong & ~np.isfinite(actual)).any())
    if actual.ndim == 0:
        return Comparison((f"{name} is {values} ({rule})",), 1, largest_error, has_stray_nan=is_stray)
    mismatch = (
        f"{name}: {count} of {actual.size} elements differ ({rule}); "
        f"the worst, at {[int(index) for index in worst]}, is {values}"
    )
    return Comparison((mismatch,), actual.size, largest_error, has_stray_nan=is_stray)


def _number(value: np.generic) -> str:
    return str(value.astype(np.float32) if dtype_name(value.dtype) == "bf16" else value)


def _round(array: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def _epsilon(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).eps)
