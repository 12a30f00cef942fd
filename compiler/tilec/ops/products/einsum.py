"""`einsum`, as diagonals, sums and products of two operands at a time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilec.diagnostics import CompileError
from tilec.ir.builder import current
from tilec.ir.index import ONE, Index
from tilec.ir.tile import Value
from tilec.ops.elementwise.arithmetic import mul
from tilec.ops.lengths import check_paired
from tilec.ops.movement.indexing import gathered
from tilec.ops.operands import as_constant, as_language_value, as_scalar, as_tensor, describe, is_tensor, with_one_dtype
from tilec.ops.primitives import arrange, converted
from tilec.ops.products.matrix import MATRICES, dotted, multiplied, summed_in
from tilec.ops.reductions import reduce, summable

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_Labels = Sequence[str]  # a letter for each axis, or for one under `...` a digit that counts from its end


@dataclass(frozen=True)
class Labelled:
    value: Value
    labels: _Labels

    def arranged(self, labels: _Labels, sizes: dict[str, Index]) -> Value:
        """The value with its axes in the order of `labels`, broadcast along those that it lacks."""
        places = [labels.index(label) for label in self.labels]
        return arrange(self.value, places, tuple(sizes[label] for label in labels))


def _labels(text: str, rank: int | None, most_unnamed: int = 0) -> list[str] | None:
    if not (match := _TERM.fullmatch(text)):
        hint = "write a letter for each axis, and `...` at most once"
        raise CompileError(f"{text!r} is not a term of `einsum`", hint)
    before, dots, after = match.groups()
    unnamed = (most_unnamed if rank is None else rank - len(before + after)) if dots else 0
    labels = [*before, *map(str, reversed(range(unnamed))), *after]
    return labels if rank in (None, len(labels)) else None


def parsed(equation: str, values: list[Value]) -> tuple[list[Labelled], list[str]]:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    texts, terms = inputs.split(","), []
    if len(texts) != len(values):
        raise CompileError(f"the equation {equation!r} has {len(texts)} operands, but `einsum` got {len(values)}")
    for text, value in zip(texts, values, strict=True):
        if (labels := _labels(text, value.rank)) is None:
            raise CompileError(f"the term {text!r} does not suit {describe(value)}")
        terms.append(Labelled(value, labels))
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(sorted(label for label in counts if counts[label] == 1 and label.isalpha()))
    wanted = _labels(output, None, sum(map(str.isdigit, counts))) or []
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise CompileError(f"the result {output!r} may name only the operands' letters, once each")
    return terms, wanted


def _sizes(terms: list[Labelled]) -> dict[str, Index]:
    sizes: dict[str, Index] = {}
    shapes = " and ".join(str(list(term.value.shape)) for term in terms)
    for term in terms:
        own: dict[str, Index] = {}
        for label, size in zip(term.labels, term.value.shape, strict=True):
            reason = f"the sizes of `{label if label.isalpha() else '...'}` differ in `einsum` of {shapes}"
            current().require(size, "==", own.setdefault(label, size), reason)
            if sizes.get(label, ONE) == ONE:
                sizes[label] = size
            elif size != ONE:
                current().require(size, "==", sizes[label], reason)
    return sizes


def _with_own_axes(term: Labelled, sizes: dict[str, Index]) -> Labelled:
    """The term with each label once, and without the axes that only broadcast."""
    value, labels = term.value, list(dict.fromkeys(term.labels))
    if len(labels) < value.rank:
        shape = tuple(value.shape[term.labels.index(label)] for label in labels)
        value = gathered(value, tuple(map(labels.index, term.labels)), [], shape)
    kept = [label for label, size in zip(labels, value.shape, strict=True) if size != ONE or sizes[label] == ONE]
    if not kept and labels:  # an axis must stay, to say whether the element is valid
        return Labelled(arrange(value, [None] * value.rank, (sizes[labels[0]],)), labels[:1])
    places = [kept.index(label) if label in kept else None for label in labels]
    return Labelled(arrange(value, places, tuple(value.shape[labels.index(label)] for label in kept)), kept)


def _summed(term: Labelled, needed: set[str]) -> Labelled:
    axes = tuple(k for k, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    terms = converted(term.value, summed_in(term.value.dtype))
    return Labelled(reduce(terms, "add", axes), [label for label in term.labels if label in needed])


def contracted(a: Labelled, b: Labelled, needed: _Labels, sizes: dict[str, Index]) -> Labelled:
    """The contraction of two terms over the labels that are not `needed`. Those that stay keep that order."""
    a, b = _summed(a, {*needed, *b.labels}), _summed(b, {*needed, *a.labels})
    left, right = with_one_dtype([a.value, b.value])
    a, b = Labelled(left, a.labels), Labelled(right, b.labels)
    kept = [label for label in needed if label in a.labels or label in b.labels]
    rows, columns = ([label for label in kept if label not in other.labels] for other in (b, a))
    batch = [label for label in kept if label not in rows + columns]
    depth = [label for label in a.labels if label not in kept]
    if depth and all(any(sizes[label] != ONE for label in side) for side in (rows, columns)):
        left, right = a.arranged(batch + rows + depth, sizes), b.arranged(batch + depth + columns, sizes)
        return Labelled(multiplied(left, right, (len(rows), len(columns), len(depth))), batch + rows + columns)
    left, right = (term.arranged(kept + depth, sizes) for term in (a, b))
    if depth:
        return Labelled(dotted(left, right, tuple(range(len(kept), left.rank))), kept)
    product = mul(left, right)
    return Labelled(product if is_tensor(product) else converted(as_scalar(product, "it"), left.dtype), kept)


@MATRICES.entry
def einsum(equation: str, *operands: Any) -> Any:
    """Multiplies the operands, from left to right, and sums over the letters that the result lacks."""
    given = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    values = [as_tensor(operand, "each operand") for operand in given]
    terms, wanted = parsed(as_constant(equation, str, "the equation"), values)
    sizes = _sizes(terms)
    for label, size in sizes.items():
        axes = [(term.value, k) for term in terms for k, each in enumerate(term.labels) if each == label]
        check_paired("einsum", [(value, k) for value, k in axes if value.shape[k] == size])
    pairs = zip(with_one_dtype(values), terms, strict=True)
    result, *rest = (_with_own_axes(Labelled(value, term.labels), sizes) for value, term in pairs)
    if not rest and not set(result.labels) <= set(wanted):
        result = Labelled(summable(result.value), result.labels)
    while rest:
        # One that shares no letter would make an outer product, so it waits.
        following = next((term for term in rest if set(term.labels) & set(result.labels)), rest[0])
        rest = [term for term in rest if term is not following]
        needed = list(dict.fromkeys([*wanted, *(label for term in rest for label in term.labels)]))
        result = contracted(result, following, needed, sizes)
    return as_language_value(_summed(result, set(wanted)).arranged(wanted, sizes))
