"""Matrix products."""

from __future__ import annotations

from tilec.graph.ir import Node, check
from tilec.graph.writer import require
from tilec.interop.onnx.building import GraphBuilder
from tilec.interop.onnx.converters.table import converts
from tilec.ir.dtypes import INT64
from tilec.ir.index import Index, product


@converts("MatMul")
def _matmul(g: GraphBuilder, a: Node, b: Node) -> Node:
    return g.matmul(a, b)


@converts("Gemm")
def _gemm(
    g: GraphBuilder,
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Node:
    require(a.dtype.kind == "float" or alpha == beta == 1, "integers and a factor")
    a, b = g.transposed(a) if transA and a.rank > 1 else a, g.transposed(b) if transB else b
    if c:
        g.broadcast((*a.shape[:-1], b.shape[-1]), c.shape)
    return g.matmul(a, b, bias=c, alpha=alpha, beta=beta)


@converts("Einsum")
def _einsum(g: GraphBuilder, *operands: Node, equation: str) -> Node:
    """Each pair becomes a batched matrix product, so that constant operands are packed as any other."""
    terms, result = _letters(equation, [x.rank for x in operands])
    pairs = [_diagonal(g, x, term) for x, term in zip(operands, terms, strict=True)]
    x, own = pairs[0]
    for k, (y, other) in enumerate(pairs[1:], 2):
        x, own = _contracted(g, x, own, y, other, result + "".join(term for _, term in pairs[k:]))
    x, own = _summed(g, x, own, result)
    return g.permute(x, map(own.index, result))


def _letters(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Those of each operand and of the result, with digits for the axes of an ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(left.split(","), ranks, strict=True)]
    digits = "0123456789"[: max(spans)]
    terms = [
        term.replace("...", digits[len(digits) - span :]) for term, span in zip(left.split(","), spans, strict=True)
    ]
    check(list(map(len, terms)) == ranks, "its equation does not fit its operands")
    once = "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    return terms, right.replace("...", digits) if arrow else digits + once


def _diagonal(g: GraphBuilder, x: Node, term: str) -> tuple[Node, str]:
    own = "".join(dict.fromkeys(term))
    if own == term:
        return x, term
    return g.take(
        x,
        0,
        *(g.arange(size, INT64, len(own) - 1 - own.index(letter)) for letter, size in zip(term, x.shape, strict=True)),
    ), own


def _summed(g: GraphBuilder, x: Node, term: str, kept: str) -> tuple[Node, str]:
    return g.reduce("sum", x, [axis for axis, letter in enumerate(term) if letter not in kept]), "".join(
        filter(kept.__contains__, term)
    )


def _contracted(g: GraphBuilder, a: Node, left: str, b: Node, right: str, kept: str) -> tuple[Node, str]:
    (a, left), (b, right) = _summed(g, a, left, right + kept), _summed(g, b, right, left + kept)
    batch, depth = (
        [letter for letter in left if letter in right and (letter in kept) == is_kept] for is_kept in (True, False)
    )
    rows, columns = (
        [letter for letter in left if letter not in right],
        [letter for letter in right if letter not in left],
    )

    def sizes(x: Node, term: str, letters: list[str]) -> list[Index]:
        return [x.shape[term.index(letter)] for letter in letters]

    def as_matrices(x: Node, term: str, first: list[str], second: list[str]) -> Node:
        shape = [*sizes(x, term, batch), product(sizes(x, term, first)), product(sizes(x, term, second))]
        return g.reshape(g.permute(x, map(term.index, batch + first + second)), shape)

    for one, other in zip(sizes(a, left, depth), sizes(b, right, depth), strict=True):
        g.requires.equal(one, other, "the axes that are summed over must have equal sizes")
    whole = g.matmul(as_matrices(a, left, rows, depth), as_matrices(b, right, depth, columns))
    return g.reshape(whole, [*whole.shape[:-2], *sizes(a, left, rows), *sizes(b, right, columns)]), "".join(
        batch + rows + columns
    )
