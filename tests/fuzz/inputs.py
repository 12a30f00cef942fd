"""Arguments for a generated program: ragged sizes, odd strides, aliases, and canaries all around."""

import math
from dataclasses import dataclass

import numpy as np

import tilec
from fuzz.expressions import AXES
from tilec.ir.dtypes import DTYPES

_USUAL_SIZES = [2, 3, 5, 7, 8, 9, 13, 15, 16, 17, 19, 23, 31, 32, 33, 37]
_TINY_SIZES = [0, 0, 1, 1, 1]
_ODD_SIZES = [63, 64, 65, 70, 129, 150, 300, 530, 2100, 4200]
_MOST_ITERATIONS = 60
_MOST_ELEMENTS = 150_000
_CANARY = 0x5B
_MARGIN = 256


class Guarded:
    """A strided array in the middle of memory that nothing may write."""

    def __init__(self, values, rng, scattered):
        order = rng.permutation(values.ndim) if scattered and rng.random() < 0.2 else np.arange(values.ndim)
        steps = rng.choice([1, 2, -1], values.ndim, p=[0.7, 0.15, 0.15])
        steps[-1] = steps[-1] if scattered else 1
        slack = rng.choice([0, 0, 1, 3], values.ndim) * (rng.random() < 0.5)
        room = np.array(values.shape)[order] * abs(steps) + slack
        start = _MARGIN + values.itemsize * rng.integers(4)
        self.memory = np.full(start + room.prod() * values.itemsize + _MARGIN, _CANARY, np.uint8)
        inner = self.memory[start:-_MARGIN].view(values.dtype).reshape(room)
        stepped = inner[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
        self.array = stepped[tuple(map(slice, values.shape))]
        self.array[...] = values

    def is_intact(self):
        values = self.array.copy()
        self.array.view(f"u{self.array.itemsize}")[...] = int.from_bytes(bytes([_CANARY]) * self.array.itemsize)
        intact = (self.memory == _CANARY).all()
        self.array[...] = values
        return intact


@dataclass
class Call:
    sizes: dict
    arguments: list
    keywords: dict
    guarded: list


def draw_call(program, number):
    """The same program and number give an equal call, in fresh memory."""
    # Layouts are compiled in, so all of a program's calls share them.
    layout, rng = np.random.default_rng(program.seed), np.random.default_rng([program.seed, number, 1])
    scattered = layout.random() < 0.35  # whether last axes may have gaps; one shorter than 2 would not
    sizes = _sizes(program, rng, _ODD_SIZES + _TINY_SIZES * (not scattered) if number else _USUAL_SIZES)
    guarded = []

    def array(t):
        values = _values([_evaluate(size, sizes) for size in t.shape], t.dtype, rng)
        guarded.append(Guarded(values, layout, scattered))
        return guarded[-1].array

    def twin_or_new(t, others, odds):
        twins = [a for other, a in others if (other.shape, other.dtype) == (t.shape, t.dtype)]
        return twins[layout.integers(len(twins))] if twins and layout.random() < odds else array(t)

    tensors = []
    for t in program.parameters:
        tensors.append((t, twin_or_new(t, tensors if t not in program.written else [], 0.1)))
    unwritten = [(t, a) for t, a in tensors if t not in program.written]
    out = tuple(twin_or_new(t, unwritten, 0.8) for t in program.results) if layout.random() < 0.5 else None
    scalars = [int(rng.integers(4)), float(rng.integers(-2, 4))]
    return Call(
        sizes, [*(a for _, a in tensors), *scalars, *_packed(program.packed, rng)], {"out": out} if out else {}, guarded
    )


def _packed(matrix, rng):
    if matrix is None:
        return []
    codes = rng.integers(-3, 4, (matrix.rows, matrix.columns))
    scales = rng.integers(1, 3, (matrix.rows, -(-matrix.columns // 32))).astype(np.float16)
    return [
        tilec.pack(codes, bits=matrix.bits, group=32, scales=scales) if matrix.bits else tilec.pack(np.float32(codes))
    ]


def _evaluate(size, sizes):
    return eval(str(size), {}, sizes)


def _sizes(program, rng, rarer):
    """Halves the largest axis until the interpreter will be quick."""
    sizes = {axis: int(rng.choice(rarer if rng.random() < 0.3 else _USUAL_SIZES)) for axis in AXES}
    sizes |= program.static
    for loops, shape in sorted(program.footprints | {((), t.shape) for t in program.parameters}, key=str):
        while axes := [a for a in AXES if sizes[a] > 2 and a not in program.static and a in str((loops, shape))]:
            iterations = math.prod(-(-_evaluate(loop.axis, sizes) // loop.step) or 1 for loop in loops)
            elements = math.prod(_evaluate(size, sizes) or 1 for size in shape)
            if iterations <= _MOST_ITERATIONS and iterations * elements <= _MOST_ELEMENTS:
                break
            largest = max(axes, key=sizes.get)
            sizes[largest] = sizes[largest] // 2 + 1
    return sizes


def _values(shape, name, rng):
    dtype = DTYPES[name.lower()]
    if dtype.kind == "bool":
        return rng.random(shape) < 0.5
    if rng.random() < 0.03:  # nothing beats the start of a maximum or a minimum
        return np.full(shape, rng.choice([dtype.lowest, dtype.highest]), dtype.numpy)
    if dtype.kind == "int" and rng.random() < 0.4:
        return rng.integers(dtype.lowest, dtype.highest, shape, dtype.numpy, endpoint=True)
    values = rng.integers(max(-4, dtype.lowest), 6, shape).astype(dtype.numpy)
    if dtype.kind == "float" and values.size and rng.random() < 0.15:
        values.flat[rng.integers(values.size, size=3)] = [np.nan, np.inf, -np.inf]
    return values
