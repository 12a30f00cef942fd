"""NumPy functions, unchanged, beside NumPy itself and Numba with and without `parallel`."""

import inspect
import re
import secrets
import sys
import time
import types
import warnings
from functools import partial
from pathlib import Path

import numba
import numpy as np
from harness import Race, Row

import tilec

sys.path.append(str(Path(__file__).parents[1]))
from njit.oracle import arrays_in, assert_same, copied
from njit.samples import PROGRAMS, Inputs

MEAN_MUST, MEAN_AIM = 3.0, 6.0
LOOPS_MEAN_MUST, LOOPS_MEAN_AIM = 1.8, 3.0
MUSTS = {"many_sweeps": 1.8}
FIRST_CALL_SECONDS = 3.0
FIRST_CALLS = {}
"""By the function's name, the seconds that each compiler's first call took."""


def _by_numba(function, **options):
    """Numba needs a decorator on the helpers too."""
    names = function.__globals__
    helpers = [name for name in function.__code__.co_names if inspect.isfunction(names.get(name))]
    scope = names | {name: _by_numba(names[name], **options) for name in helpers}
    return numba.njit(types.FunctionType(function.__code__, scope, argdefs=function.__defaults__), **options)


def _with_prange(function):
    """With `prange` on each line that is marked `# threads`."""
    _, text = inspect.getsource(function).split("\n", 1)
    exec(re.sub(r"range(\(.*# threads)", r"numba.prange\1", text), scope := function.__globals__ | {"numba": numba})
    return scope[function.__name__]


def _renamed(function):
    """Under a name that no cache has."""
    name = f"{function.__name__}_{secrets.token_hex(4)}"
    return types.FunctionType(function.__code__, function.__globals__, name, function.__defaults__)


def _first_call(function, arguments):
    own, before = copied(arguments), time.perf_counter()
    return (function(*own), arrays_in(own)), time.perf_counter() - before


def _race(name):
    function, make_arguments = PROGRAMS[name]
    arguments = make_arguments(Inputs())
    is_loop = "loops" in _groups(function)  # Python would take minutes, so Numba stands for it.
    expected, _ = _first_call(numba.njit(function) if is_loop else function, arguments)
    ours = tilec.njit(_renamed(function))
    outcome, seconds = _first_call(ours, arguments)
    if is_loop and expected[0] is not None:  # Numba makes every number Python's own.
        np.testing.assert_allclose(outcome[0], expected[0], rtol=1e-9)
        outcome = expected[0], outcome[1]
    assert_same(outcome, expected, name, slack=100, layouts=False)
    FIRST_CALLS[name], contenders = {"tilec": seconds}, {} if is_loop else {"NumPy": function}
    for label, options in {"Numba": {}, "Numba parallel": {"parallel": True}}.items():
        source = _with_prange(function) if is_loop and options else function
        try:
            with warnings.catch_warnings(action="ignore"):
                outcome, seconds = _first_call(peer := _by_numba(source, **options), arguments)
            for theirs, wanted in zip(arrays_in(outcome), arrays_in(expected), strict=True):
                np.testing.assert_allclose(theirs, wanted, rtol=1e-3, atol=1e-5)
        except Exception:  # It cannot compile the function, or gives something else.
            continue
        contenders[label], FIRST_CALLS[name][label] = peer, seconds
    pairs = zip(arrays_in(arguments), expected[1], strict=True)
    written = [(array, array.copy()) for array, after in pairs if not np.array_equal(array, after)]

    def timed(contender):
        """Restoring what the function writes is counted on every side."""
        for array, original in written:
            array[...] = original
        contender(*arguments)
        return ()

    return Race(partial(timed, ours), {label: partial(timed, each) for label, each in contenders.items()})


def report_first_calls():
    times = {name: each["tilec"] for name, each in FIRST_CALLS.items()}
    late = [name for name, each in FIRST_CALLS.items() if each["tilec"] > max(FIRST_CALL_SECONDS, each.get("Numba", 0))]
    slowest = max(times, key=times.get)
    verdict = f"MISSES {FIRST_CALL_SECONDS} s: {', '.join(late)}" if late else f"meets {FIRST_CALL_SECONDS} s"
    median = np.median(list(times.values()))
    print(f"\nFirst calls of njit: median {median:.2f} s, and {times[slowest]:.2f} s for {slowest}; {verdict}")


def _groups(function):
    if function.__module__.endswith("loops"):
        return "loops", "loops-more" if function.__module__.endswith("more_loops") else "loops-first"
    return "numpy", "numpy-first" if function.__module__.endswith("first") else "numpy-more"


ROWS = [
    Row(f"njit {name}", partial(_race, name), MUSTS.get(name, 1.0), None, _groups(function))
    for name, (function, _) in PROGRAMS.items()
]
