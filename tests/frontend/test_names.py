"""An op's entry makes it known everywhere."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilec
import tilec_runtime
from snippets import kernel, returning
from tilec.frontend.names import NAMES, SECTIONS


def test_python_sees_what_kernels_see():
    assert {name: getattr(tilec, name) for name in NAMES} == NAMES


def test_an_entry_is_a_builtin_a_method_and_the_counterpart_of_its_namesake_in_math():
    spellings = ["log10(x)", "tilec.log10(x)", "x.log10()", "math.log10(x)"]
    assert kernel(returning("x: Scalar()", spellings))(1000.0) == (3.0,) * 4


def test_no_name_is_entered_twice():
    names = [name for section in SECTIONS for name in section.ops]
    assert sorted(names) == sorted(set(names))


def test_a_type_checker_sees_every_name(tmp_path):
    pytest.importorskip("mypy")
    uses = (f"tilec.{name}, {name}\n" for name in tilec.__all__)
    (tmp_path / "user.py").write_text("import tilec\nfrom tilec import *\n" + "".join(uses))
    roots = os.pathsep.join(str(Path(package.__file__).parents[1]) for package in (tilec, tilec_runtime))
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = true\nfollow_imports = silent\n[mypy-torch.*,mpi4py.*]\nfollow_imports = skip\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "user.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": roots},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


total = v = np.ones(3)


def test_a_name_that_a_function_binds_is_local_all_through_it():
    @tilec.jit
    def squares(x):
        for i in range(len(x)):
            v = x[i]
            x[i] = v * v

    @tilec.jit
    def forgetful(x):
        for i in range(len(x)):
            total += x[i]  # noqa: F823
        return total

    squares.options(interpret=True)(x := np.arange(3.0))
    assert x.tolist() == [0, 1, 4]
    with pytest.raises(tilec.CompileError, match="`total` is used before it is bound"):
        forgetful(x)


def test_the_front_end_may_be_imported_while_max_is_replaced():
    script = """
import builtins, functools, math, numpy as np, tilec
kept = builtins.max, math.pow
builtins.max, math.pow = functools.partial(max), lambda a, b: a**b
k = tilec.loads("@jit\\ndef k(x): return x * max(1, math.pow(2, 3))").k.options(interpret=True)
builtins.max, math.pow = kept
print(k(np.ones(1))[0])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "8.0\n"
