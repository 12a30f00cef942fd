"""Mutates source text. Whatever comes out must compile or be refused with a `tilec.Error`, and if our grammar reads
it, Python's must read the same tree.

    python tests/fuzz/mutate.py COUNT [FIRST]

A mutant depends on its number alone, so `mutate.py 1 NUMBER` tries that one again.
"""

import ast
import collections
import contextlib
import random
import re
import signal
import sys
import traceback
import warnings
from unittest import mock

import numpy as np

import tilec
from tilec import limits
from tilec.diagnostics import InternalError
from tilec.frontend.staging import modules
from tilec.frontend.staging.builtins import BUILTINS, MATH
from tilec.jit.program import kernels_of

# Each is the body of a kernel that takes those of ARGUMENTS that it names. Short ones make for a fast run.
BODIES = r"""
t = view(x, [4, 8], [n, 0], valid_shape=[3, n]); return fillpad(t, "constant", -1.5)
return x[1:n, ::2], x[-1, ..., None], x[n, 0]
y[n:n + 2, 0] = x[0, :2]; y[:] += 1
return exp(x - amax(x, -1, keepdim=True)) / 2
return sum(x, (0, 1)), argmax(x, 0), cumsum(ids, 0)
return where(x > 0, x, s).cast(DT_BF16), clip(x, 0, None)
return matmul(x, y, out_dtype=DT_FP32, b_trans=True)
set_tile_shapes(2, 8); set_cube_tile_shapes(4, [2, 8], 4); return x @ transpose(y, 0, 1)
return concat([x, y], 0).reshape([-1]), permute(x, [1, 0])
return expand(unsqueeze(ids, 0), [3, len(ids)]), triu(x, 1), squeeze(x[:1], 0)
return topk(x, 2, -1, largest=False)[0], argsort(ids), arange(n, dtype=DT_INT32)
z = zeros([n], DT_INT32); index_add_(z, 0, ids, 1); return gather(z, 0, ids)
scatter_(ids, 0, ids, ids); return index_select(x, 1, ids)
return (ids // 2 % n << 1) ^ ~ids, ids ** 2 != 3
return all_reduce(x, op="max") * rank() + world_size(), all_gather(reduce_scatter(x))
return full([2, n], 1e-3, DT_FP16), tensor(x.shape, x.dtype).valid_shape[0]
assert n > 0 and not s < 1, f"{n} and {s:.2f}"; print("n", [n, 'b'])
a, *b = [k * 2 for k in range(3) if k != 1]; return b[0] in (a, 4)
d = {"a": 1, 2: [3]}; d[2].append(d.get("b", 0)); return len({k: v for k, v in d.items()})
return math.sqrt(2) ** -1, round(2.5), int("7"), min(n, 3), ceildiv(n, 2), math.gcd(4, 6)
f = lambda a, b: a if a is not None else b; return f(*[None, x])
return [a + b for a, b in zip(x.shape, reversed((1, 2)))] + list(enumerate("a"))[:0]
c: int = 0x1F + 1_0; c //= 3; return c, .5e1 <= c < 99 or s
for i in loop(0, len(x), 2, parallel=True):¶    assemble(x[i:i + 2] * s, [i, 0], y)
t = x[0]¶for i in range(n):¶    t = t + i if is_loop_end(i) else t¶return t
while n > 1:¶    n -= 1  # down¶    if n == 3: break¶return n
if s > 0: t = x¶elif n: t = -x¶else:¶    t = y¶return t
for k in [1, 2]:¶    if k < 2: continue¶    y *= k
def g(a: Tensor(["M", ...]), *r, b=2):¶    '''Doc.'''¶    return a * b¶return g(x, b=3)
from math import pi as p¶import pypto¶return pypto.sin(x) * (p +¶  1) \¶ - 1
""".strip().split("\n")  # fmt: skip
ARGUMENTS = {
    "x": np.ones((6, 8), np.float32),
    "y": np.ones((6, 8), np.float32),
    "ids": np.arange(5, dtype=np.int32),
    "n": 5,
    "s": 1.5,
}
ANNOTATIONS = {"n": ": Scalar()", "s": ": Scalar()", "y": ': Tensor([6, "N"], DT_FP32)'}

