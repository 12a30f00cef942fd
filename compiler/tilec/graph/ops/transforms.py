"""Complex numbers and their parts, Fourier transforms, and linear algebra."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

from tilec.graph.ir import Node, TensorType, check
from tilec.graph.ops.base import TileOp, broadcast, check_axes
from tilec.graph.writer import Writer, require
from tilec.ir.dtypes import FP32, FP64
from tilec.ir.index import Index, Shape, index, minimum, spliced


class RealValued(TileOp):
    """A real function of each complex number."""

    fusion = "elementwise"
    layout = "like_operand"

    function: Literal["abs", "angle"]
    x: Node

    def infer(self) -> TensorType:
        return TensorType(self.x.dtype.real, self.x.shape)

    def write(self, k: Writer) -> str:
        return f"{self.function}({k(self.x)})"


class MakeComplex(TileOp):
    """The complex numbers of these parts, or of these magnitudes and arguments."""

    fusion = "elementwise"

    function: Literal["complex", "polar"]
    a: Node
    b: Node

    def infer(self) -> TensorType:
        return TensorType(self.a.dtype.complex, broadcast([self.a.shape, self.b.shape]))

    def write(self, k: Writer) -> str:
        return f"{self.function}({k(self.a)}, {k(self.b)})"


class Pairs(TileOp):
    """Complex numbers as a last axis of their two parts, or the reverse."""

    x: Node

    def infer(self) -> TensorType:
        if self.x.dtype.kind == "complex":
            return TensorType(self.x.dtype.real, (*self.x.shape, index(2)))
        check(self.x.shape[-1:] == (index(2),), f"{self.x} does not hold pairs")
        return TensorType(self.x.dtype.complex, self.x.shape[:-1])

    def write(self, k: Writer) -> str:
        x = k(self.x)
        if self.x.dtype.kind == "complex":
            return f"{'stack' if self.x.rank else 'concat'}([real({x}), imag({x})], -1)"
        return f"complex({x}[..., 0], {x}[..., 1])" if self.x.rank > 1 else f"complex({x}[:1], {x}[1:])"


class Fourier(TileOp):
    """One of the language's transforms over these axes, which are first cut or padded to `lengths`."""

    function: Literal["fftn", "ifftn", "rfftn", "irfftn"]
    x: Node
    axes: tuple[int, ...]
    lengths: Shape
    norm: Literal["backward", "forward", "ortho"] = "backward"

    @property
    def name(self) -> str:
        return self.function

    def infer(self) -> TensorType:
        check(self.axes and self.x.rank, "there are no axes")
        check_axes(self.x, *self.axes)
        sizes: dict[int, Index] = dict(zip(self.axes, self.lengths, strict=True))
        sizes[self.axes[-1]] = self.lengths[-1] // 2 + 1 if self.function == "rfftn" else self.lengths[-1]
        dtype = self.x.dtype.complex.real if self.function == "irfftn" else self.x.dtype.complex
        return TensorType(dtype, tuple(sizes.get(axis, size) for axis, size in enumerate(self.x.shape)))

    def write(self, k: Writer) -> str:
        return f'{self.function}({k(self.x)}, {k(self.lengths)}, {k(self.axes)}, "{self.norm}")'


class Linalg(TileOp):
    """The result at `position` of a function of the standard library, of a batch of matrices.

    `b` has the right-hand sides of "solve", as matrices.
    """

    fusion = "product"

    function: Literal["solve", "inv", "cholesky", "det", "slogdet", "qr"]
    a: Node
    b: Node | None = None
    position: int = 0

    @property
    def name(self) -> str:
        return self.function

    @property
    def shared_work(self) -> Hashable:
        return (self.function, self.a) if self.function in ("slogdet", "qr") else None

    def infer(self) -> TensorType:
        check(self.a.rank >= 2, f"{self.a} is no matrix")
        dtype, shape = self.a.dtype, self.a.shape
        if self.b:
            shape = (*broadcast([shape[:-2], self.b.shape[:-2]]), *self.b.shape[-2:])
        elif self.function == "qr":
            shape = spliced(shape, len(shape) - 1 - self.position, minimum(*shape[-2:]))
        elif self.function in ("det", "slogdet"):
            dtype, shape = dtype.real if self.position else dtype, shape[:-2]
        return TensorType(dtype, shape)

    def write(self, k: Writer) -> str:
        require(self.a.dtype.real in (FP32, FP64) and 0 not in self.a.shape, "such matrices")
        if self.b:  # With as many axes as a, b cannot be taken for vectors.
            return f"solve({k(self.a)}, expand({k(self.b)}, {k.shape()}))"
        text = f"{self.function}({k(self.a)})" + f"[{self.position}]" * (self.function in ("slogdet", "qr"))
        return text if k.node.rank else f"reshape({text}, [1])"
