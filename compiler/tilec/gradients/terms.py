"""The notation of the derivatives in the entries of elementwise ops: operators, numbers, and primitives as methods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tilec.ir.dtypes import DType
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise.primitive import PRIMITIVES
from tilec.ops.primitives import constant


def _operator(op: ew.Elementwise, *, reflected: bool = False) -> Callable[..., Term]:
    return lambda term, *others: term.of(op, *((*others, term) if reflected else (term, *others)))


@dataclass(frozen=True)
class Term:
    """A value with operators, for writing derivatives. `dtype` is the formula's float type; the value may be a bool."""

    value: Value
    dtype: DType

    def of(self, op: ew.Elementwise, *operands: Term | float) -> Term:
        values = [each.value if isinstance(each, Term) else constant(each, self.dtype) for each in operands]
        return Term(op.of(values, self.value.dtype if op in (ew.AND, ew.OR) else self.dtype), self.dtype)

    def __getattr__(self, name: str) -> Callable[..., Term]:
        return partial(self.of, PRIMITIVES[name], self)

    __add__, __radd__ = _operator(ew.ADD), _operator(ew.ADD, reflected=True)
    __sub__, __rsub__ = _operator(ew.SUB), _operator(ew.SUB, reflected=True)
    __mul__, __rmul__ = _operator(ew.MUL), _operator(ew.MUL, reflected=True)
    __truediv__, __rtruediv__ = _operator(ew.DIV), _operator(ew.DIV, reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator(ew.LT), _operator(ew.LE), _operator(ew.GT), _operator(ew.GE)
    __neg__, __and__, __or__ = _operator(ew.NEG), _operator(ew.AND), _operator(ew.OR)


def terms(first: Value, *others: Value) -> list[Term]:
    return [Term(value, first.dtype.compute) for value in (first, *others)]