TOKEN = re.compile(r"""f?"[^"\n]*"|\d[\w.]*|\w+|\.\.\.|[-+*/<>=!]+|\s+|.""")
VALUES = """
x y ids n s 0 1 2 -1 7 64 2**31 2**63 -2**63 10**30 0.0 -0.0 2.5 1e400 math.nan True None ... "" "a" f"{n}" [] () {} [0]
[1,2] [n,n] [-1,-1] [2**62,4] [[1]] [x,y] [None] (0,0) [1]*7 {1:2} range(3) range(2**70) loop(n) x.shape x[0] x[0,0]
x[:0] ids[0] (x>0) (n>0) -n n*n DT_FP64 DT_INT8 DT_BOOL Tensor() STATIC k math tilec exp [].append x.sum (lambda:0)
""".split()  # noqa: SIM905
OPERATORS = "+ - * / // % ** @ & | ^ << >> < <= == != = += *= //= **= , : . and or in is if".split()  # noqa: SIM905
FUNCTIONS = [name for name, thing in BUILTINS.items() if callable(thing)] + [f"math.{name}" for name in MATH.members]
WORDS = "not else for while def return break continue pass assert import lambda class with __class__".split()  # noqa: SIM905
CHARACTERS = "()[]{}:;,.'\"\\#!$?=*_0ejfrb \t\n\r\f\v\0\x1b\x85\xa0é²·行\u2028\ufeff\ud800😀"

# An endless loop then takes milliseconds to be refused.
LOW_LIMITS = {"STEPS": 5000, "OPERATIONS": 500, "COLLECTION_LENGTH": 5000}
CPU_SECONDS_OF_A_HANG = 20
ONE_IN_SO_MANY_TO_C = 10


def seed_program(body):
    parameters = [name + ANNOTATIONS.get(name, "") for name in ARGUMENTS if re.search(rf"\b{name}\b", body)]
    return f"@jit\ndef k({', '.join(parameters)}):\n    " + body.replace("¶", "\n    ") + "\n"


def mutant(number):
    rng = random.Random(number)
    text = seed_program(rng.choice(BODIES))
    for _ in range(rng.choice([1, 1, 1, 2, 2, 4])):
        text = rng.choice([_replace_like_with_like] * 8 + [_edit_tokens, _edit_characters, _add_lines])(text, rng)
    return text


def _replace_like_with_like(text, rng):
    """This mostly keeps the syntax right, so that the mutant gets as far as the evaluator and the ops."""
    tokens = TOKEN.findall(text)
    choices = {}
    for at, token in enumerate(tokens[:-1]):
        if token in BUILTINS and tokens[at + 1] == "(":
            choices[at] = FUNCTIONS
        elif token in OPERATORS and token not in (",", ":", ".", "="):
            choices[at] = [f" {operator} " for operator in OPERATORS]
        elif token in VALUES or re.match(r'\d|f?"|DT_', token):
            choices[at] = VALUES
    body_start = next((at for at, token in enumerate(tokens) if "\n " in token), 0)
    in_body = [at for at in choices if at > body_start or rng.random() < 0.03]
    if in_body:
        at = rng.choice(in_body)
        tokens[at] = rng.choice(choices[at])
    return "".join(tokens)


def _edit_tokens(text, rng):
    tokens = TOKEN.findall(text)
    at = rng.randrange(len(tokens) + 1)
    run = slice(at, at + rng.choice([0, 1, 1, 2, 5]))
    word = rng.choice(rng.choice([VALUES, OPERATORS, WORDS]))
    tokens[run] = rng.choice(
        [[], [word], [f" {word} "], tokens[run] * 2, tokens[run] * rng.choice([3, 3, 3, 120]), tokens[run][::-1]]
    )
    return "".join(tokens)


