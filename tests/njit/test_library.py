"""Each function that a NumPy function may call, against NumPy's own, over generated arguments."""

import ast
import functools
import inspect
import itertools
import operator
import re
import zlib
from pathlib import Path

import numpy as np
import pytest

import tilec
from njit.arguments import DTYPES, NAMES, arguments, array
from njit.oracle import agrees, from_text
from tilec.frontend.numpy import library
from tilec.frontend.numpy.formulas import FORMULAS

TEXT = Path(__file__).with_name("calls.txt").read_text(encoding="utf-8")
CALLS = [line for line in TEXT.splitlines() if line and not line.startswith("#")]
MODULES = {"functools": functools, "itertools": itertools, "operator": operator}
# What the manual lists as refused, and these arguments run into.
REFUSALS = re.compile(
    "complex numbers have no order|no one order|takes? real numbers|not supported|does not take|needs two"
    "|may or may not share memory"
)


def kernel_of(line, *, in_a_loop=False):
    tree = ast.parse(line)
    bound = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    names = sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} & set(NAMES) - bound)
    body = f"return {line}" if len(tree.body) == 1 and isinstance(tree.body[0], ast.Expr) else line
    text = f"def f({', '.join(names)}):\n    {body}\n"
    if in_a_loop:
        text = text.replace("def f", "def g", 1) + (
            f"def f({', '.join([*names, 'once=np.int64(1)'])}):\n"
            f"    while True:\n        if once:\n            return g({', '.join(names)})\n"
        )
    return from_text(text, **MODULES), names


def compare(kernel, values):
    """Whether it was compared on a result, and not on an exception or a refusal."""
    slack = 1e6 if any(np.result_type(x) in (np.float32, np.complex64) for x in values.values()) else 10
    try:
        return agrees(kernel, slack={np.dtype(float): slack}, **values) is None
    except tilec.Error as refusal:
        if not REFUSALS.search(str(refusal)):
            raise
        return False


def sweep(line, seeds, *, in_a_loop=False, **options):
    kernel, names = kernel_of(line, in_a_loop=in_a_loop)
    kernel, compared = kernel.options(**options), 0
    for seed in seeds:
        values = {name: value for name, value in arguments([zlib.crc32(line.encode()), seed]).items() if name in names}
        try:
            compared += compare(kernel, values)
        except Exception as error:
            error.add_note(f"with the seed {seed}: {values}")
            raise
    return compared


@pytest.mark.filterwarnings("ignore:.*has been built")
@pytest.mark.parametrize("line", CALLS)
def test_call_agrees_with_numpy(line, pytestconfig):
    sweep(line, range(40 if pytestconfig.getoption("exhaustive") else 4), interpret=True)


@pytest.mark.parametrize("line", CALLS)
def test_call_agrees_with_numpy_in_a_run_time_loop(line):
    sweep(line, [50], in_a_loop=True, interpret=True)


@pytest.mark.parametrize(
    "line", [pytest.param(line, marks=[pytest.mark.exhaustive] * (k % 12 > 0)) for k, line in enumerate(CALLS)]
)
def test_compiled_call_agrees_with_numpy(line, pytestconfig):
    sweep(line, range(100, 103 if pytestconfig.getoption("exhaustive") else 101))


@pytest.mark.filterwarnings("ignore:.*has been built")
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", sorted(FORMULAS))
def test_ufunc_agrees_with_numpy(name, is_compiled, pytestconfig):
    ufunc, random = getattr(np, name), np.random.default_rng(zlib.crc32(name.encode()))
    operands = ", ".join("ab"[: ufunc.nin])
    scalars = ", ".join(f"{operand}[0]" for operand in "ab"[: ufunc.nin])
    kernel = from_text(f"def f({operands}):\n    return np.{name}({operands}), np.{name}({scalars})\n")
    kernel, dtypes, compared = kernel.options(interpret=not is_compiled), [*dict.fromkeys(DTYPES), np.float16], 0
    for dtype in dtypes:
        other = np.int32 if name == "ldexp" else dtype if random.random() < 0.6 else random.choice(dtypes)
        values = {"a": array(random, (37,), dtype), "b": array(random, (37,), other)}
        if name == "reciprocal" and np.dtype(dtype).kind in "biu":  # That of 0 is undefined.
            values["a"] = np.where(values["a"] == 0, dtype(1), values["a"])
        compared += compare(kernel, dict(list(values.items())[: ufunc.nin]))
    assert compared


@pytest.mark.parametrize(
    "call",
    [
        "np.median(a), np.nanmedian(a), np.nanpercentile(a, [0, 3, 50, 100])",
        "np.unique(a, return_counts=True)",
        "np.searchsorted(np.sort(a), a), np.searchsorted(np.sort(a), np.sort(a), 'right')",
    ],
)
def test_the_methods_for_long_vectors_agree_with_numpy(call):
    kernel, random, count = from_text(f"def f(a):\n    return {call}\n"), np.random.default_rng(0), 40_960
    noise, integers = random.normal(size=count), random.integers(-90, 90, count)
    misleading, with_gaps = np.where(np.arange(count) % 10, noise, 99), np.where(noise > 1, np.nan, noise)
    for a in (noise, misleading, with_gaps, noise * np.nan, noise.round(), integers, integers << 40, integers + 2**62):
        assert agrees(kernel, a) is None


def test_every_function_is_among_the_calls():
    names = {*library.WRITTEN, *library.PRIMITIVES} - {"builtins.print"}
    spelt = {
        name: re.sub(r"^(builtins\.|ndarray)", "", name).replace("numpy.", "np.") for name in names if name[0] != "_"
    }
    assert not sorted(name for name, text in spelt.items() if not re.search(rf"{re.escape(text)}[(,]", TEXT))


@pytest.mark.parametrize("name", sorted(name for name in library.WRITTEN if name.startswith("numpy.")))
def test_parameters_are_numpys_and_none_is_ignored(name):
    function = library.function(name)
    ours = function.signature.parameters
    read = {node.id for node in ast.walk(function.node) if isinstance(node, ast.Name)}
    # These choose among ways to the same result, or concern subclasses, which are refused.
    assert not ours.keys() - read - {"kind", "stable", "subok", "assume_unique"}
    try:
        theirs = inspect.signature(operator.attrgetter(name.removeprefix("numpy."))(np)).parameters
    except (ValueError, AttributeError):
        return  # This NumPy has no signature for it.
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in theirs.values()) and np.__version__ >= "2.4":
        positional = [
            parameter.name for parameter in ours.values() if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        ]
        assert positional == list(theirs)[: len(positional)]
        assert ours.keys() <= theirs.keys() | {"start"}
