"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tilec.pickles import reduced, restores
from tilec_runtime.caching import cached_property

Number = bool | int | float


@dataclass(frozen=True, eq=False)
class DType:
    """An element type, such as `DT_FP32`."""

    name: str
    kind: Literal["complex", "float", "int", "bool"]
    numpy_name: str
    short: str  # its name in the SIMD API
    c_type: str

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("dtype", self.name)  # dtypes compare by identity, so a copy must be the original

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is BF16:
            import ml_dtypes  # noqa: F401  # It teaches NumPy the name, and takes longer to import than all of tilec.
        return np.dtype(self.numpy_name)

    @property
    def size(self) -> int:
        return 2 if self is BF16 else self.numpy.itemsize

    @property
    def compute(self) -> DType:
        """The dtype that values are computed in: fp32 for the 16-bit floats, and otherwise this one."""
        return FP32 if self in (FP16, BF16) else self

    @property
    def is_half(self) -> bool:
        """Whether it is fp16 or bf16, so that a store rounds the computed value."""
        return self.compute is not self

    @property
    def is_inexact(self) -> bool:
        """Whether it is a float or complex, and so has gradients."""
        return self.kind in ("float", "complex")

    @property
    def real(self) -> DType:
        """The dtype of each part of a complex number, and otherwise this one."""
        return FP64 if self is COMPLEX128 else FP32 if self is COMPLEX64 else self

    @property
    def complex(self) -> DType:
        """The complex dtype of the same precision."""
        return COMPLEX128 if self.real is FP64 else COMPLEX64

    @property
    def lane(self) -> DType:
        """The type of the SIMD lane or C variable that holds a value of this dtype."""
        if self.kind == "int":
            return self if self is UINT64 else INT64 if self in (INT64, UINT32) else INT32
        return self.compute

    @property
    def lowest(self) -> Number:
        return int(np.iinfo(self.numpy).min) if self.kind == "int" else False if self is BOOL else -np.inf

    @property
    def highest(self) -> Number:
        return int(np.iinfo(self.numpy).max) if self.kind == "int" else True if self is BOOL else np.inf


FP64 = DType("fp64", "float", "float64", "f64", "double")
FP32 = DType("fp32", "float", "float32", "f32", "float")
FP16 = DType("fp16", "float", "float16", "f16", "uint16_t")
BF16 = DType("bf16", "float", "bfloat16", "bf16", "uint16_t")
INT8 = DType("int8", "int", "int8", "i8", "int8_t")
INT16 = DType("int16", "int", "int16", "i16", "int16_t")
INT32 = DType("int32", "int", "int32", "i32", "int32_t")
INT64 = DType("int64", "int", "int64", "i64", "int64_t")
UINT8 = DType("uint8", "int", "uint8", "u8", "uint8_t")
UINT16 = DType("uint16", "int", "uint16", "u16", "uint16_t")
UINT32 = DType("uint32", "int", "uint32", "u32", "uint32_t")
BOOL = DType("bool", "bool", "bool", "bool", "uint8_t")

# No lane holds these. `transforms/legalise/` replaces them with the others.
UINT64 = DType("uint64", "int", "uint64", "u64", "uint64_t")
COMPLEX64 = DType("complex64", "complex", "complex64", "c64", "float _Complex")
COMPLEX128 = DType("complex128", "complex", "complex128", "c128", "double _Complex")

_REAL = FP64, FP32, FP16, BF16, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, BOOL
DTYPES = {dtype.name: dtype for dtype in (*_REAL, COMPLEX64, COMPLEX128)}
BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in DTYPES.values()}
KINDS = ("bool", "int", "float", "complex")  # each can stand for those before it
SCALAR_TYPES = {"complex": COMPLEX128, "float": FP64, "int": INT64, "bool": BOOL}


def lossless_common_dtype(a: DType, b: DType) -> DType:
    """The smallest dtype that holds the values of both, or comes nearest to that."""
    if BF16 in (a, b) and a is not b:
        return lossless_common_dtype(a.compute, b.compute)
    return BY_NUMPY_NAME[np.promote_types(a.numpy, b.numpy).name]


def promoted(a: DType, b: DType) -> DType:
    """PyTorch's rule: a float beats an integer of any width, and an integer beats bool. A complex number beats all."""
    if "complex" in (a.kind, b.kind):
        return COMPLEX128 if FP64 in (a.real, b.real) else COMPLEX64
    return lossless_common_dtype(a, b) if a.kind == b.kind else max(a, b, key=lambda dtype: KINDS.index(dtype.kind))


def identity(combine: str, dtype: DType) -> Number:
    """The identity element of the op `combine`. For a float sum that is -0.0, not 0.0."""
    if combine == "add":
        return -0.0 if dtype.kind == "float" else 0
    return {"mul": 1, "maximum": dtype.lowest, "minimum": dtype.highest}[combine]


restores("dtype")(DTYPES.__getitem__)
