"""Prints indices and expressions as C, in terms of the SIMD API."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from tilec.codegen.text import Names
from tilec.ir import loops
from tilec.ir.dtypes import BF16, BOOL, FP16, FP32, FP64, INT32, INT64, DType
from tilec.ir.index import ONE, Atom, Index, Shape, Symbol, nonnegative
from tilec.ir.memory import Buffer

_SCALAR_TYPES = {FP32: "float", FP64: "double", INT32: "int32_t", INT64: "int64_t", BOOL: "bool"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FIELDS = {"int": "tc_int", "float": "tc_float", "bool": "tc_bool"}


def variable_type(buffer: Buffer) -> str:
    return f"v{buffer.dtype.lane.short}" if buffer.vector else _SCALAR_TYPES[buffer.dtype.lane]


def is_variable(buffer: Buffer) -> bool:
    """Whether the buffer is a C variable, and not a pointer."""
    return not buffer.rank and buffer.role != "result"


def _is_plain(buffer: Buffer, lanes: loops.Lanes | None) -> bool:
    """Whether a subscript in C does the access."""
    return buffer.vector or (lanes is None and buffer.dtype not in (FP16, BF16, BOOL))


def _is_near(stride: Index) -> bool:
    """Whether elements so far apart can be moved as whole vectors, and shuffled."""
    return stride.constant in range(-1, 5)


def element_type(buffer: Buffer) -> str:
    return variable_type(buffer) if buffer.vector else buffer.dtype.c_type


def literal(number: float, dtype: DType) -> str:
    if dtype is BOOL:
        return "true" if number else "false"
    if dtype.kind == "int":
        return f"INT{8 * dtype.size}_MIN" if number == dtype.lowest else str(int(number))
    if not math.isfinite(number):
        return "-" * (math.copysign(1, number) < 0) + ("NAN" if math.isnan(number) else "INFINITY")
    return repr(float(number)) if dtype is FP64 else f"{np.float32(number)!s}f"


class Expressions:
    def __init__(self, names: Names) -> None:
        self._names = names

    def index(self, index: Index) -> str:
        # 2^63 has no literal, and modulo 2^64 it is its own negative.
        return re.sub(r" ?\* ?", " * ", index.modulo_64_bits().format(self._atom)).replace(str(1 << 63), "INT64_MIN")

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self._names[atom]
        first, *others = atom.args
        if atom.kind == "wrap":
            return f"({self.index(first)})"
        if atom.kind == "div" and (by := others[0].constant or 0) > 0:
            if by.bit_count() == 1:  # C's `/` rounds toward zero, which takes several instructions
                return f"({self.factor(first)} >> {by.bit_length() - 1})"
            if nonnegative(first):
                return f"({self.factor(first)} / {by})"
        text = self.index(first)
        for other in others:
            text = f"tc_{atom.kind}({text}, {self.index(other)})"
        return text

    def factor(self, index: Index) -> str:
        reduced = index.modulo_64_bits()  # which unwraps a sum
        return self.index(index) if reduced.atom or reduced.constant is not None else f"({self.index(index)})"

    def pointer(self, buffer: Buffer, position: Shape) -> str:
        address = buffer.address(position)
        return self._names[buffer] + (f" + {self.factor(address)}" if address != 0 else "")

    def fields(self, values: Iterable[loops.Expression]) -> str:
        return "".join(f", {_FIELDS[value.dtype.kind]}({self.expression(value)})" for value in values)

    def expression(self, expression: loops.Expression) -> str:
        match expression:
            case loops.Const():
                return literal(expression.number, expression.dtype)
            case loops.IndexValue():
                return self.index(expression.index)
            case loops.Load():
                return self._load(expression)
        arguments = ", ".join(map(self.expression, expression.operands))
        op = "select" if isinstance(expression, loops.Select) and not expression.vector else expression.op
        return f"{'v' * expression.vector}{expression.on.short}_{op}({arguments})"

    def condition(self, expression: loops.Expression) -> str:
        """The C for a test. Comparisons of indices are operators, which read better."""
        match expression:
            case loops.Apply(op, (loops.IndexValue(a), loops.IndexValue(b)), vector=False) if op in _COMPARISONS:
                return f"{self.index(a)} {_COMPARISONS[op]} {self.index(b)}"
        return self.expression(expression)

    def negation(self, expression: loops.Expression) -> str:
        if isinstance(expression, loops.Apply) and expression.op == "not":
            return self.condition(expression.operands[0])
        return f"!{self.expression(expression)}"

    def _load(self, load: loops.Load) -> str:
        buffer, lanes = load.buffer, load.lanes
        if is_variable(buffer):
            return self._names[buffer]
        if _is_plain(buffer, lanes):
            return f"{self._names[buffer]}[{self.index(buffer.address(load.position))}]"
        return self._access("load", buffer, load.position, lanes)

    def store(self, store: loops.Store) -> str:
        buffer, value = store.buffer, store.value
        if store.combine:
            current = loops.Load(buffer, store.position, store.lanes)
            value = loops.combined(store, current, vector=buffer.vector or store.lanes is not None)
        if is_variable(buffer) or _is_plain(buffer, store.lanes):
            return f"{self._load(loops.Load(buffer, store.position))} = {self.expression(value)}"
        return self._access("store", buffer, store.position, store.lanes, self.expression(value))

    def _access(self, verb: str, buffer: Buffer, position: Shape, lanes: loops.Lanes | None, *value: str) -> str:
        name, arguments = f"{verb}_{buffer.dtype.short}", [self.pointer(buffer, position), *value]
        if lanes is not None:
            name, count = f"v{name}", self.index(lanes.count) if lanes.count else "TC_LANES"
            if lanes.offsets:
                name, arguments = f"vgather_{buffer.dtype.short}", [*arguments, self.expression(lanes.offsets), count]
            elif lanes.stride != ONE:
                form = "strided" if _is_near(lanes.stride) else "far"
                name, arguments = f"{name}_{form}", [arguments[0], self.index(lanes.stride), *value, count]
            elif lanes.count:
                name, arguments = f"{name}_n", [*arguments, count]
        return f"{name}({', '.join(arguments)})"

    def append(self, append: loops.Append) -> Iterator[str]:
        count, mask = self._names[append.count], self.expression(append.mask)
        values = zip(append.queues, map(self.expression, append.values), strict=True)
        places = [(queue.dtype.short, f"{self._names[queue]} + {count}", value) for queue, value in values]
        if not append.vector:
            yield from (*(f"store_{dtype}({end}, {value});" for dtype, end, value in places), f"{count} += {mask};")
            return
        yield f"if (vbool_may_append({mask}, {count})) {{"
        yield from (f"    vappend_{dtype}({end}, {mask}, {value});" for dtype, end, value in places)
        yield from (f"    {count} += vbool_count({mask});", "}")

    def transpose(self, transpose: loops.Transpose) -> str:
        assert transpose.lanes is not None
        columns, lanes = [self._names[transpose.columns]], transpose.lanes
        memory = [self.pointer(transpose.buffer, transpose.position), self.index(lanes.stride)]
        counts = [self.index(transpose.count), self.index(lanes.count) if lanes.count else "TC_LANES"]
        arguments = [*memory, *columns, *counts] if transpose.stores else [*columns, *memory, *counts]
        verb = "store" if transpose.stores else "load"
        may_shuffle = transpose.count.constant is not None and (not lanes.count or _is_near(lanes.stride))
        form = "transposed" if may_shuffle else "rolled"
        return f"v{verb}_{transpose.buffer.dtype.short}_{form}({', '.join(arguments)})"

    def prefetch(self, hint: loops.Prefetch) -> str:
        name, pointer = f"tc_prefetch{'_write' * hint.for_writing}", self.pointer(hint.buffer, hint.position)
        if hint.lanes is None:
            return f"{name}({pointer})"
        return f"TC_FOR_EACH_LANE({name}, {pointer}, {self.index(hint.lanes.stride)})"

    def argument(self, argument: Index | loops.Region | None) -> str:
        if argument is None:
            return "NULL"
        if isinstance(argument, Index):
            return self.index(argument)
        pointer = self.pointer(argument.buffer, argument.corner)
        if not argument.steps:
            return pointer
        element = "PACKED" if argument.packed_depth else argument.buffer.dtype.short.upper()
        return f"tc_matrix_at({pointer}, TC_{element}, {', '.join(map(self.index, argument.strides))})"
