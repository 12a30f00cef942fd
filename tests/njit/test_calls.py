"""What a call takes, when it builds, and the tools."""

import ctypes
import dataclasses
import os
import pickle
import re
import subprocess
import sys
import typing

import numpy as np
import pytest

import tilec
from njit.oracle import agrees, from_text

X = np.arange(6.0)
TABLE = np.arange(4.0)


@pytest.fixture
def builds(monkeypatch):
    """The names of the kernels that are compiled from here on."""
    from tilec.jit.cache import specialisation

    names, compile_variant = [], specialisation.compile_variant

    def counted(function, *others, **named):
        names.append(function.signature.name)
        return compile_variant(function, *others, **named)

    monkeypatch.setattr(specialisation, "compile_variant", counted)
    return names


@tilec.njit
def decay(x, rate=0.5, *, steps=3):
    path = np.zeros((steps + 1, len(x)))
    for step in range(steps):
        x = x - rate * np.roll(x, step)[::1]
        path[step + 1] = x
    return path[:: steps + 1], x


def test_new_numbers_and_sizes_build_nothing(builds):
    agrees(decay, X)
    builds.clear()
    for size, rate, steps in [(7, 0.25, 1), (9, -2.0, 5), (3, 1e-3, 2), (9, 0.1, 5)]:
        assert agrees(decay, np.arange(size * 1.0), rate, steps=steps) is None
    assert not builds


def test_a_wrong_call_is_pythons_type_error():
    for arguments, keywords in [((), {}), ((X, 1, 2), {}), ((X,), {"x": X}), ((X,), {"speed": 1})]:
        with pytest.raises(TypeError):
            decay(*arguments, **keywords)


@dataclasses.dataclass
class Settings:
    gain: float
    weights: np.ndarray
    mode: str = "sum"


class Summary(typing.NamedTuple):
    total: float
    count: int


def test_arrays_and_numbers_come_in_containers(builds):
    @tilec.njit
    def weigh(settings, extra, samples, reducer):
        total = reducer(settings.weights) * settings.gain + extra["by"][1] + sum(samples) + np.mean(samples)
        return Summary(total if settings.mode == "sum" else -total, len(samples))

    agrees(weigh, Settings(2.0, X), {"by": (1, 2.5)}, [0.5] * 40, np.sum)
    builds.clear()
    agrees(weigh, Settings(3.0, X + 1), {"by": (4, 0.5)}, [0.25] * 50, np.sum)
    assert not builds
    agrees(weigh, Settings(3.0, X, "less"), {"by": (4, 1j)}, [1, 2], np.max)


@pytest.mark.parametrize(
    "number",
    [
        True,
        3,
        -(2**40),
        2**70,
        0.1,
        1j,
        np.float32(0.1),
        np.uint64(2**63),
        np.int8(-3),
        np.complex64(1j),
        np.array(2.0),
    ],
)
def test_each_kind_of_number_keeps_its_type(number):
    assert (
        agrees(
            from_text("def f(x, n):\n    return n, -n, n / 2, x * n").options(interpret=True),
            X.astype(np.float32),
            number,
        )
        is None
    )


def test_arrays_in_globals_are_read_and_written_as_they_are_now():
    tables = {"gain": np.ones(4)}
    kernel = from_text(
        "def f(x):\n    COUNTS[0] += 1\n    return x[:4] * TABLE * TABLES['gain']",
        TABLE=TABLE.copy(),
        TABLES=tables,
        COUNTS=np.zeros(1),
    )
    names = kernel.py_func.__globals__
    changes = [
        lambda: None,
        lambda: names["TABLE"].fill(2),
        lambda: names.update(TABLE=np.full(4, 3.0)),
        lambda: tables.update(gain=np.full(4, 5.0)),
        lambda: names.update(TABLE=np.arange(8).reshape(2, 4)),
        lambda: names["TABLE"].resize((2, 1, 4)),
        lambda: names.update(TABLE=np.float32(2)),
    ]
    for change in changes:
        change()
        assert agrees(kernel, X) is None
    assert names["COUNTS"][0] == 2 * len(changes)


def test_arguments_with_rules_of_their_own_are_refused():
    kernel = from_text("def f(x, y):\n    x += y")
    with pytest.raises(tilec.ArgumentError, match="MaskedArray"):
        kernel(np.ma.array(X), 1)
    x = X.copy()
    kernel(x[:3], x[3:])
    with pytest.raises(tilec.ArgumentError, match="shares memory"):
        kernel(x[:3], x[1:4])
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kernel(x[:3], x[3:])


def test_a_list_that_the_function_did_not_make_is_not_changed():
    with pytest.raises(tilec.CompileError, match="has made itself"):
        from_text("def f(log):\n    log.append(1)")([])


def test_numbas_spelling_works():
    numba = pytest.importorskip("numba")

    @numba.njit
    def square(x):
        return x * x

    @tilec.njit(parallel=True, cache=True)
    def total(x):
        s = 0.0
        for i in numba.prange(len(x)):
            s += square(x[i])
        return s

    assert total(X) == total.py_func(X) == 55


def test_the_two_languages_do_not_call_each_other():
    tile = tilec.jit(lambda x: x + 1)
    with pytest.raises(tilec.CompileError, match="cannot call"):
        tilec.njit(lambda x: tile(x))(X)
    with pytest.raises(tilec.CompileError, match="follows NumPy's rules"):
        tilec.jit(lambda x: decay(x))(X)


def test_a_kernel_is_pickled():
    for kernel in (decay, decay.options(threads=1), tilec.njit(lambda x: np.flip(x))):
        assert agrees(pickle.loads(pickle.dumps(kernel)), X) is None


