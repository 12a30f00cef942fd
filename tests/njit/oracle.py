"""Compares a call of an `njit` kernel with Python's own run of its function."""

import cmath
import copy
import itertools
import linecache
import math
import warnings

import numpy as np

import tilec

_numbers = itertools.count()


def copied(thing, memo=None):
    """Arrays keep their layouts, and what shared memory still does."""
    memo = {} if memo is None else memo
    if isinstance(thing, np.ndarray):
        if id(thing) not in memo:
            owner = thing
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            if owner is thing or not (owner.flags.forc and thing.size):
                memo[id(thing)] = thing.copy("K")
            else:
                offset = thing.ctypes.data - owner.ctypes.data
                memory = copied(owner, memo).ravel("K")
                memo[id(thing)] = np.ndarray(thing.shape, thing.dtype, memory, offset, thing.strides)
            if not thing.flags.writeable and owner is not thing:
                memo[id(thing)].flags.writeable = False
        return memo[id(thing)]
    if type(thing) in (list, tuple):
        return type(thing)(copied(item, memo) for item in thing)
    return {key: copied(item, memo) for key, item in thing.items()} if type(thing) is dict else copy.copy(thing)


def arrays_in(thing):
    if isinstance(thing, list | tuple | dict):
        return [array for item in (thing.values() if isinstance(thing, dict) else thing) for array in arrays_in(item)]
    return [thing] if isinstance(thing, np.ndarray) else []


def assert_same(ours, theirs, what, slack=1.0, layouts=True):
    if isinstance(theirs, list | tuple | dict):
        is_named = hasattr(theirs, "_fields")
        assert ours._fields == theirs._fields if is_named else type(ours) is type(theirs), f"{what}: {type(ours)}"
        assert len(ours) == len(theirs), f"{what}: {len(ours)} items, not {len(theirs)}"
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            assert_same(ours[key], theirs[key], f"{what}[{key!r}]", slack, layouts)
        return
    if isinstance(theirs, np.generic):
        assert isinstance(ours, np.generic), f"{what}: {ours!r}, not {theirs!r}"
    else:
        assert type(ours) is type(theirs), f"{what}: {type(ours)} {ours!r}, not {type(theirs)} {theirs!r}"
    a, b = np.asarray(ours), np.asarray(theirs)
    assert (a.dtype, a.shape) == (b.dtype, b.shape), f"{what}: {a.dtype} {a.shape}, not {b.dtype} {b.shape}"
    if b.dtype.kind in "fc":
        tolerance = (slack.get(b.real.dtype, 10) if isinstance(slack, dict) else slack) * {2: 2e-2, 4: 2e-5, 8: 1e-11}[
            b.real.itemsize
        ]
        scale = np.abs(b[np.isfinite(b)]).max(initial=1e-3)
        if b.dtype.kind == "c":  # Which part is NaN is not promised.
            a, b = (np.where(np.isfinite(x), x, np.nan) for x in (a, b))
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale, err_msg=what)
    else:
        np.testing.assert_array_equal(a, b, err_msg=what)
    if isinstance(theirs, np.ndarray) and layouts and b.size:
        assert ours.flags.writeable == theirs.flags.writeable, f"{what}: writeable is {ours.flags.writeable}"
        for flag in ("c_contiguous", "f_contiguous"):
            assert getattr(ours.flags, flag) or not getattr(theirs.flags, flag), f"{what} is not {flag}"


class UndefinedError(Exception):
    """NumPy has cast a float that a wide unsigned integer cannot hold, which its loops do in different ways."""


def outcome(function, arguments, keywords):
    arguments, keywords = copied((arguments, keywords))
    try:
        with warnings.catch_warnings(action="always", record=True) as caught:
            returned = function(*arguments, **keywords)
    except tilec.Error:
        raise
    except Exception as error:
        return None, error, None
    is_cast_badly = any("encountered in cast" in str(warning.message) for warning in caught)
    if is_cast_badly and any(
        array.dtype in (np.uint32, np.uint64) for array in arrays_in((returned, arguments, keywords))
    ):
        return None, UndefinedError(), None
    return returned, None, (arguments, keywords)


def _sharing(returned, given):
    results = arrays_in(returned)
    return [[np.shares_memory(a, b) for b in [*results[:k], *arrays_in(given)]] for k, a in enumerate(results[:16])]


def agrees(kernel, *arguments, slack=1.0, layouts=True, **keywords):
    """Asserts that results, writes, shared memory and exceptions are the same. Returns Python's exception, if any."""
    theirs, expected, written = outcome(kernel.py_func, arguments, keywords)
    if isinstance(expected, UndefinedError):
        return expected
    ours, raised, our_written = outcome(kernel, arguments, keywords)
    if expected or raised:
        if raised and not getattr(raised, "__notes__", None):  # a bug of ours, and not the function's
            raise raised
        assert type(raised) is type(expected), f"raises {raised!r}, not {expected!r}"
        return expected
    assert_same(ours, theirs, "the result", slack, layouts)
    assert_same(arrays_in(our_written), arrays_in(written), "the arguments", slack, layouts=False)
    assert _sharing(ours, our_written) == _sharing(theirs, written), "the results share memory differently"
    return None


def from_text(text, name="f", **names):
    """A kernel of a function that is given as text. Its lines go where IPython keeps a cell's."""
    path = f"<njit test {next(_numbers)}>"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    scope = {"np": np, "math": math, "cmath": cmath, "__name__": "cell", **names}
    exec(compile(text, path, "exec"), scope)
    return tilec.njit(scope[name])
