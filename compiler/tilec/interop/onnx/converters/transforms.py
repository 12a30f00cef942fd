"""Fourier transforms, whose complex numbers are pairs along a last axis, and determinants."""

from __future__ import annotations

from typing import Any

from tilec.graph import ops
from tilec.graph.ir import Node, check
from tilec.interop.onnx.building import GraphBuilder, axis_of
from tilec.interop.onnx.converters.table import converts
from tilec.ir.index import Index, index

_AXIS_IS_AN_INPUT = 20  # from this opset on


def _numbers(g: GraphBuilder, x: Node) -> Node:
    check(x.shape[-1] in (1, 2), f"the last axis of {list(x.shape)} must have the size 1 or 2")
    wide = g.cast(x, x.dtype.compute)
    return g.select(wide, x.rank - 1, 0) if x.shape[-1] == 1 else g(ops.Pairs(wide))


def _transformed(g: GraphBuilder, x: Node, axis: int, length: Index, *, inverse: int, onesided: int) -> Node:
    """With a last axis of two parts, or of one if the result is real."""
    g.requires.at_least(length, 1, "a transform needs one point or more")
    if inverse and onesided:
        signal = g(ops.Fourier("irfftn", x, (axis,), (length,)))
        return g.reshape(signal, [*signal.shape, 1])
    function: Any = "ifftn" if inverse else "rfftn" if onesided and x.dtype.kind == "float" else "fftn"
    spectrum = g(ops.Fourier(function, x, (axis,), (length,)))
    return g(ops.Pairs(g.narrow(spectrum, axis, 0, length // 2 + 1) if onesided else spectrum))


@converts("DFT")
def _dft(
    g: GraphBuilder, x: Node, length: Node | None = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Node:
    default = -2 if g.opset >= _AXIS_IS_AN_INPUT else 1
    along = g.axes(axis, x.rank)[0] if isinstance(axis, Node) else axis_of(default if axis is None else axis, x.rank)
    check(along < x.rank - 1, "the last axis cannot be transformed")
    natural = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    size = g.sizes(length, "a length")[0] if length else natural
    return g.cast(_transformed(g, _numbers(g, x), along, size, inverse=inverse, onesided=onesided), x.dtype)


@converts("STFT")
def _stft(
    g: GraphBuilder, x: Node, step: Node, window: Node | None = None, length: Node | None = None, *, onesided: int = 1
) -> Node:
    check(x.rank == 3 and (window or length), "it needs a signal of rank 3, and a window or a frame's length")
    size = g.sizes(length, "a length")[0] if length else window.shape[0] if window else index(0)
    g.requires.at_least(x.shape[1], size, "a frame must fit in the signal")
    frames = g(ops.Unfold(_numbers(g, x), 1, size, g.sizes(step, "a step")[0]))
    frames = g.mul(frames, g.cast(window, frames.dtype)) if window else frames
    return g.cast(_transformed(g, frames, 2, size, inverse=0, onesided=onesided), x.dtype)


@converts("Det")
def _determinant(g: GraphBuilder, x: Node) -> Node:
    g.requires.equal(x.shape[-1], x.shape[-2], "the matrices must be square")
    return g.cast(g(ops.Linalg("det", g.cast(x, x.dtype.compute))), x.dtype)
