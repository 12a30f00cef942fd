"""Simplifies one op whose operands are simplified already, by algebra and by the ranges of integers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tilec.analysis.bounds import as_index, fits
from tilec.ir.dtypes import BOOL, FP32, FP64, INT32, INT64
from tilec.ir.index import Symbol, at_most
from tilec.ir.loops import Apply, Const, Convert, Expression, IndexValue, Load, Narrow, apply, negation
from tilec.ir.memory import Buffer

_EXACT_WIDENINGS = {(FP32, FP64), (INT32, INT64)}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class Folder:
    """`is_same` says whether two expressions have one value."""

    def __init__(self, is_same: Callable[[Expression, Expression], bool]) -> None:
        self._is_same = is_same
        self._ranges: dict[Buffer | Symbol, tuple[int, int]] = {}

    def note(self, name: Buffer | Symbol, value: Expression) -> None:
        """Notes the only value that a variable or a symbol is ever given."""
        if value.dtype.kind == "int":
            self._ranges[name] = self._range(value)

    def simplified(self, applied: Apply) -> Expression:
        match applied:
            case Convert(operands=(Convert(operands=(narrow,)) as wide,)) if narrow.dtype is applied.dtype:
                return narrow if (narrow.dtype, wide.dtype) in _EXACT_WIDENINGS else applied
            case Narrow(operands=(Narrow() as inner,)) if inner.to is applied.to:
                return inner
            case Narrow(operands=(Load() as load,)) if load.buffer.dtype is applied.to:
                return load
            case Apply(op, (a, b)) if op in _COMPARISONS and a.dtype.kind == "int":
                return self._comparison(applied, a, b)
            case Apply("where", (test, a, b)):
                return self._choice(test, a, b) or applied
            case Apply("not", (Const(holds),), dtype) if dtype is BOOL:
                return Const(not holds, BOOL)
            case Apply("and" | "or" as op, (Const(holds), other) | (other, Const(holds)), dtype) if dtype is BOOL:
                return other if bool(holds) == (op == "and") else Const(bool(holds), BOOL)
        return applied

    def _choice(self, test: Expression, a: Expression, b: Expression) -> Expression | None:
        if isinstance(test, Const):
            return a if test.number else b
        if self._is_same(a, b):
            return a
        if a.dtype is not BOOL:
            return None
        if self._is_same(test, b) or isinstance(b, Const):
            return apply("or", negation(test), a) if isinstance(b, Const) and b.number else apply("and", test, a)
        if self._is_same(test, a) or isinstance(a, Const):
            return apply("and", negation(test), b) if isinstance(a, Const) and not a.number else apply("or", test, b)
        return None

    def _comparison(self, applied: Apply, a: Expression, b: Expression) -> Expression:
        match a, b:
            case Convert(operands=(x,)), Convert(operands=(y,)) if x.dtype is y.dtype is INT32:
                return replace(applied, operands=(x, y), on=INT32)
        op = applied.op
        if op in ("gt", "ge"):
            op, a, b = op.replace("g", "l"), b, a
        if op in ("eq", "ne"):
            if self._at_most(a, b, 1) or self._at_most(b, a, 1):
                return Const(op == "ne", BOOL)
            return Const(op == "eq", BOOL) if self._at_most(a, b, 0) and self._at_most(b, a, 0) else applied
        if self._at_most(a, b, int(op == "lt")):
            return Const(True, BOOL)
        return Const(False, BOOL) if self._at_most(b, a, int(op == "le")) else applied

    def _at_most(self, a: Expression, b: Expression, gap: int) -> bool:
        """Whether a + gap <= b is proven."""
        if self._range(a)[1] + gap <= self._range(b)[0]:
            return True
        low, high = as_index(a), as_index(b)
        return low is not None and high is not None and all(map(fits, (low, high))) and at_most(low + gap, high)

    def _range(self, value: Expression) -> tuple[int, int]:
        match value:
            case Const(number):
                return int(number), int(number)
            case IndexValue(at) if isinstance(at.atom, Symbol) and at.atom in self._ranges:
                return self._ranges[at.atom]
            case Load(buffer) if buffer in self._ranges:
                return self._ranges[buffer]
            case Convert(operands=(narrow,)) if (narrow.dtype, value.dtype) == (INT32, INT64):
                return self._range(narrow)
            case Apply("where", (_, a, b)):
                lows, highs = zip(self._range(a), self._range(b), strict=True)
                return min(lows), max(highs)
        dtype = value.buffer.dtype if isinstance(value, Load) and value.position else value.dtype
        return int(dtype.lowest), int(dtype.highest)