def spring(x, stiffness, steps):
    v, kept = np.zeros_like(x), []
    for _ in range(steps):
        v -= stiffness * np.diff(x, append=TABLE[:1]) * np.abs(x[x > 1]).mean()
        x = x + 0.1 * v
        x[0] = 0
        kept.append(np.sin(x[-1]))
    return np.sum(np.sqrt(x[x > 0.3])), np.array(kept)


def test_the_tools_take_it(tmp_path, capsys):
    kernel = tilec.njit(spring)
    tilec.check(kernel, X + 0.5, 0.1, 3)
    tilec.check_grad(kernel, X + 0.5, 0.1, 3)
    tilec.explain(kernel, X, 0.1, 3, html=tmp_path / "page.html")
    assert tilec.bench(kernel, X, 0.1, 3, seconds=0.01) > 0
    said = capsys.readouterr().out
    assert "np.diff" in said and "golden" in said
    with pytest.raises(tilec.KernelError, match="mismatch"):
        tilec.check(kernel, X, 0.1, 3, golden=lambda x, stiffness, steps: spring(x, 0.2, steps))


def test_a_gradient_is_taken_for_a_number():
    kernel = from_text("def f(x, rate):\n    return np.exp(-rate * x).sum()")
    assert tilec.grad(kernel, "rate")(X, 0.5) == pytest.approx(np.sum(-X * np.exp(-0.5 * X)))


def test_an_export_runs_without_python(tmp_path):
    tilec.export(from_text("def f(x, k):\n    x[k] = 0\n    return x[x > 2].sum()"), X, 4, output=tmp_path)
    flags = (tmp_path / "f.h").read_text().split("cc ")[1].split(" -c ")[0].split()
    subprocess.run(["cc", *flags, "-shared", "-fPIC", "f.c", "-o", "f.so", "-lm"], cwd=tmp_path, check=True)
    x, total = np.arange(9.0), ctypes.c_double()
    status = ctypes.CDLL(str(tmp_path / "f.so")).tilec_f(
        ctypes.c_void_p(x.ctypes.data), ctypes.c_int64(9), ctypes.c_int64(8), ctypes.byref(total), 1
    )
    assert (status, total.value, x[8]) == (0, 25, 0)


def test_a_new_process_compiles_nothing(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, numpy as np, tilec\n"
        "SCALE = np.arange(3.0)\n"
        "@tilec.njit\n"
        "def f(x):\n"
        "    return (x * SCALE)[::-1], np.linalg.norm(x)\n"
        "print(f(np.ones(3))[0].tolist(), 'tilec.pipeline' in sys.modules or "
        "'tilec.frontend.numpy.evaluator' in sys.modules)\n"
    )
    said = [
        subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True).stdout
        for _ in range(2)
    ]
    assert said == ["[2.0, 1.0, 0.0] True\n", "[2.0, 1.0, 0.0] False\n"]


def test_a_cell_that_is_run_again_takes_effect(tmp_path):
    pytest.importorskip("IPython")
    cells = [
        "import numpy as np, tilec",
        "def helper(x): return x + 1",
        "@tilec.njit\ndef f(x):\n    return helper(x) * GAIN",
        "GAIN = 2",
        "print(f(np.ones(1)))",
        "def helper(x): return x + 2",
        "print(f(np.ones(1)))",
        "GAIN = np.array([10.0])",
        "print(f(np.ones(1)))",
        "@tilec.njit\ndef f(x):\n    return -helper(x)",
        "print(f(np.ones(1)))",
    ]
    script = (
        "from IPython import InteractiveShell\n"
        f"for cell in {cells!r}: InteractiveShell.instance().run_cell(cell, True).raise_error()"
    )
    ran = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | {"IPYTHONDIR": str(tmp_path)}
    )
    assert ran.stdout.split() == ["[4.]", "[6.]", "[30.]", "[-3.]"], ran.stderr


def test_the_interior_of_a_periodic_or_clamped_loop_loads_neighbours_directly():
    kernel = from_text(
        "def f(x, y):\n"
        "    for i in range(len(x)):\n"
        "        y[i] = x[(i + 1) % len(x)] + x[max(i - 2, 0)] + x[min(i + 3, len(x) - 1)]\n"
    )
    for count in (5000, 4, 2, 1, 0):
        agrees(kernel, np.arange(count) ** 2.0, np.zeros(count))
    loops = kernel.emit(np.ones(5000), np.ones(5000), stage="fuse")
    assert all(re.search(rf"x\[i\.?\d* {step}\]", loops) for step in (r"\+ 1", "- 2", r"\+ 3"))


def test_work_after_an_early_return_stays_after_it():
    kernel = from_text("def f(x):\n    if x[0] > 0:\n        return x[0]\n    return np.sort(x)[1]\n")
    loops = kernel.emit(np.ones(9), stage="nests")
    assert loops.index("break") < loops.index("tc_order")


def test_the_first_of_two_errors_is_raised_though_loops_are_fused_round_them():
    kernel = from_text(
        "def f(x, k):\n"
        "    copy = x.copy()\n"
        "    for _ in x:\n"
        "        raise ValueError\n"
        "    if k:\n"
        "        raise KeyError\n"
        "    return np.array([copy])\n"
    )
    assert isinstance(agrees(kernel, np.ones(5), 1), ValueError)


def test_a_uint64_divided_by_zero_gives_zero():
    a, b = np.array([0, 7, 2**63 + 1, 2**64 - 1, 9], np.uint64), np.array([0, 0, 0, 0, 2], np.uint64)
    assert agrees(from_text("def f(a, b):\n    return a // b, a % b, np.fmod(a, b)\n"), a, b) is None
