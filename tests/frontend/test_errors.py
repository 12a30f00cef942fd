"""Each mistake is reported at its place. In the sources here, `$` marks where the caret must start."""

import re
import textwrap

import numpy as np
import pytest

import tilec
from snippets import kernel

X = np.ones((4, 6), np.float32)
HEADER = '@jit\ndef k(x: Tensor([4, 6]), d: Tensor(["M", "N"]), ids, n: Scalar()):\n'


def assert_reported(marked, message, hint, action):
    before, _, after = marked.partition("$")
    line, column = before.count("\n") + 1, len(before.rpartition("\n")[2])
    with pytest.raises(tilec.CompileError) as caught:
        action(before + after)
    heading, shown, carets, *rest = str(caught.value).split("\n")
    assert re.fullmatch(rf"[^:]+:{line}:{column + 1}: .*{re.escape(message)}.*", heading)
    assert shown == "    " + (before + after).split("\n")[line - 1]
    assert re.fullmatch(rf" {{{4 + column}}}\^+", carets)
    assert not hint or (rest[0].startswith("hint: ") and hint in rest[0])


@pytest.mark.parametrize(
    ("source", "message", "hint"),
    [
        ("a = 1 +$\n", "unexpected end of line", "a name or a value"),
        ("a = 1 $2", "unexpected `2`", "may be missing"),
        ("def f()$\n    pass", "unexpected end of line", "`:`"),
        ("a = $(1,\nb = 2", "`(` is not closed", "before line 2"),
        ("a = $[1, 2", "`[` is not closed", "`]`"),
        ("a = (1$]", "closes nothing", "brackets"),
        ("a = $'text", "string is not closed", "quote"),
        ("a = 1 $? 2", "unexpected character '?'", "remove"),
        ("a = 1 $\u2212 2", "unexpected character", "ASCII"),
        ("a = 1\n  $b = 2", "unexpected indentation", "line it up"),
        ("if 1:\n$b = 2", "expected an indented block", "pass"),
        ("if 1:\n    a = 1\n  $b = 2", "matches no outer line", "tabs"),
        ("$class A: pass", "`class` is not part", "the language has"),
        ("$with a: pass", "`with` is not part", "the language has"),
        ("$f(a) = 1", "cannot assign", None),
        ("$a, b += 1", "updates one name", None),
        ("$a[0]: int = 1", "only a name", None),
        ("a = $0777", "bad literal", None),
        ("a = $f(b=1, 2)", "positional argument follows", None),
        ("a = $f'{1 +}'", "is not an expression", None),
        ("a = $f'{1!r}'", "an f-string field is", None),
        ("a = $f'{'", "bad f-string", None),
        ("def f($a=1, b): pass", "without a default", None),
        ("def f($a, a): pass", "same name", None),
        ("def f($a, *): pass", "misplaced *", None),
        ("$import os", "cannot import `os`", "tilec, pypto or math"),
        ("$from os.path import join", "cannot import from", ".tile files"),
        ("$from math import sqr", "has no `sqr`", "did you mean `sqrt`"),
        ("$return 1", "outside a function", None),
        ("$break", "outside a loop", None),
        ("a = $zeros([4])", "only constants", None),
        ("a = $world_size()", "only inside a kernel", None),
        ("a = $jit(3)", "decorates a function", None),
        ("def f(a: $Tensor([1.5])): pass", "is not an axis", "STATIC"),
        ("def f(a: $Tensor(3)): pass", "is a list", None),
        ("def f(a: $Scalar('int')): pass", "expected a dtype", "DT_FP32"),
    ],
)
def test_mistakes_in_a_file(source, message, hint):
    assert_reported(source, message, hint, tilec.loads)


