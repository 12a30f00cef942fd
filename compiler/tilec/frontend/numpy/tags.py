"""Works out a variable's new tag. Where it follows from the old one, the compiler should be able to see how."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tilec.frontend.numpy import numbers
from tilec.ir.dtypes import INT64
from tilec.ir.tile import Value
from tilec.ops.primitives import constant

_Tests = Mapping[Value, tuple[Value, int]]
_DEEPEST = 4


def tag_for(cases: Mapping[int, Value], tests: _Tests, alternatives: int) -> Value:
    """The tag whose condition holds. `tests` has the conditions that compare an old tag with a number.

    After `m = max(m, x)` it is `where(x > m, 1, old)`, which does not keep the loop from being a reduction.
    """
    atoms = dict.fromkeys(atom for condition in cases.values() for atom in _atoms(condition, _DEEPEST))
    olds, others = {tests[atom][0] for atom in atoms if atom in tests}, [atom for atom in atoms if atom not in tests]
    if len(olds) == 1 and len(others) <= 1:
        sides = [_given(cases, tests, dict.fromkeys(others, holds), alternatives, *olds) for holds in (True, False)]
        if sides[0] and sides[1]:
            return numbers.where(others[0], sides[0], sides[1]) if others else sides[0]
    *firsts, last = cases
    tag = constant(last, INT64)
    for each in firsts:
        tag = numbers.where(cases[each], constant(each, INT64), tag)
    return tag


def _atoms(condition: Value, depth: int) -> Iterator[Value]:
    if depth and condition.op.name in ("and", "or", "not"):
        yield from (atom for operand in condition.operands for atom in _atoms(operand, depth - 1))
    else:
        yield condition


def _given(cases: Mapping[int, Value], tests: _Tests, known: dict[Value, bool], count: int, old: Value) -> Value | None:
    """The new tag once the `known` conditions are settled, if that is the old one or a constant."""

    def holds(condition: Value, tag: int) -> bool:
        if condition in tests or condition in known:
            return tests[condition][1] == tag if condition in tests else known[condition]
        operands = [holds(operand, tag) for operand in condition.operands]
        return {"and": all(operands), "or": any(operands), "not": not operands[0]}[condition.op.name]

    # An old tag for which no case holds cannot reach this point.
    moves = {tag: new for tag in range(count) for new, condition in cases.items() if holds(condition, tag)}
    if all(tag == new for tag, new in moves.items()):
        return old
    return constant(min(moves.values()), INT64) if len(set(moves.values())) == 1 else None
