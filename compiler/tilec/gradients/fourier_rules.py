"""The gradient rule of Fourier transforms: with no scaling, the adjoint of each is the one in the other direction."""

from __future__ import annotations

from typing import Any

from tilec.gradients.adjoints import Adjoints, Rule
from tilec.gradients.indexing_rules import coordinates
from tilec.ir.attributes import FourierAttrs
from tilec.ir.dtypes import INT64
from tilec.ir.index import Index
from tilec.ir.tile import Op, Value
from tilec.ops.elementwise.terms import Term
from tilec.ops.emitting import widened
from tilec.ops.fourier import DFT, transformed
from tilec.ops.primitives import from_index

_ADJOINTS: dict[str, Any] = {"forward": "inverse", "inverse": "forward", "from_real": "to_real", "to_real": "from_real"}


def _transform(value: Value, g: Value, adjoints: Adjoints) -> None:
    (x,), axis, form = value.operands, value.attrs(FourierAttrs).axis, value.attrs(FourierAttrs).form
    signal, g = x if form == "from_real" else value, widened(g, value.valid)
    length = signal.shape[axis], signal.valid[axis]
    g = _with_mirrored_scaled(g, axis, length[1], 0.5) if form == "from_real" else g
    part = transformed(g, FourierAttrs(axis, _ADJOINTS[form]), length)
    adjoints[x].add(_with_mirrored_scaled(part, axis, length[1], 2) if form == "to_real" else part)


def _with_mirrored_scaled(spectrum: Value, axis: int, length: Index, factor: float) -> Value:
    """In half a spectrum, each term but the first and that at length / 2 also stands for its mirror image."""
    k, z = Term(coordinates(spectrum.shape, axis), INT64), Term(spectrum, spectrum.dtype)
    is_alone, real = k.eq(0) | (k * 2).eq(Term(from_index(length), INT64)), z.real
    weights = is_alone.where(real.number(1), real.number(factor))
    return (real * weights).complex(z.imag * weights).value


RULES: dict[Op, Rule] = {DFT: _transform}