def _edit_characters(text, rng):
    at = rng.randrange(len(text) + 1)
    return text[:at] + rng.choice(CHARACTERS) * rng.choice([0, 1, 1, 1, 2]) + text[at + rng.randrange(2) :]


def _add_lines(text, rng):
    lines = text.split("\n")
    at = rng.randrange(len(lines))
    margin = re.match(r" *", lines[at])[0]
    added = rng.choice(BODIES).replace("return ", rng.choice(["return ", "t = ", "x = "])).split("¶")
    return "\n".join([*lines[:at], *(margin + line for line in added), *lines[at:]])


def structure(tree):
    """The same for equal programs. Our f-strings hold each format as plain text, and do not join adjacent texts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            parts = []
            for part in node.values:
                if isinstance(part, ast.Constant) and parts and isinstance(parts[-1], ast.Constant):
                    parts[-1] = ast.Constant(parts[-1].value + part.value)
                elif part.value != "":
                    parts.append(part)
            node.values = parts
        elif isinstance(node, ast.FormattedValue) and not isinstance(node.format_spec, ast.Constant):
            node.format_spec = (getattr(node.format_spec, "values", None) or [ast.Constant("")])[0]
        elif isinstance(node, ast.Constant):
            node.kind = None
        elif isinstance(node, ast.Import | ast.ImportFrom):  # Python 3.15 parses 0 where a node's default is None.
            node.is_lazy = bool(getattr(node, "is_lazy", None))
    # Breadth first, as `ast.dump` would recurse along a sum of a thousand terms.
    return [(type(node), [_outline(value) for _, value in ast.iter_fields(node)]) for node in ast.walk(tree)]


def _outline(field):
    if isinstance(field, list):
        return [_outline(item) for item in field]
    return type(field) if isinstance(field, ast.AST) else repr(field)


def try_text(text, *, to_c=True):
    """How far the text got. Raises for anything but a refusal that says where the mistake is."""
    reached, parse = "refused by the grammar", modules.parse

    def parse_both_ways(source):
        nonlocal reached
        tree = parse(source)
        with warnings.catch_warnings(action="ignore"):
            theirs = ast.parse(source.text + "\n")
        assert structure(tree) == structure(theirs), "Python reads another tree"
        reached = "refused at the top level"
        return tree

    try:
        with mock.patch.object(modules, "parse", parse_both_ways):
            program = tilec.loads(text)
        reached = "refused in a kernel"
        for kernel in kernels_of(program).values():
            arguments = {name: ARGUMENTS.get(name, 2) for name in kernel.signature.parameters}
            kernel.emit(**arguments, stage="c" if to_c else "tile").encode()
    except InternalError:
        raise
    except tilec.Error as error:
        assert re.match(r"<string>:\d+:\d+: ", str(error)) or not isinstance(error, tilec.CompileError), error
        return reached
    return "compiled to C" if to_c else "staged"


@contextlib.contextmanager
def _hang_detector():
    def give_up(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_OF_A_HANG)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def run(numbers):
    """Counts the outcomes, and prints the first mutant to fail in each place."""
    outcomes, places = collections.Counter(), set()
    with mock.patch.multiple(limits, **LOW_LIMITS):
        for number in numbers:
            text = mutant(number)
            try:
                with _hang_detector():
                    outcomes[try_text(text, to_c=number % ONE_IN_SO_MANY_TO_C == 0)] += 1
            except Exception as error:
                outcomes["failed"] += 1
                frames = traceback.extract_tb(error.__traceback__)[-3:]
                place = (type(error), getattr(error, "msg", ""), *((f.filename, f.lineno) for f in frames))
                if place not in places:
                    places.add(place)
                    report = "".join(traceback.format_exception(error, limit=-3, chain=False))
                    print(f"mutant {number}: {text[:600]!a}\n{report!a}".replace("\\n", "\n"), flush=True)
    return outcomes


if __name__ == "__main__":
    count, first = (*map(int, sys.argv[1:]), 0)[:2]
    totals = run(range(first, first + count))
    print(", ".join(f"{times} {outcome}" for outcome, times in totals.most_common()))
    sys.exit("failed" in totals)
