"""Running a few lines of the tile language from a test, and comparing what comes back."""

import ctypes
import itertools
import mmap
import textwrap
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import tilec
from tilec_runtime.targets import available_targets

BF16 = ml_dtypes.bfloat16
FLOATS = [np.float64, np.float32, np.float16, BF16]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32]
DTYPES = [*FLOATS, *INTEGERS, np.bool_]
ONE_OF_EACH_KIND = [np.float64, np.float32, BF16, np.int8, np.uint32, np.bool_]
INTERPRET = {"interpret": True}
_PROT_NONE = 0


@cache
def _load(source):
    return tilec.loads(textwrap.dedent(source).lstrip("\n"))


def kernel(source, backend=INTERPRET):
    """The kernel named `k`."""
    return _load(source).k.options(**backend)


def returning(parameters, expressions, prelude=""):
    """The source of a kernel `k` that runs one line and returns a tuple."""
    return f"@jit\ndef k({parameters}):\n    {prelude}\n    return ({', '.join(expressions)},)\n"


def dtype_name(dtype):
    return np.dtype(dtype).name


def for_dtypes(dtypes, compiled=DTYPES):
    """Parametrises `dtype` and `backend`. Builds are slow, so only fp32 meets every target; the rest take turns."""
    targets = [target.name for target in available_targets()]
    turns = itertools.cycle([name for name in targets if name != "scalar"] or targets)
    cases = []
    for dtype in dtypes:
        cases.append(pytest.param(dtype, INTERPRET, id=f"interpreter-{dtype_name(dtype)}"))
        usual = targets if dtype is np.float32 else [next(turns)] if dtype in compiled else []
        for name in targets:
            marks = () if name in usual else pytest.mark.exhaustive
            cases.append(pytest.param(dtype, {"target": name}, id=f"{name}-{dtype_name(dtype)}", marks=marks))
    return pytest.mark.parametrize(("dtype", "backend"), cases)


def is_float(dtype):
    return np.dtype(dtype).type in FLOATS


def sample(shape, dtype=np.float32, seed=0):
    """Floats are quarters, so that short sums and products of them are exact. Integers span their range."""
    rng = np.random.default_rng(seed)
    if is_float(dtype):
        return (rng.integers(-16, 17, shape) / 4).astype(dtype)
    low, high = (0, 1) if dtype is np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rng.integers(low, high, shape, np.uint64 if dtype is np.uint64 else np.int64, endpoint=True).astype(dtype)


def assert_same(actual, expected, what="", ulps=0):
    """The same dtype, shape and values. NaN equals NaN; with no `ulps`, zeros must agree in sign."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    if not is_float(expected.dtype):
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    info = ml_dtypes.finfo(expected.dtype)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    tolerance = {"rtol": ulps * float(info.eps), "atol": float(info.smallest_normal) if ulps else 0}
    np.testing.assert_allclose(actual, expected, **tolerance, err_msg=what)
    if not ulps:
        np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]), err_msg=what)


def assert_all_same(results, expected):
    """`expected` maps each returned expression to its value."""
    for result, (expression, value) in zip(results, expected.items(), strict=True):
        assert_same(result, value, expression)


def guarded(array, side):
    """A copy with the same strides, whose "first" or "last" byte is next to a page that may not be touched."""
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    room = -((low - high) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (memory, memory[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), mmap.PAGESIZE, _PROT_NONE) == 0
    start = mmap.PAGESIZE + (room - (high - low) if side == "last" else 0)
    copy = np.ndarray(array.shape, array.dtype, memory, start + array.ctypes.data - low, array.strides)
    copy[...] = array
    return copy
