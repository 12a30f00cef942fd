"""A build is found again from all that it depends on, and from nothing less."""

import dataclasses
import os
import shutil
import subprocess
import sys
import types
import uuid
import warnings
from pathlib import Path

import numpy as np
import pytest

import tilec
import tilec_runtime
from tilec import pipeline
from tilec.frontend.staging import kernels
from tilec.frontend.syntax import parser
from tilec.ir.schedule import Schedule
from tilec.ir.signature import Tiles
from tilec.jit import tuning
from tilec.jit.cache import disk
from tilec.jit.options import Options
from tilec_runtime.build import cache, progress
from tilec_runtime.targets import available_targets

MAIN = """from helper import bump

@jit
def k(x, by=1, options=None):
    return bump(x) * by
"""
HELPER = "def bump(x):\n    return x + 1\n"
X = np.ones((3, 5), np.float32)


@pytest.fixture
def work(monkeypatch):
    """The kinds of compiling that have happened since it was last cleared."""
    done = set()
    for module, name in ((parser, "_grammar"), (kernels, "stage"), (pipeline, "generate")):
        real = getattr(module, name)

        def spy(*arguments, name=name, real=real, **keywords):
            done.add(name)
            return real(*arguments, **keywords)

        monkeypatch.setattr(module, name, spy)
    return done


@pytest.fixture
def folder(tmp_path, work):
    """With a program that has been built, and whose kernel is then found with no work."""
    (tmp_path / "main.tile").write_text(MAIN)
    (tmp_path / "helper.tile").write_text(HELPER)
    fresh(tmp_path)(X)
    work.clear()
    assert fresh(tmp_path)(np.ones((4, 7), np.float32)).sum() == 56 and not work
    return tmp_path


def fresh(folder):
    """It shares nothing in memory with earlier ones."""
    return tilec.load(folder / "main.tile").k


@pytest.mark.parametrize(("file", "old", "new"), [("main", "* by", "* by + 1"), ("helper", "+ 1", "+ 2")])
def test_an_edit_is_a_new_build(folder, file, old, new):
    path = folder / f"{file}.tile"
    path.write_text(path.read_text().replace(old, new))
    assert (fresh(folder)(X) == 3).all()


def test_a_file_that_comes_to_hide_a_bundled_one_is_noticed(tmp_path):
    (tmp_path / "main.tile").write_text("from subs import subs\n@jit\ndef k(x):\n    return subs(x, 1.0)\n")
    assert (fresh(tmp_path)(X) == 0).all()
    (tmp_path / "subs.tile").write_text("def subs(x, y):\n    return x + y\n")
    assert (fresh(tmp_path)(X) == 2).all()


CALLS = {
    "a constant": lambda k: k(X, 2),
    "its type": lambda k: k(X, 1.0),
    "a nested one": lambda k: k(X, options={"a": [1]}),
    "the dtype": lambda k: k(X.astype(np.float64)),
    "the rank": lambda k: k(X[0]),
    "an axis of size 1": lambda k: k(X[:1]),
    "the last stride": lambda k: k(X[:, ::2]),
    "the layout": lambda k: k(X[::2]),
    "a short axis": lambda k: k(np.ones((5000, 3), np.float32)),
    "the tiles": lambda k: k.options(tiles=[2, 2])(X),
    "the gradient": lambda k: tilec.grad(k)(X, grad_outputs=X),
}
if len(available_targets()) > 1:
    CALLS["the target"] = lambda k: k.options(target="scalar")(X)


@pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))
def test_another_kind_of_call_is_a_new_build_and_is_then_found(folder, work, call):
    first = call(fresh(folder))
    assert "generate" in work
    work.clear()
    np.testing.assert_array_equal(call(fresh(folder)), first)
    assert not work


def test_a_tuning_record_is_a_new_build(folder, work, monkeypatch):
    monkeypatch.setattr(tuning, "find", lambda *_: tuning.Record(Schedule(Tiles((1, 4))), 2.0))
    fresh(folder)(X)
    assert "generate" in work


@pytest.mark.parametrize("place", range(len(disk._VERSIONS)))
def test_another_version_of_what_compiles_is_a_new_build(folder, work, monkeypatch, place):
    versions = disk._VERSIONS
    monkeypatch.setattr(disk, "_VERSIONS", (*versions[:place], "another", *versions[place + 1 :]))
    fresh(folder)(X)
    assert work == {"_grammar", "stage", "generate"}


def test_another_c_compiler_builds_the_same_c_again(folder, work, monkeypatch):
    before = cache.entry_count()
    monkeypatch.setenv("CC", f"cc -DRUN_{uuid.uuid4().hex}")
    assert (fresh(folder)(X) == 2).all() and not work and cache.entry_count() > before


def test_the_number_of_ranks_is_a_new_build(monkeypatch):
    for size in (2, 3, 2):
        monkeypatch.setattr(Options, "group", types.SimpleNamespace(size=size, rank=0))
        assert (tilec.loads("@jit\ndef k(x):\n    return x * world_size()").k(X) == size).all()


