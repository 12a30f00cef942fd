"""The notation of derivatives and of other formulas in tile IR: operators, numbers, and primitives as methods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tilec.ir.dtypes import DType
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise import parts
from tilec.ops.elementwise.primitive import PRIMITIVES
from tilec.ops.primitives import compute, constant, converted


def _operator(op: ew.Elementwise, *, reflected: bool = False) -> Callable[..., Term]:
    return lambda term, *others: term.of(op, *((*others, term) if reflected else (term, *others)))


@dataclass(frozen=True)
class Term:
    """A value with operators. `dtype` is the one that the formula computes in; the value may be a bool."""

    value: Value
    dtype: DType

    def of(self, op: ew.Elementwise, *operands: Term | float) -> Term:
        typed = [each.value.dtype.compute for each in operands[op is ew.WHERE :] if isinstance(each, Term)]
        dtype = typed[0] if typed and (op is ew.WHERE or self.value.dtype.kind != "bool") else self.dtype
        values = [each.value if isinstance(each, Term) else constant(each, dtype) for each in operands]
        is_logic = op in (ew.AND, ew.OR, ew.XOR, ew.NOT)
        return Term(op.of(values, self.value.dtype if is_logic else dtype), dtype)

    def __getattr__(self, name: str) -> Callable[..., Term]:
        return partial(self.of, PRIMITIVES[name], self)

    def number(self, number: float) -> Term:
        return Term(constant(number, self.dtype), self.dtype)

    def cast(self, dtype: DType) -> Term:
        return Term(converted(self.value, dtype), dtype.compute)

    @property
    def real(self) -> Term:
        return Term(compute(parts.REAL, [self.value], self.dtype.real), self.dtype.real)

    @property
    def imag(self) -> Term:
        return Term(compute(parts.IMAG, [self.value], self.dtype.real), self.dtype.real)

    def conj(self) -> Term:
        return Term(compute(parts.CONJ, [self.value], self.dtype), self.dtype)

    def complex(self, imaginary: Term | float) -> Term:
        other = imaginary if isinstance(imaginary, Term) else self.number(imaginary)
        return Term(parts.joined(self.value, other.value), self.dtype.complex)

    __add__, __radd__ = _operator(ew.ADD), _operator(ew.ADD, reflected=True)
    __sub__, __rsub__ = _operator(ew.SUB), _operator(ew.SUB, reflected=True)
    __mul__, __rmul__ = _operator(ew.MUL), _operator(ew.MUL, reflected=True)
    __truediv__, __rtruediv__ = _operator(ew.DIV), _operator(ew.DIV, reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator(ew.LT), _operator(ew.LE), _operator(ew.GT), _operator(ew.GE)
    __neg__, __and__, __or__, __xor__ = _operator(ew.NEG), _operator(ew.AND), _operator(ew.OR), _operator(ew.XOR)
    __invert__, __lshift__, __rshift__ = _operator(ew.NOT), _operator(ew.SHL), _operator(ew.SHR)


def terms(first: Value, *others: Value) -> list[Term]:
    """A bool among them takes the dtype of the first."""
    return [Term(x, (first if x.dtype.kind == "bool" else x).dtype.compute) for x in (first, *others)]
