"""The source text for each op. One with operators is in brackets, of which `ast.unparse` keeps those needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from string import ascii_letters

from tilec.ir import tile
from tilec.ir.attributes import (
    ArrangeAttrs,
    AxisAttrs,
    ConstantAttrs,
    FourierAttrs,
    GatherAttrs,
    IndexAttrs,
    MatmulAttrs,
    PackedProductAttrs,
    PadAttrs,
    ReduceAttrs,
    SortAttrs,
    ViewAttrs,
)
from tilec.ir.dtypes import BOOL, FP16, FP32, INT64, SCALAR_TYPES, UINT16, DType
from tilec.ir.index import ONE, ZERO, Shape, maximum, minimum
from tilec.ir.memory import Buffer
from tilec.ir.tile import Value
from tilec.ops.elementwise.arithmetic import RELU
from tilec.ops.elementwise.choices import AT_LEAST, AT_MOST
from tilec.ops.movement.packed_rows import is_whole
from tilec.ops.operands import valid_of
from tilec.ops.primitives import CAST, REARRANGE
from tilec.ops.products.packed import QUANTISED
from tilec.source.names import Names

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "floor_div": "//", "remainder": "%", "eq": "==", "ne": "!=",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>",
}  # fmt: skip
_REDUCTIONS = {"add": "sum", "mul": "prod", "maximum": "amax", "minimum": "amin"}
_SCANS = {"add": "cumsum", "mul": "cumprod", "maximum": "cummax", "minimum": "cummin"}


def is_repeated_number(value: Value) -> bool:
    return value.op is REARRANGE and not value.operands[0].rank


class Expressions:
    """Writes values as source text. `operand` gives the text of an earlier value, and is called once for each use."""

    def __init__(self, names: Names, operand: Callable[[Value], str]) -> None:
        self._names, self._operand, self._call = names, operand, names.call

    def of(self, value: Value) -> str:
        write = self._elementwise if value.op.kind == "elementwise" else getattr(self, f"_{value.op.name}")
        text: str = write(value)
        return text

    def cropped(self, text: str, shape: Shape, valid: Shape) -> str:
        return self._call("view", text, shape, [ZERO] * len(shape), valid_shape=valid)

    def _cast(self, text: str, *dtypes: DType) -> str:
        for dtype in dtypes:
            text = self._call("cast", text, dtype)
        return text

    def _constant(self, value: Value) -> str:
        return self._names.text_of(value.attrs(ConstantAttrs).number)

    def _index(self, value: Value) -> str:
        return self._names.text_of(value.attrs(IndexAttrs).index)

    def _iota(self, value: Value) -> str:
        whole = self._call("arange", *value.shape)
        return whole if value.valid == value.shape else self.cropped(whole, value.shape, value.valid)

    def _read(self, value: Value) -> str:
        window = tile.window_read(value)
        assert window
        text = self._window(self._names[window.buffer], window.buffer, value, window.offsets, window.axes, window.steps)
        return self._cast(text, FP32) if window.buffer.dtype.is_half and value.rank else text

    def _view(self, value: Value) -> str:
        (source,), view = value.operands, value.attrs(ViewAttrs)
        text, axes, steps = self._operand(source), view.axes, view.steps
        if value.rank > source.rank:
            return self._call("unfold", text, axes[-1], value.shape[-1], steps[axes[-1]], steps[-1])
        if -1 in steps:
            return self._call("flip", text, steps.index(-1))
        return self._window(text, source, value, view.offsets, axes, steps)

    def _window(
        self,
        text: str,
        source: Value | Buffer,
        value: Value,
        offsets: Shape,
        axes: tuple[int, ...],
        steps: tuple[int, ...],
    ) -> str:
        text += subscript([":" if axis in axes else self._names.text_of(at) for axis, at in enumerate(offsets)])
        starts, sizes, extents = ([each[axis] for axis in axes] for each in (offsets, source.shape, valid_of(source)))
        shape, valid = ([n * step for n, step in zip(box, steps, strict=True)] for box in (value.shape, value.valid))
        if (starts, sizes, extents) != ([ZERO] * len(axes), shape, valid):
            available = [maximum(0, minimum(n, end - at)) for n, end, at in zip(shape, extents, starts, strict=True)]
            text = self._call("view", text, shape, starts, **({} if available == valid else {"valid_shape": valid}))
        return text + subscript([":" if step == 1 else f"::{step}" for step in steps])

    def _arrange(self, value: Value, *, expands: bool = True) -> str:
        (source,), axes = value.operands, list(value.attrs(ArrangeAttrs).axes)
        if not source.rank and expands and value.rank:
            return self._call("full", value.shape, self._operand(source), value.dtype.compute)
        text, lead = self._operand(source), value.rank - source.rank
        if not source.rank:
            return text
        if lead >= 0 and all(axis in (None, lead + k) for k, axis in enumerate(axes)):
            shape = source.shape
        else:
            for k in reversed([k for k, axis in enumerate(axes) if axis is None]):
                text = self._call("squeeze", text, k)
            if (kept := [axis for axis in axes if axis is not None]) != sorted(kept):
                text = self._call("permute", text, [kept.index(axis) for axis in sorted(kept)])
            text += subscript([":" if axis in kept else "None" for axis in range(value.rank)])
            shape = tuple(size if axis in kept else ONE for axis, size in enumerate(value.shape))
        return self._call("expand", text, value.shape) if expands and shape != value.shape else text

    def _elementwise(self, value: Value) -> str:
        name, compute = value.op.name, value.dtype.compute
        # An operand is left for the op to broadcast, as long as another gives the op its shape and its dtype.
        needs_a_choice = name == "where" and compute is not FP32
        tensors = [operand for operand in value.operands[needs_a_choice:] if operand.rank]
        model = min(tensors, key=lambda operand: operand.op is REARRANGE, default=None)
        texts = [
            self._arrange(operand, expands=operand is model) if operand.op is REARRANGE else self._operand(operand)
            for operand in value.operands
        ]
        if value.rank and not model:
            texts[1] = self._call("full", value.shape, texts[1], compute)
        if value.op is CAST:
            is_idle = value.dtype is value.operands[0].dtype.compute or (
                not value.rank and compute is SCALAR_TYPES[value.operands[0].dtype.kind]
            )
            return texts[0] if is_idle else self._cast(texts[0], *dict.fromkeys([value.dtype, compute]))
        if name in ("to_bits", "as_float", "to_half_bits", "as_half"):
            return self._reinterpreted(value, texts[0])
        text = self._formula(value, texts)
        return text if value.rank or compute in SCALAR_TYPES.values() else self._cast(text, compute)

    def _formula(self, value: Value, texts: list[str]) -> str:
        name = value.op.name
        if value.op is RELU.op:
            return self._call("relu", texts[0])
        if value.op in (AT_LEAST.op, AT_MOST.op):
            return self._call("clip", texts[0], **{"min" if value.op is AT_LEAST.op else "max": texts[1]})
        if name in ("neg", "not") and value.dtype is not BOOL:
            return f"({'-' if name == 'neg' else '~'}{texts[0]})"
        # Python refuses to divide one constant by another that is zero.
        if name in _OPERATORS and (value.rank or name not in ("div", "floor_div", "remainder")):
            return f"({texts[0]} {_OPERATORS[name]} {texts[1]})"
        return self._call("logical_not" if name == "not" else name, *texts)

    def _reinterpreted(self, value: Value, text: str) -> str:
        before, after = {"to_half_bits": (FP16, UINT16), "as_half": (UINT16, FP16)}.get(value.op.name, (None, None))
        text = text if value.rank else self._call("full", [1], text, value.operands[0].dtype.compute)
        text = self._call("bitcast", self._cast(text, before) if before else text, after or value.dtype.compute)
        return (self._cast(text, value.dtype.compute) if after else text) + "[0]" * (not value.rank)

    def _merge(self, value: Value) -> str:
        axis = value.attrs(AxisAttrs).axis
        return self._call("flatten", self._operand(*value.operands), axis, axis + 1)

    def _split(self, value: Value) -> str:
        axis = value.attrs(AxisAttrs).axis
        return self._call("unflatten", self._operand(*value.operands), axis, value.shape[axis : axis + 2])

    def _concat(self, value: Value) -> str:
        return self._call("concat", list(map(self._operand, value.operands)), value.attrs(AxisAttrs).axis)

    def _overlay(self, value: Value) -> str:
        top, background = value.operands
        if is_repeated_number(background):
            return self._call("fillpad", self._operand(top), value=self._operand(background.operands[0]))
        covered = self._call("fillpad", self.cropped(self._call("ones", top.shape, BOOL), top.shape, top.valid))
        return self._call("where", covered, self._call("fillpad", self._operand(top)), self._operand(background))

    def _pad(self, value: Value) -> str:
        return self._call("pad", self._operand(value.operands[0]), _pads(value), value=self._operand(value.operands[1]))

    def _extend(self, value: Value) -> str:
        (source,), pad = value.operands, value.attrs(PadAttrs)
        if pad.mode == "circular" and value.shape == source.shape:
            return self._call("roll", self._operand(source), pad.before, pad.axis)
        return self._call("pad", self._operand(source), _pads(value), repr(pad.mode))

    def _gather(self, value: Value) -> str:
        (source, *positions), axes = value.operands, value.attrs(GatherAttrs).axes
        text = self._operand(source)
        if not positions:
            return self._call("einsum", repr(f"{_letters(axes)}->{_letters(range(value.rank))}"), text)
        if not value.attrs(GatherAttrs).from_end:
            return self._call("gather", text, axes.index(None), self._operand(*positions))
        is_spread = len(positions) < source.rank  # over the axes that are taken whole
        chosen = (self._operand(each.operands[0] if is_spread else each) for each in positions)
        return text + subscript([next(chosen) if axis is None else ":" for axis in axes])

    def _reduce(self, value: Value) -> str:
        combine = value.attrs(ReduceAttrs).combine
        text = self._call(_REDUCTIONS[combine], self._operand(*value.operands), *_dims(value))
        is_widened = combine in ("add", "mul") and value.dtype.kind == "int" and value.dtype.size < INT64.size
        return self._cast(text, value.dtype) if is_widened else text

    def _position(self, value: Value) -> str:
        return self._call(f"arg{value.attrs(ReduceAttrs).combine[:3]}", self._operand(*value.operands), *_dims(value))

    def _scan(self, value: Value) -> str:
        combine = value.attrs(ReduceAttrs).combine
        text = self._call(_SCANS[combine], self._operand(*value.operands), *value.attrs(ReduceAttrs).axes)
        return text if combine in ("add", "mul") else f"{text}.values"

    def _order(self, value: Value) -> str:
        text, descending = self._operand(*value.operands), value.attrs(SortAttrs).descending
        if value.shape == value.operands[0].shape:
            return self._call("argsort", text, descending=descending)
        return self._call("topk", text, value.shape[-1], largest=descending) + ".indices"

    def _dft(self, value: Value) -> str:
        axis, form = value.attrs(FourierAttrs).axis, value.attrs(FourierAttrs).form
        name = {"forward": "fft", "inverse": "ifft", "from_real": "rfft", "to_real": "irfft"}[form]
        options = {"n": value.shape[axis]} if form == "to_real" and value.shape[axis] == value.valid[axis] else {}
        return self._call(
            name, self._operand(*value.operands), dim=axis, **options, **{"norm": "'forward'"} if name[0] == "i" else {}
        )

    def _matmul(self, value: Value) -> str:
        narrow = [value.operands[0].dtype] * value.operands[0].dtype.is_half
        a, b = (self._cast(self._operand(operand), *narrow) for operand in value.operands)
        rows, columns, depth = value.attrs(MatmulAttrs).groups
        if (rows, columns, depth) == (1, 1, 1):
            text = f"({a} @ {b})"
        else:
            result, deep = _letters(range(value.rank)), _letters(range(value.rank, value.rank + depth))
            equation = f"{result[:-columns]}{deep},{result[: -rows - columns]}{deep}{result[-columns:]}->{result}"
            text = self._call("einsum", repr(equation), a, b)
        return self._cast(text, FP32) if narrow else text

    def _packed_rows(self, value: Value) -> str:
        data, positions = value.operands
        text = self._operand(data)
        rows = text if is_whole(value) else f"{text}[{self._operand(positions)}]"
        return self._cast(rows, *[FP32] * value.dtype.is_half)

    def _quantised(self, value: Value) -> str:
        return self._operand(*value.operands)  # Its product asks for it.

    def _packed_product(self, value: Value) -> str:
        attrs = value.attrs(PackedProductAttrs)
        flags = {"b_trans": not attrs.down_columns, "round_to_int8": value.operands[0].op is QUANTISED}
        a, b = map(self._operand, value.operands)
        a = self._call("flatten", a, value.rank - 1) if attrs.depth > 1 else a
        return self._call("matmul", a, b, **{k: on for k, on in flags.items() if on})


def subscript(items: list[str]) -> str:
    while items and items[-1] == ":":
        items = items[:-1]
    return f"[{', '.join(items)}]" if items else ""


def _letters(axes: Iterable[int | None]) -> str:
    return "".join(ascii_letters[axis] for axis in axes if axis is not None)


def _dims(value: Value) -> list[int | tuple[int, ...]]:
    axes = value.attrs(ReduceAttrs).axes
    return [] if not value.rank else [axes[0] if len(axes) == 1 else axes]


def _pads(value: Value) -> Shape:
    axis, before = value.attrs(PadAttrs).axis, value.attrs(PadAttrs).before
    after = value.shape[axis] - value.operands[0].shape[axis] - before
    return (*[ZERO] * (2 * (value.rank - 1 - axis)), before, after)
