"""Elementwise ops, on tensors and on scalars. These are the parts that other ops and the passes build on."""

from tilec.ops.elementwise.arithmetic import ADD, DIV, MUL, NEG, SUB
from tilec.ops.elementwise.bits import SHL, SHR, XOR, shift
from tilec.ops.elementwise.choices import AND, EQ, GE, GT, ISNAN, LE, LT, MAXIMUM, MINIMUM, NE, NOT, OR, WHERE, cast
from tilec.ops.elementwise.maths import FMA
from tilec.ops.elementwise.operands import common_shape, scalar_like
from tilec.ops.elementwise.primitive import Elementwise

__all__ = [
    "ADD", "AND", "DIV", "EQ", "FMA", "GE", "GT", "ISNAN", "LE", "LT", "MAXIMUM", "MINIMUM", "MUL", "NE", "NEG", "NOT",
    "OR", "SHL", "SHR", "SUB", "WHERE", "XOR", "Elementwise", "cast", "common_shape", "scalar_like", "shift",
]  # fmt: skip
