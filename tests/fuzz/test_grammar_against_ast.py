"""Python writes out random trees of our subset with as few brackets as it can, and our grammar must read them back."""

import ast
import random

from fuzz.mutate import structure
from tilec.frontend.syntax.parser import parse
from tilec.frontend.syntax.reading import read_source

LEAVES = "a b_1 é 0 1.5 'c' None ...".split()  # noqa: SIM905
OPERATORS = "+ - * / // % ** @ & | ^ << >> < == != in is and or".split()  # noqa: SIM905
EXPRESSIONS = [
    *(f"$ {operator} $" for operator in OPERATORS),
    "-$", "~$", "not $", "$ is not $ not in $", "$ if $ else $", "lambda a: $", "$.b", "$[$]", "$[$:, ::$]",
    "$($, *$, k=$)", "[$, *$]", "($,)", "{$: $}", "[$ for a, b in $ if $]", "$($ for a in $)",
]  # fmt: skip
STATEMENTS = [
    "a = b[$], c = $",
    "a //= $",
    "assert $, $",
    "if $: $\nelif $: pass\nelse: return $, $",
    "for a, *b in $:\n while $: break",
    "@$\ndef f(a: $, /, b=$, *c, d=$) -> $: return $",
]


def filled(template, rng, depth):
    """Each `$` becomes an expression in brackets."""
    first, *rest = template.split("$")
    inner = (filled(rng.choice(EXPRESSIONS if rng.random() < depth / 3 else LEAVES), rng, depth - 1) for _ in rest)
    return first + "".join(f"({expression}){after}" for expression, after in zip(inner, rest, strict=True))


def test_every_program_of_the_subset_is_read_as_python_reads_it():
    rng = random.Random(0)
    for _ in range(100):
        text = ast.unparse(ast.parse(filled(rng.choice(STATEMENTS), rng, 3)))
        assert structure(parse(read_source("t.tile", text))) == structure(ast.parse(text)), text
