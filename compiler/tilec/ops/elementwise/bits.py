"""The bitwise ops, which are written as an operator or as `bitcast`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.ir.index import Index
from tilec.ir.tile import Op
from tilec.ops.elementwise.arithmetic import FLOOR_DIV, MUL
from tilec.ops.elementwise.operands import BITS, INTEGERS
from tilec.ops.elementwise.primitive import Elementwise, primitive
from tilec.ops.primitives import Array

XOR = primitive("xor", np.bitwise_xor, BITS)
SHL = primitive("shl", np.left_shift, INTEGERS)
SHR = primitive("shr", np.right_shift, INTEGERS)


def shift(direction: Elementwise, a: Any, b: Any) -> Any:
    if isinstance(a, Index) and type(b) is int and 0 <= b < 63:  # stays an index expression, so it can size a tensor
        return (MUL if direction is SHL else FLOOR_DIV)(a, 1 << b)
    return direction(a, b)


def _reinterpreting(name: str, through: Callable[[Array], Array]) -> Op:
    return Op(name, "elementwise", lambda _, __, array: through(np.asarray(array)), cost=1)


TO_BITS = _reinterpreting("to_bits", lambda floats: floats.view(f"i{floats.itemsize}"))
AS_FLOAT = _reinterpreting("as_float", lambda bits: bits.view(f"f{bits.itemsize}"))
TO_HALF_BITS = _reinterpreting("to_half_bits", lambda floats: floats.astype(np.float16).view(np.uint16))
AS_HALF = _reinterpreting("as_half", lambda bits: bits.astype(np.uint16).view(np.float16))
