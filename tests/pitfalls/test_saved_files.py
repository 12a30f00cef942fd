"""Programs and data as people save them, and the files that a program must not reach."""

import numpy as np
import pytest

import tilec
from snippets import assert_same, sample
from tilec.cli import main

PROGRAM = """from helpers import twice

@jit
def k(x):
    '''Doubles, and
    adds a row.'''
    for i in loop(1):
        x = twice(x) + \\
            x[0]  # the first
    return x
"""
HELPERS = "def twice(t):\n    return t * 2\n"
SAVED = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace("    ", "\t"),
    "no final newline": str.rstrip,
    "trailing spaces": lambda text: text.replace(":\n", ":  \n") + "   ",
    "non-ASCII": lambda text: text.replace("twice", "två_倍").replace("the first", "第一 — “é” */"),
}
X = sample((3, 19))


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("layout", [np.asfortranarray, lambda x: x.astype(">f4")], ids=["Fortran", "big-endian"])
def test_the_result_is_that_of_clean_files(tmp_path, save, layout):
    folder = tmp_path / "my kernels (é)"
    folder.mkdir()
    (folder / "my k.tile").write_bytes(save(PROGRAM).encode())
    (folder / "helpers.tile").write_bytes(save(HELPERS).encode())
    np.save(folder / "in put.npy", layout(X))
    how = [] if save is SAVED["non-ASCII"] else ["--interpret"]
    with pytest.raises(SystemExit, match="0"):
        main(["run", f"{folder}/my k.tile", f"x={folder}/in put.npy", "-o", f"{folder}/out put.npy", *how])
    assert_same(np.load(folder / "out put.npy"), X * 2 + X[0])


@pytest.mark.parametrize(
    "text",
    [
        "import os",
        "from os import system",
        "from beside import a",
        "from inner.other import a",
        "from .. import a",
        "a = open('beside.py')",
        "a = __import__('os')",
        "a = eval('1')",
        "a = getattr(1, 'real')",
        "a = ().__class__",
        "a = exp.__globals__",
        "a = (lambda: 0).scope",
        "a = math.__loader__",
        "a = tilec.load",
        "a = DT_FP32.numpy",
        "a = '{0.__class__}'.format(1)",
        "a = f'{exp.__globals__}'",
    ],
)
def test_a_program_reaches_no_python_object_and_no_other_file(tmp_path, text):
    (tmp_path / "inner").mkdir()
    for name, content in {"beside.py": "a = 1", "inner/other.tile": "a = 1", "k.tile": text}.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(tilec.CompileError, match=r"k\.tile:1:"):
        tilec.load(tmp_path / "k.tile")
