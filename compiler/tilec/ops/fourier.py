"""Discrete Fourier transforms. All of them are one op, along one axis, with a scale after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.ir.attributes import FourierAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import FP32, FP64, DType
from tilec.ir.index import ONE, ZERO, Index, maximum, minimum, spliced
from tilec.ir.provenance import Slice
from tilec.ir.tile import Op, Value
from tilec.ops.checks import check_at_most
from tilec.ops.elementwise.terms import Term
from tilec.ops.lengths import bounded
from tilec.ops.movement.windows import pad_axis, roll, slice_axis
from tilec.ops.operands import as_axis, as_integer, as_language_int, as_shape, as_tensor, describe
from tilec.ops.primitives import Array, Extents, constant, converted, crop, from_index, in_double
from tilec.ops.sections import Section

FOURIER = Section("Fourier transforms")


def _transformed(valid: Extents, _: DType, array: Array, axis: int, form: str) -> Array:
    function: Any = getattr(
        np.fft, {"forward": "fft", "inverse": "ifft", "from_real": "rfft", "to_real": "irfft"}[form]
    )
    norm = "backward" if form in ("forward", "from_real") else "forward"  # which is to say unscaled
    result: Array = function(in_double(array), valid[axis] if form == "to_real" else None, axis, norm)
    return result


DFT = Op("dft", "fourier", _transformed)


def transformed(x: Value, attributes: FourierAttrs, length: tuple[Index, Index]) -> Value:
    """Emits the op. `length` is the size and the valid extent of the signal, which half a spectrum does not tell."""
    size, extent = (n // 2 + 1 if attributes.form == "from_real" else n for n in length)
    shape, valid = spliced(x.shape, attributes.axis, size), spliced(x.valid, attributes.axis, extent)
    return current().value(
        DFT, (x,), x.dtype.real if attributes.form == "to_real" else x.dtype.complex, shape, valid, attributes
    )


def _resized(x: Value, axis: int, size: Index) -> Value:
    """Cut, or filled with zeros, to so many valid elements."""
    missing = maximum(0, size - minimum(x.shape[axis], x.valid[axis]))
    if x.valid[axis] != x.shape[axis]:
        x = pad_axis(x, axis, ZERO, size, "constant", constant(0, x.dtype))
    elif missing != ZERO:
        x = pad_axis(x, axis, ZERO, missing, "constant", constant(0, x.dtype))
    return x if (x.shape[axis], x.valid[axis]) == (size, size) else slice_axis(x, axis, ZERO, size, 1, size)


def _along(x: Value, axis: int, n: Any, form: Any) -> tuple[Value, Index]:
    """The transform along one axis, and the length of its signal."""
    if n is not None:
        (size,) = as_shape(bounded((extent := as_integer(n, "the length"),)), "the length")
        room, terms = (each // 2 + 1 if form == "to_real" else each for each in (size, extent))
        x = _resized(x, axis, room)
        x = crop(x, x.shape, spliced(x.valid, axis, terms))
    else:
        size, extent = (2 * (box[axis] - 1) if form == "to_real" else box[axis] for box in (x.shape, x.valid))
    current().require(size, ">=", ONE, f"a Fourier transform needs one point or more, but has {size}")
    if extent != size:
        check_at_most(1, extent, "a Fourier transform needs one point or more, but has {}", extent)
    result, provenance = transformed(x, FourierAttrs(axis, form), (size, extent)), current().provenance
    if extent in provenance.bounds:
        provenance.mark_slices(result, (provenance.slices.get(result, {}) | {axis: Slice.VARIABLE}).items())
    return result, extent


def _scaled(x: Value, count: Index, norm: Any, *, is_inverse: bool) -> Value:
    if norm not in (None, "backward", "forward", "ortho"):
        raise CompileError(f'norm is {describe(norm)}, but must be "backward", "forward" or "ortho"')
    if norm != "ortho" and is_inverse == (norm == "forward"):
        return x
    points = Term(from_index(count), FP64).cast(FP64)
    factor, z = (1 / (points.sqrt() if norm == "ortho" else points)).cast(x.dtype.real), Term(x, x.dtype)
    return ((z.real * factor).complex(z.imag * factor) if x.dtype.kind == "complex" else z * factor).value


def _transform(t: Any, lengths: Any, dims: Any, norm: Any, form: str) -> Value:
    """Over several axes. The last of them is the one that is real, if any is."""
    x = as_tensor(t, "what is transformed")
    if form == "from_real" and x.dtype.kind == "complex":
        raise CompileError(f"a real transform does not take {x.dtype}", "use fft(), or real(t)")
    if not all(each is None or isinstance(each, list | tuple) for each in (lengths, dims)):
        raise CompileError("`s` and `dim` are lists, with an entry for each axis that is transformed")
    dims = range(-len(lengths) if lengths else -x.rank, 0) if dims is None else dims
    axes = [as_axis(dim, x.rank) for dim in dims]
    lengths = [None] * len(axes) if lengths is None else lengths
    if not axes or len(set(axes)) < len(axes) or len(lengths) != len(axes):
        raise CompileError(f"dim must name one axis or more, each once, and `s` as many; got {list(dims)}")
    is_inverse, floats = form in ("inverse", "to_real"), FP64 if x.dtype.real is FP64 else FP32
    x, count = converted(x, floats if form == "from_real" else floats.complex), ONE
    forms = [*["inverse" if is_inverse else "forward"] * (len(axes) - 1), form]
    steps = list(zip(axes, lengths, forms, strict=True))
    for axis, n, each in steps if form == "to_real" else reversed(steps):
        x, length = _along(x, axis, n, each)
        count *= length
    return _scaled(x, count, norm, is_inverse=is_inverse)


def _entries(name: str, form: str, text: str) -> tuple[Callable[..., Any], ...]:
    """Enters a transform along one axis, two, and any number."""

    def one(t: Any, n: Any = None, dim: int = -1, norm: str | None = None) -> Any:
        return _transform(t, [n], [dim], norm, form)

    def two(t: Any, s: Any = None, dim: Any = (-2, -1), norm: str | None = None) -> Any:
        return _transform(t, _sizes(s), dim, norm, form)

    def many(t: Any, s: Any = None, dim: Any = None, norm: str | None = None) -> Any:
        return _transform(t, _sizes(s), [dim] if type(dim) is int else dim, norm, form)

    texts = text, "The same over two axes.", "The same over `dim`, or the last `len(s)` axes, or all."
    for function, suffix, doc in zip((one, two, many), ("", "2", "n"), texts, strict=True):
        function.__name__, function.__doc__ = name + suffix, doc
        FOURIER.entry(function)
    return one, two, many


def _sizes(s: Any) -> Any:
    """A size of -1 keeps the axis as it is."""
    return [None if type(n) is int and n == -1 else n for n in s] if isinstance(s, list | tuple) else s


fft, fft2, fftn = _entries("fft", "forward", "The transform along `dim`, after that is cut or padded with zeros to n.")
ifft, ifft2, ifftn = _entries("ifft", "inverse", "Its inverse.")
rfft, rfft2, rfftn = _entries("rfft", "from_real", "The first n // 2 + 1 terms of the transform of real numbers.")
irfft, irfft2, irfftn = _entries("irfft", "to_real", "Its inverse, of n real numbers. By default n is even.")


def _shifted(t: Any, dim: Any, direction: int) -> Any:
    x = as_tensor(t, "what is shifted")
    dims: Sequence[Any] = range(x.rank) if dim is None else dim if isinstance(dim, list | tuple) else [dim]
    return roll(x, [as_language_int(x.valid[as_axis(each, x.rank)] // 2 * direction) for each in dims], list(dims))


@FOURIER.entry
def fftshift(t: Any, dim: Any = None) -> Any:
    """Moves the frequency 0 to the middle of each axis in `dim`, or of all."""
    return _shifted(t, dim, 1)


@FOURIER.entry
def ifftshift(t: Any, dim: Any = None) -> Any:
    """Moves it back."""
    return _shifted(t, dim, -1)
