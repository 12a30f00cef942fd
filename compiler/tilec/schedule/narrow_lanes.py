"""Finds the loops that work on 8-bit and 16-bit integers alone.

The SIMD API's lanes are 32 bits wide at least. The C compiler is asked to vectorise such a loop instead, as it
narrows each operation to the range of its values, and so fills a register with 16 or 32 of them.
"""

from __future__ import annotations

from tilec.analysis.dependence import read_ahead
from tilec.ir import loops
from tilec.ir.dtypes import INT32
from tilec.ir.loop_traversal import expressions_of, nodes
from tilec.ir.loops import Apply, Const, Load, Store
from tilec.lower.lockstep import Lockstep

# Every target has these for narrow lanes.
_PLAIN_OPS = {"add", "sub", "mul", "neg", "abs", "minimum", "maximum", "and", "or", "xor", "not"}
_SHIFTS = {"shl", "shr"}


def has_narrow_lanes(lockstep: Lockstep) -> bool:
    def is_narrow(node: loops.Statement | loops.Expression) -> bool:
        match node:
            case Store(buffer, (), combine=combine) if combine or buffer not in lockstep.divergence.private:
                return False
            case Store() if node.arg_index or node.running:
                return False
            case Load(buffer, position) | Store(buffer, position) if position:
                is_in_order = lockstep.divergence.stride(buffer, position) == 1
                return is_in_order and buffer.dtype.lane is INT32 and buffer.dtype.size <= 2
            case Load(buffer) | Store(buffer) | loops.Alloc(buffer):
                return buffer.dtype.lane is INT32 and not buffer.rank
            case Apply(op, operands):
                is_plain = op in _PLAIN_OPS or isinstance(node, loops.Narrow)
                return node.on is INT32 and (is_plain or (op in _SHIFTS and isinstance(operands[1], Const)))
        return isinstance(node, Const)

    body = lockstep.loop.body
    is_as_written = not (lockstep.tests or lockstep.is_masked)
    is_plain = is_as_written and all(is_narrow(node) for s in body for node in (s, *nodes(expressions_of(s))))
    return is_plain and not read_ahead(lockstep.loop)  # The C compiler is told that the iterations are independent.
