"""The grammar is a subset of Python's, so Python's parser is the reference."""

import ast
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.mutate import structure
from tilec.diagnostics import CompileError
from tilec.frontend.syntax.parser import parse
from tilec.frontend.syntax.reading import read_source

EXPRESSIONS = r"""
10 - 4 - 3
8 / 4 / 2
-2 ** 2 ** -x
a | b ^ c & d << 1 + e * ~f @ g // h % i
not a == b and c or not not d
a < b <= c != d is not e not in f in g is h
a if b else c if d else e
lambda a, b: a + b
lambda: 0
x[1], x[1:], x[:2], x[::3], x[1:2:3], x[:], x[::], x[1::], x[:2:], x[a, ..., None, :], x[a,]
f(), f(a,), f(a, *b, c, d=1, **e), f(a for a in b), a.b.c(d)[e]
(), (a,), (a), (a, *b), [], [a,], [*a, b], {}, {a: b, c: d,}
[a for a, (b, c) in d if e if f for g in h], {a: b for a in c}, (a for *a, b in c)
0, 1_000, 0x_fF, 0o17, 0b11, 1., .5, 1e-12, 1.5E+3, 1_0.0_1
None, True, False, ...
"a" 'b', "\n\"", r'\d', '''a'b''', "", "#"
f"{a} and {b[0]:.2f}{c}.", f""
loop_n + iffy + not_x + in_ + lambda_ + Nonesuch + format + 行数 + ﬁ
""".strip().split("\n")

PROGRAMS = [
    "a = b = c, d = e",
    "a, *b = c; [d, e] = f;",
    "a: int = 1",
    "a[i] += 1; b //= 2; c **= 3; d >>= 4; e @= f; g ^= h",
    "import tilec as t, math\nfrom a import b as c, d\nfrom a import (b, c,)\nfrom a import *",
    "@jit\n\n@other(1)\ndef f(a, b: T([1]) = 2, *c, d, e=3) -> None:\n    '''Doc\n    string.'''\n    return",
    "def f(a, *, b,): return a, b",
    "def f(a, b=1, /, c=2, *, d): pass\ndef g(a, /,): return lambda a, /, b: a / b",
    "if a: b\nelif c:\n  d\nelif e: f\nelse:\n      g",
    "if a:\n  b\nelse:\n  if c:\n    d",
    "for a, b in c, d:\n  while e:\n    break\n  continue\npass",
    "assert a\nassert a, 'b'",
    "if a:\r\n\tb\r\n\tif c:\r\n\t\td\r\ne",
    "# only\n\n   # comments",
    "if a:  # why\n\n# margin\n    b\n        # deeper\n    c   \n  \n",
    "a = [1,  # one\n\n  2,\n]\nb = 1 + \\\n   2",
    "",
]


def assert_parsed_as_python(text):
    assert structure(parse(read_source("t.tile", text))) == structure(ast.parse(text))


@pytest.mark.parametrize("text", EXPRESSIONS + PROGRAMS)
def test_the_tree_is_pythons(text):
    assert_parsed_as_python(text)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("programs/**/*.tile")), ids=lambda path: path.stem
)
def test_bundled_programs_parse_as_python(path):
    assert_parsed_as_python(path.read_text())


@pytest.mark.parametrize("parameters", ["/", "/, a", "a, /, b, /", "*a, /", "a, *, /, b"])
def test_a_misplaced_slash_is_named(parameters):
    with pytest.raises(CompileError, match="misplaced /"):
        parse(read_source("t.tile", f"def f({parameters}): pass"))


def test_a_byte_order_mark_is_skipped():
    assert ast.unparse(parse(read_source("t.tile", "\ufeffa = 1"))) == "a = 1"


TOKENS = "a b 1 2.5 's' ( ) [ ] { } , : . = + - * ** < == += not and in is if else for lambda def return".split()  # noqa: SIM905


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from([*TOKENS, "\n", "\n  "]), max_size=8))
def test_any_text_is_refused_with_a_position_or_read_as_python_reads_it(tokens):
    text = " ".join(["a", *tokens])
    try:
        parse(read_source("t.tile", text))
    except CompileError as error:
        assert str(error).startswith("t.tile:")
    else:
        assert_parsed_as_python(text)
