"""A function's text is that of the code that was imported, whatever has happened to its file since."""

import importlib
import linecache
import sys

import numpy as np
import pytest

import tilec

ONE = np.ones(2, np.float32)
HELPERS = {
    "function": "def helper(t):\n    return t + 1\n",
    "lambda": "helper = lambda t: t + 1\n",
    "one of two lambdas": "other, helper = (lambda t: t + 7), (lambda t: t + 1)\n",
    "closure": "def make(n):\n    def inner(t):\n        return t * n + 1\n    return inner\nhelper = make(1)\n",
    "nested lambda": "def helper(t):\n    return (lambda u: u + 1)(t)\n",
    "method": "class A:\n    def helper(self, t):\n        __own = t + 1\n        return __own\nhelper = A().helper\n",
    "recursive": "if True:\n\tdef helper(t, n=1):\n\t\treturn helper(t, 0) if n else t + 1\n",
    "beside a dead import": "if False:\n    import t\ndef helper(t):\n    return t.abs() + 1\n",
    "using imports": "import math\nm = math\ndef helper(t):\n    return math.sqrt(1) * m.sqrt(1) * t + 1\n",
}
KERNEL = "import tilec\n@tilec.jit\ndef k(x):\n    return helper(x) * 2\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield lambda text, name="edited": (tmp_path / f"{name}.py").write_text(text)
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def run(kernel):
    return kernel.options(interpret=True)(ONE)[0]


@pytest.mark.parametrize("helper", HELPERS.values(), ids=HELPERS)
@pytest.mark.parametrize("own_file", [False, True])
def test_an_edited_helper_is_never_compiled(write, helper, own_file):
    write("from helpers import helper\n" + KERNEL)
    name, rest = ("helpers", "") if own_file else ("edited", KERNEL)
    write(helper + rest, name)
    module = importlib.import_module("edited")
    write(helper.replace("+ 1", "+ 100") + rest, name)
    if own_file:
        with pytest.raises(tilec.CompileError, match=r"helpers.py has changed since"):
            run(module.k)
    else:  # Decorating the kernel left its file in the line cache.
        assert run(module.k) == 4


@pytest.mark.parametrize("helper", HELPERS.values(), ids=HELPERS)
def test_an_edit_elsewhere_does_no_harm(write, helper):
    write(helper + KERNEL)
    module = importlib.import_module("edited")
    unfinished = "def broken(:\n" * ("lambda t" not in helper)
    write("def helper(t):\n    return t + 50\n" + helper + KERNEL + unfinished)
    linecache.clearcache()
    assert run(module.k) == 4


@pytest.mark.parametrize("edit", ["t + 1.0", "t - 1", "t + 1 +", "abs(t) + 1"])
def test_an_edit_before_decoration_is_refused(write, edit):
    write(HELPERS["function"])
    module = importlib.import_module("edited")
    write(HELPERS["function"].replace("t + 1", edit))
    with pytest.raises(tilec.CompileError, match=r"has changed since helper\(\)"):
        tilec.jit(module.helper)


def test_a_reload_gives_the_new_text_and_leaves_old_functions_the_old(write):
    write(HELPERS["function"] + KERNEL)
    module = importlib.import_module("edited")
    old_helper = module.helper
    write(HELPERS["function"].replace("+ 1", "+ 100") + KERNEL)
    assert run(importlib.reload(module).k) == 202
    with pytest.raises(tilec.CompileError, match="has changed"):
        tilec.jit(old_helper)


def test_asserts_that_pytest_has_rewritten():
    def helper(t):
        assert len(t) > 5, "too short"
        return t

    with pytest.raises(tilec.Error, match="too short"):
        run(tilec.jit(lambda x: helper(x)))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_may_name_what_only_the_type_checker_imports(write):
    write(
        "import tilec\ndef helper(t: NDArray[float]) -> Missing:\n    return t\n"
        "@tilec.jit\ndef k(x: tilec.Tensor([2]), by: tilec.Scalar() = 3, c: torch.dtype | None = None) -> NDArray:\n"
        "    return helper(x) * by\n"
    )
    kernel = importlib.import_module("edited").k
    assert run(kernel) == 3
    with pytest.raises(tilec.ArgumentError, match="must have size 2"):
        kernel(ONE[:1])