def test_counts_that_are_compiled_in_are_new_builds():
    for rows in (4, 6, 4, 6):
        assert len(tilec.loads("@jit\ndef k(x):\n    return split(x, 2)").k(np.ones(rows))) == rows // 2


def test_a_damaged_record_is_made_again(folder, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_RECORD", name := uuid.uuid4().hex)  # Other tests and earlier runs share the cache.
    fresh(folder)(X)
    damaged = list(cache.directory().glob(f"*/*/{name}"))
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-9])
    assert len(damaged) == 3 and (fresh(folder)(X) == 2).all()


def test_errors_and_warnings_come_from_a_build_on_disk_too():
    source = "@jit\ndef k(x, y):\n    assert x[0] > 0, 'negative'\n    return x + y"
    for _ in range(2):
        with pytest.raises(tilec.KernelError, match=r"<string>:3:5: negative.*\n +assert"):
            tilec.loads(source).k(-X[0], X[0])
        with pytest.raises(tilec.ArgumentError, match=r"`y` has the shape \[4\]"):
            tilec.loads(source).k(X[0], X[0, :4])


@dataclasses.dataclass
class Config:
    gain: float
    unread: int = 0


def python_kernel(offset=1, settings=None, helper=lambda t: t):
    settings = settings or types.SimpleNamespace(inner=types.SimpleNamespace(power=1), factors=[1, 1])

    @tilec.jit
    def k(x, config):
        scale = settings.inner.power * settings.factors[1] * config.gain
        return helper(tilec.maximum(x, 0)) * scale + offset

    return k


def scaled(by):
    return lambda t: t * by


PYTHON_CALLS = {
    "a closure": (lambda: python_kernel(offset=2)(X, Config(1)), 3),
    "an attribute of an argument": (lambda: python_kernel()(X, Config(2)), 3),
    "a helper": (lambda: python_kernel(helper=lambda t: -t)(X, Config(1)), 0),
    "an op": (lambda: python_kernel(helper=tilec.neg)(X, Config(1)), 0),
    "a helper's closure": (lambda: [python_kernel(helper=scaled(n))(X, Config(1)) for n in (3, 4)][1], 5),
    **{
        name: (lambda settings=settings: python_kernel(settings=settings)(X, Config(1)), 4)
        for name, settings in {
            "a nested attribute": types.SimpleNamespace(inner=types.SimpleNamespace(power=3), factors=[1, 1]),
            "an item": types.SimpleNamespace(inner=types.SimpleNamespace(power=1), factors=[1, 3]),
        }.items()
    },
}


@pytest.mark.parametrize(("call", "expected"), PYTHON_CALLS.values(), ids=list(PYTHON_CALLS))
def test_all_that_a_python_kernel_reads_is_in_its_key(work, call, expected):
    assert (python_kernel()(X, Config(1)) == 2).all()
    assert (call() == expected).all()
    work.clear()
    assert (call() == expected).all() and (python_kernel()(X, Config(1, unread=5)) == 2).all() and not work


def test_a_kernel_from_disk_notices_changes_to_its_globals_and_its_arguments():
    settings = types.SimpleNamespace(inner=types.SimpleNamespace(power=7), factors=[1, 1])
    python_kernel(settings=settings)(X, Config(1))
    from_disk, config = python_kernel(settings=settings), Config(1)
    assert (from_disk(X, config) == 8).all()
    settings.inner.power, config.gain = 9, 2
    assert (from_disk(X, config) == 19).all()


def test_a_new_process_imports_no_compiler_until_tilec_itself_changes(tmp_path):
    for package in (tilec, tilec_runtime):
        shutil.copytree(Path(package.__file__).parent, tmp_path / package.__name__)
    script = """
import sys, numpy as np, tilec
y = tilec.loads("@jit\\ndef k(x):\\n    return x * 2").k(np.ones(3))
print(y[0], *sorted({"lark", "pycparser", "tilec.ops", "tilec.pipeline", "numpy.ma"} & sys.modules.keys()))
"""

    def run():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()

    run()
    assert run() == ["2.0"]
    with (tmp_path / "tilec/limits.py").open("a") as file:
        file.write("# Any change at all.\n")
    assert "tilec.pipeline" in run()


def test_nothing_is_recorded_once_tilec_has_changed_under_the_process(tmp_path, work, monkeypatch):
    monkeypatch.setattr(disk, "TILEC_DIGEST", "older")
    (tmp_path / "main.tile").write_text("@jit\ndef k(x):\n    return x")
    fresh(tmp_path)(X)
    work.clear()
    fresh(tmp_path)(X)
    assert "generate" in work


def test_a_long_build_says_what_it_is(tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr(progress, "listeners", [told.append])
    monkeypatch.setattr(progress, "PATIENCE", 0.001)
    with warnings.catch_warnings(action="error"):
        tilec.loads(f"@jit\ndef slow(x):\n    return x + {hash(tmp_path) % 10**6}").slow(X)
    assert set(told) == {"slow"}
