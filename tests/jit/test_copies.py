"""Copying and pickling kernels and programs."""

import copy
import importlib
import os
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilec

X = np.ones(3, np.float32)
MODULE = """
import math, tilec
from tilec import Scalar, amax

def helper(t):
    return t * 2

@tilec.jit
def decorated(x):
    return helper(x)

wrapped = tilec.jit(helper)
anonymous = tilec.jit(lambda x: decorated(x) * math.sqrt(1))

def make(gain):
    steps = [lambda t: tilec.relu(t) * gain]

    @tilec.jit
    def local(x, by: Scalar() = 1.0, depth=1):
        return local(x, by, depth - 1) if depth else steps[0](x) * amax(x) * by

    return local

class Layer:
    def __init__(self):
        self.gain, self.own = 2, make(2)

    @tilec.jit
    def scale(self, x):
        return x * self.gain
"""


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """Each doubles its argument. The `.tile` files are gone by the time that they are copied."""
    (tmp_path / "copied.py").write_text(MODULE)
    (tmp_path / "part.tile").write_text("GAIN = 2")
    (tmp_path / "main.tile").write_text("from part import GAIN\n@jit\ndef k(x):\n    return x * GAIN")
    monkeypatch.syspath_prepend(tmp_path)
    module, program = importlib.import_module("copied"), tilec.load(tmp_path / "main.tile")
    for file in tmp_path.glob("*.tile"):
        file.unlink()
    from_text = tilec.loads("@jit\ndef k(x):\n    return x * 2").k
    yield [
        program.k,
        from_text,
        module.decorated,
        module.wrapped,
        module.anonymous,
        module.make(2),
        module.Layer().scale,
    ]
    del sys.modules["copied"]


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled, lambda thing: pickled(pickled(thing))])
def test_a_kernel_that_has_run_is_copied_with_its_options(kernels, duplicate):
    for kernel in kernels:
        assert kernel(X)[0] == duplicate(kernel)(X)[0] == 2
        neon = kernel.options(target="neon", tiles=[32])
        assert duplicate(neon).emit(X) == neon.emit(X) != kernel.emit(X)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_programs_and_objects_that_hold_kernels_are_copied(kernels, duplicate):
    program, layer = tilec.load("subs"), sys.modules["copied"].Layer()
    assert program.subs(X, 1.0)[0] == duplicate(program).subs(X, 1.0)[0] == 0
    assert layer.own(X)[0] == 2
    other = duplicate(layer)
    other.gain = 3
    assert (layer.scale(X)[0], other.scale(X)[0], other.own(X)[0]) == (2, 3, 2)


def test_another_process_loads_them(kernels, tmp_path):
    script = (
        "import pickle, sys, numpy as np\nsys.path.append('.')\n"
        "print(*[k(np.ones(3))[0] for k in pickle.load(sys.stdin.buffer)])"
    )
    data = pickle.dumps([kernel.options(interpret=True) for kernel in kernels])
    paths = os.pathsep.join(sys.path)
    environment = os.environ | {"CC": "no-such-compiler", "PYTHONPATH": paths}
    done = subprocess.run([sys.executable, "-c", script], input=data, env=environment, capture_output=True, timeout=120)
    assert done.stdout.split() == [b"2.0"] * len(kernels), done.stderr


def globals_named_by(data):
    """Of a pickle, and of those inside it."""
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "GLOBAL":
            yield argument
        elif isinstance(argument, bytes) and argument.startswith(b"\x80") and argument.endswith(b"."):
            yield from globals_named_by(argument)


def test_a_pickle_names_nothing_of_tilecs_but_unpickle(kernels):
    packed = tilec.pack(np.eye(32, dtype=np.float32), bits=4)
    things = [
        *kernels,
        tilec.grad(kernels[0]),
        kernels[0].options(tiles=[8]),
        tilec.load("subs"),
        packed,
        tilec.DT_BF16,
    ]
    named = set(globals_named_by(pickle.dumps(things, 3)))
    assert {name for name in named if name.startswith("tilec")} == {"tilec unpickle"}
    assert "inspect Signature" in named  # which only the pickle of a function holds


def test_a_pickle_of_a_later_version_is_refused():
    restore, (version, *fields) = tilec.load("subs").subs.__reduce__()
    with pytest.raises(pickle.UnpicklingError, match="later tilec"):
        restore(version + 1, *fields)


def test_a_function_of_the_standard_library_is_pickled_by_name():
    gelu = tilec.gelu
    kernel = tilec.jit(lambda x: gelu(x)).options(interpret=True)
    assert pickled(kernel)(X)[0] == kernel(X)[0]


RELEASED = Path(__file__).with_name("released_pickles")


@pytest.mark.parametrize("duplicate", [lambda thing: thing, pickled])
def test_what_release_0e7ae58_pickled_still_loads(duplicate, monkeypatch):
    monkeypatch.syspath_prepend(RELEASED)
    things = duplicate(pickle.loads((RELEASED / "0e7ae58.pickle").read_bytes()))
    for kernel in [*things["doubling"], things["program"].k]:
        assert kernel.options(interpret=True)(X).tolist() == [2, 2, 2]
    for kernel in things["with options"]:
        assert (kernel.settings.threads, kernel.settings.tiles.vector, kernel(X)[0]) == (3, (32,), 2)
    assert things["gradient"].options(interpret=True)(X, X)[0] == 2
    assert tilec.grad(things["custom backward"], "x").options(interpret=True)(X, X)[0] == 5
    for matrix in things["packed"]:
        np.testing.assert_allclose(np.asarray(matrix), np.eye(32), atol=1e-3)
    assert things["dtype"] is tilec.DT_BF16


def test_a_released_pickle_loads_in_a_process_that_has_not_imported_tilec():
    script = "import pickle; print(pickle.load(open('0e7ae58.pickle', 'rb'))['program'])"
    done = subprocess.run([sys.executable, "-Bc", script], cwd=RELEASED, capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "<tilec program main.tile: k>", done.stderr
