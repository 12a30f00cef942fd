"""Kernels written as Python functions."""

from __future__ import annotations

import enum
import importlib
import inspect
import linecache
import math
import types
from math import sqrt

import numpy as np
import pytest

import tilec
import tilec as pypto
from tilec import Scalar, Tensor, amax

X = np.arange(6, dtype=np.float32).reshape(2, 3)
CONFIG = types.SimpleNamespace(gain=np.float32(2), inner=types.SimpleNamespace(offsets=[1, 2]), dtype=np.float64)


class Mode(enum.Enum):
    PLAIN = 1
    NEGATED = 2


@tilec.jit
def shifted(x: Tensor(["M", "N"]), by: Scalar() = 1.0, bias: Tensor | None = None):
    """Subtracts each row's maximum."""
    y = x - amax(x, -1, keepdim=True) + by
    return y if bias is None else y + bias


def interpreted(kernel, *arguments):
    return kernel.options(interpret=True)(*arguments)


def test_a_function_is_compiled_and_keeps_its_description():
    assert shifted(X).tolist() == [[-1, 0, 1]] * 2
    assert shifted(X, by=2.0).tolist() == [[0, 1, 2]] * 2
    assert shifted.__doc__.startswith("Subtracts") and list(inspect.signature(shifted).parameters)[1] == "by"


def test_globals_closures_objects_and_other_kernels():
    width, negate = 3, lambda t: -t

    @pypto.jit()
    def kernel(x: Tensor([2, width]), mode=Mode.PLAIN):
        y = shifted(x, 0.0) * CONFIG.gain + sum(CONFIG.inner.offsets) * sqrt(4) + math.floor(np.pi)
        return pypto.cast(negate(y) if mode == Mode.NEGATED else y, CONFIG.dtype)

    assert interpreted(kernel, X).tolist() == [[5, 7, 9]] * 2
    assert interpreted(kernel, X, Mode.NEGATED).dtype == np.float64
    assert interpreted(kernel, X, Mode.NEGATED)[0, 0] == -5
    with pytest.raises(tilec.ArgumentError, match="must have size 3"):
        kernel(X[:, :2])


def test_lambdas_on_one_line_are_told_apart():
    kernels = [tilec.jit(lambda x: x + 1), tilec.jit(lambda x: (lambda y: y * 3)(x))]
    assert [interpreted(kernel, X)[1, 2] for kernel in kernels] == [6, 15]


def test_helpers_come_from_other_modules_and_errors_point_there(tmp_path, monkeypatch):
    (tmp_path / "jit_helpers.py").write_text(
        "STEP = 4\ndef up(t):\n    return t + STEP\ndef bad(t):\n    return t + no\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    helpers = importlib.import_module("jit_helpers")

    @tilec.jit
    def kernel(x, works):
        return helpers.up(x) if works else helpers.bad(x)

    assert interpreted(kernel, X, True)[0, 0] == 4
    with pytest.raises(tilec.CompileError, match=r"(?s)jit_helpers.py:5:16: `no` is not defined.*test_jit.py"):
        kernel(X, False)


def test_an_error_has_the_real_line_and_column():
    @tilec.jit
    def kernel(x):
        return x + X

    line = inspect.currentframe().f_lineno - 2
    with pytest.raises(tilec.CompileError, match=rf"test_jit.py:{line}:20: `X` is an array"):
        kernel(X)


def test_numpys_functions_are_refused():
    with pytest.raises(tilec.CompileError, match=r"`np.exp` cannot be called"):
        tilec.jit(lambda x: np.exp(x))(X)


def test_source_is_found_in_the_line_cache_as_ipython_keeps_it(monkeypatch):
    text, names = "def cell(x):\n    return x * 2\n", {"__name__": "__main__"}
    exec(compile(text, "<cell 1>", "exec"), names)
    with pytest.raises(tilec.CompileError, match=r"cannot find the source of cell\(\)"):
        tilec.jit(names["cell"])
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(keepends=True), "<cell 1>"))
    assert interpreted(tilec.jit(names["cell"]), X)[1, 2] == 10
