"""The parts of complex numbers. These are the only elementwise ops that are not holomorphic."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.ir.tile import Op, Value
from tilec.ops.elementwise.operands import ANY, FLOATS, kind_of, unify
from tilec.ops.operands import as_language_value, scalar_kind
from tilec.ops.primitives import Array, arrange, compute, constant, crop, like
from tilec.ops.sections import Section

COMPLEX_NUMBERS = Section("Complex numbers")


def _joined(real: Array, imaginary: Array) -> Array:
    result = np.empty(np.broadcast(real, imaginary).shape, np.promote_types(real.dtype, np.complex64))
    result.real, result.imag = real, imaginary
    return result


REAL = Op("real", "elementwise", lambda _, __, z: z.real, derivative=lambda g, *_: g.complex(0))
IMAG = Op("imag", "elementwise", lambda _, __, z: z.imag, derivative=lambda g, *_: g.number(0).complex(g))
CONJ = Op("conj", "elementwise", lambda _, __, z: z.conj(), derivative=lambda g, *_: g.conj())
COMPLEX = Op("complex", "elementwise", lambda _, __, *parts: _joined(*parts), derivative=lambda g, *_: (g.real, g.imag))


def is_complex(thing: Any) -> bool:
    return (kind_of(thing) or scalar_kind(thing)) == "complex"


def _part(op: Op, t: Any) -> Any:
    dtype, (z,) = unify(op.name, [t], ANY)
    if dtype.kind == "complex":
        return as_language_value(compute(op, [z], dtype if op is CONJ else dtype.real))
    zero = crop(arrange(constant(0, dtype), [], z.shape), z.shape, z.valid) if op is IMAG else z
    return as_language_value(like([z], zero))


def joined(real: Value, imaginary: Value) -> Value:
    """Emits the complex number. Its parts are fp32 or fp64, and scalars or of one shape."""
    return compute(COMPLEX, [real, imaginary], real.dtype.complex)


@COMPLEX_NUMBERS.entry
def real(t: Any) -> Any:
    """The real part. `t.real` is the same."""
    return _part(REAL, t)


@COMPLEX_NUMBERS.entry
def imag(t: Any) -> Any:
    """The imaginary part, which is 0 for a real number. `t.imag` is the same."""
    return _part(IMAG, t)


@COMPLEX_NUMBERS.entry
def conj(t: Any) -> Any:
    """The complex conjugate."""
    return _part(CONJ, t)


def complex_(real: Any, imag: Any = 0.0) -> Any:
    """real + imag * 1j, with no arithmetic: an infinity or the sign of a zero stays in its part."""
    _, parts = unify("complex", [real, imag], FLOATS)
    return as_language_value(joined(*parts))


COMPLEX_NUMBERS.entry(complex_, "complex")