NAMES_AND_CONSTANTS = [
    ("y = $expp(x)", "`expp` is not defined", "did you mean `exp`"),
    ("y = $tilec.veiw", "has no `veiw`", "`view`"),
    ("y = $n(1)", "cannot be called", None),
    ("y = $n[0]", "takes no subscript", None),
    ("y = $exp(x, 2)", "too many positional", "the parameters are (t)"),
    ("f = lambda a: a\ny = $f(b=1)", "lambda()", "the parameters are (a)"),
    ("y = $sum(x, dim=0, **{'dim': 1})", "given once", None),
    ("$a, b, c = x.shape", "cannot unpack 2 values into 3", None),
    ("y = $[1, 2][2]", "out of range", None),
    ("y = $[1, 2][n]", "known while compiling", None),
    ("y = ${'a': 1}['b']", "no entry 'b'", None),
    ("y = $1 // 0", "by zero", None),
    ("y = $math.sqrt(-1)", "", None),
    ("y = $'a' - 1", "`-` does not take", None),
    ("y = $x * 2 ** 2000", "too large for a float", None),
    ("y = $n + 2 ** 63", "64 bits", None),
    ("y = $[i for i in loop(n)]", "cannot go through", "loop(n)"),
    ("$assert x.ndim == 3, 'want rank 3'", "want rank 3", None),
    ("$return 'text'", "returns tensors and numbers", None),
    ("def f(t: Tensor([3, 6])): pass\n$f(x)", "does not fit the annotation", None),
    ("def f(s: Scalar()): pass\n$f(x)", "must be a number", None),
]
TYPES = [
    ("y = $ids + 2 ** 31", "out of range for int32", "cast() wraps"),
    ("y = $x & x", "does not take fp32", "DT_INT32"),
    ("y = $x + None", "takes tensors and numbers", None),
    ("y = $where(x, x, x)", "must be bool", "!= 0"),
    ("y = $cast(x, 'fp16')", "expected a dtype", "DT_FP32"),
    ("y = $float(x)", "expected a number", "cast"),
    ("y = $max(x, 0)", "takes numbers", "maximum"),
    ("$if x > 0: pass", "neither true nor false", "where()"),
    ("y = $(n > 0) is True", "`is` cannot test", "=="),
    ("$ids /= 2", "cannot put a tensor of fp32", "cast"),
    ("$x @= x", "cannot update in place", "a = a @ b"),
    ("y = $gather(x, 0, x)", "integer tensor", None),
    ("y = $all_reduce(x, 'mean')", '"sum", "max" or "min"', None),
]
SHAPES = [
    ("y = $x + x[:, :3]", "[4, 6] and [4, 3] do not match", "size 1 broadcasts"),
    ("y = $view(x, [2], [0, 0])", "has 1 entries", None),
    ("y = $view(x, [2, 2], [-1, 0])", "offset -1 is negative", None),
    ("y = $view(x, [2, 3 / 2], [0, 0])", "must be an integer", "//"),
    ("y = $view(x, [2, 2], 0)", "must be a list", None),
    ("y = $view(3, [2], [0])", "must be a tensor", None),
    ("y = $zeros([-1])", "size in the shape is negative", None),
    ("y = $zeros([1] * 11)", "at most 10", None),
    ("y = $zeros([ids[0]])", "depends on a loop index or on data", "valid_shape"),
    ("for i in loop(n):\n    y = $zeros([i])", "depends on a loop index or on data", "valid_shape"),
    ("y = $x[4]", "index 4 is out of range", None),
    ("y = $x[-5]", "index -5 is out of range", None),
    ("y = $x[-2 ** 63:]", "out of range for any tensor", None),
    ("y = $math.pow(n)", "known while compiling", None),
    ("y = $x[0, 0, 0]", "too many subscripts", None),
    ("y = $x[None, None, None, None, None, None, None, None, None]", "limit of 10", None),
    ("y = $x[::0]", "step", None),
    ("y = $x[x]", "must hold integers", None),
    ("y = $x[x]", "must hold integers", None),
    ("y = $pad(x, [1, 2, 3])", "3 pads do not suit", "a pair for each axis"),
    ("y = $pad(x, [1, 1], 'mirror')", "must be one of", None),
    ("y = $unfold(x, 1, 2, 0)", "positive constant", None),
    ("y = $einsum('ij,jk', x)", "has 2 operands", None),
    ("y = $einsum('ij->ik', x)", "only the operands' letters", None),
    ("y = $conv2d(x, x)", "rank 3 or 4", None),
    ("y = $rand([2], 1, DT_INT32)", "are floats", "cast"),
    ("y = $sum(x, 2)", "must be in [-2, 1]", None),
    ("y = $sum(x, n)", "compile-time int", None),
    ("y = $sum(x, (0, -2))", "at most once", None),
    ("y = $reshape(x, [5, 5])", "cannot reshape", None),
    ("y = $reshape(x[:, 4:8], [16])", "only 2 of 4", "fillpad"),
    ("y = $concat([x[2:6], x])", "only 2 of 4", "fillpad"),
    ("y = $concat([x, x[:, :2]])", "cannot concat", None),
    ("y = $concat(x)", "takes a list", None),
    ("y = $permute(x, [0, 0])", "each of the 2 axes", None),
    ("y = $squeeze(x, 0)", "does not have size 1", None),
    ("y = $expand(x, [8, 6])", "cannot broadcast", None),
    ("y = $triu(ids)", "rank 2 or more", None),
    ("y = $x @ x", "inner sizes differ", "b_trans"),
    ("y = $topk(x, 7)", "k is 7", None),
    ("y = $all_gather(x[2:6])", "only 2 of 4", "fillpad"),
    ("y = $fillpad(x, 1.0)", "only mode", "value="),
    ("$set_tile_shapes(4, 0)", "must be positive", None),
    ("$set_cube_tile_shapes([1, 2, 3], 4, 4)", "[inner, outer]", None),
]
WRITES = [
    ("$x[0][1] = 2", "cannot be written", "y[i, j]"),
    ("$assemble(x, [0, 0], x + 1)", "cannot be written", "tensor()"),
    ("$assemble(x[0], [0, 0], x)", "ranks differ", None),
    ("$assemble(ids[None], [0, 0], x)", "needs one dtype", "cast"),
    ("$x[0] = x", "into a slice of rank 1", None),
    ("$x[None] = x", "None cannot be", None),
    ("$index_add_(x, 0, ids, x[0])", "destination has rank 2", None),
]
CONTROL_FLOW = [
    ("if n:\n    return x\n$return n", "under run-time control flow", "the same kind"),
    ("if n:\n    y = x\nreturn $y", "just one branch", "in both"),
    ("for i in loop(n):\n    y = x\nreturn $y", "first bound in a run-time loop", "before the loop"),
    ("for i in loop(n): pass\nreturn $i", "ends with it", "another name"),
    ("y = x\nif n:\n    y = ids\nreturn $y", "changes from", "keeps its dtype and shape"),
    ("y = 0\nfor i in loop(n):\n    y = $y + x", "changes from a number to a tensor", "zeros()"),
    ("y = x[:2]\nfor i in loop(n):\n    y = concat([$y, x])", "changes from", "keeps its dtype and shape"),
    ("y = []\nfor i in loop(n):\n    $y.append(i)", "cannot change under run-time", "write into a tensor"),
    ("$for a in [1, 2]:\n    if n: break", "loop over a list", "loop(...)"),
    ("$for a, b in loop(n): pass", "one index", None),
    ("y = x if n else x * 2\n$y += 1", "parameter on some paths only", "t = t + v"),
    ("for i in loop(n):\n    $x += 1\n    x = x * 2", "parameter on some paths only", "y[i] += v"),
    ("y = $is_loop_end(n)", "enclosing loop", None),
    ("for i in $loop(1.5): pass", "must be an integer", "int(...)"),
    ("if n:\n    $import math", "cannot import under", None),
]


@pytest.mark.parametrize(("body", "message", "hint"), NAMES_AND_CONSTANTS + TYPES + SHAPES + WRITES + CONTROL_FLOW)
def test_mistakes_in_a_kernel(body, message, hint):
    source = HEADER + textwrap.indent(body, "    ")
    assert_reported(source, message, hint, lambda text: kernel(text)(X.copy(), X.copy(), np.zeros(4, np.int32), 1))


def test_a_mistake_in_a_helper_names_its_callers():
    source = "def helper(t):\n    return t + None\n\n@jit\ndef k(x):\n    return helper(x)\n"
    with pytest.raises(tilec.CompileError, match=r"(?s):2:12: .*called from .*:6:12: return helper\(x\)"):
        kernel(source)(X)


def test_the_caret_lines_up_under_tabs_and_wide_characters():
    with pytest.raises(tilec.CompileError) as caught:
        tilec.loads("if 1:\n\t行数 = oops")
    assert str(caught.value).split("\n")[1:3] == ["        行数 = oops", "               ^^^^"]


def test_control_characters_do_not_reach_the_terminal():
    with pytest.raises(tilec.CompileError) as caught:
        tilec.loads("a = oops  # \x1b[2J")
    assert "\x1b" not in str(caught.value)
