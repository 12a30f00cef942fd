"""The ops that only an operator spells."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.ir.index import Index
from tilec.ops.elementwise.arithmetic import FLOOR_DIV, MUL
from tilec.ops.elementwise.operands import BITS, INTEGERS
from tilec.ops.elementwise.primitive import Elementwise, primitive

XOR = primitive("xor", np.bitwise_xor, BITS)
SHL = primitive("shl", np.left_shift, INTEGERS)
SHR = primitive("shr", np.right_shift, INTEGERS)


def shift(direction: Elementwise, a: Any, b: Any) -> Any:
    if isinstance(a, Index) and type(b) is int and 0 <= b < 63:  # stays an index expression, so it can size a tensor
        return (MUL if direction is SHL else FLOOR_DIV)(a, 1 << b)
    return direction(a, b)
