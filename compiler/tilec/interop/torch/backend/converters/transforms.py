"""Complex numbers, Fourier transforms and linear algebra."""

from __future__ import annotations

from functools import partial
from typing import Any

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.writer import require
from tilec.interop.torch.backend.aten import overloads
from tilec.interop.torch.backend.converters.table import CONVERTERS, Result, axis_of, converts
from tilec.interop.torch.backend.whole_ops import LINALG

_TAKE_COMPLEX = """abs acos acosh add addmm alias angle asin asinh atan atanh bmm cat clone complex constant_pad_nd
    copy convert_element_type cos cosh cumprod cumsum detach div eq exp exp2 expand expm1 flip full full_like gather
    index index_select isnan linalg linalg_qr log log10 log1p log2 mean mm mul ne neg permute polar pow prod
    reciprocal repeat rsqrt scalar_tensor select sigmoid sin sinh slice slice_scatter sqrt squeeze sub sum tan tanh
    unfold unsqueeze view view_as_complex view_as_real where _conj_physical _fft_c2c _fft_c2r _fft_r2c _linalg_det
    _linalg_slogdet _to_copy _unsafe_view""".split()  # noqa: SIM905


def takes_complex(op: Any) -> bool:
    """The other converters would drop an imaginary part, or miss a conjugate."""
    return op.__name__.partition(".")[0] in _TAKE_COMPLEX


for _op in overloads("view_as_real view_as_complex"):
    CONVERTERS[_op] = lambda _, x: ops.Pairs(x)
for _name in ("complex", "polar"):
    converts(_name)(partial(lambda function, _, a, b: ops.MakeComplex(function, a, b), _name))


@converts("angle")
def _angle(_: Result, x: Node) -> ops.TileOp:
    require(x.dtype.kind == "complex", "real numbers")  # Eager takes -0.0 for positive.
    return ops.RealValued("angle", x)


def _fourier(function: Any, out: Result, x: Node, dims: list[int], scaling: int) -> ops.TileOp:
    """A `scaling` of 0 is none, 1 is by the root of the length, and 2 by the length."""
    axes, signal = tuple(axis_of(x, dim) for dim in dims), out if function == "irfftn" else x
    norm: Any = ("backward", "ortho", "forward")[2 - scaling if function[0] == "i" else scaling]
    return ops.Fourier(function, x, axes, tuple(signal.shape[axis] for axis in axes), norm)


@converts("_fft_c2c")
def _complex_transform(out: Result, x: Node, dims: list[int], scaling: int, forward: bool) -> ops.TileOp:
    return _fourier("fftn" if forward else "ifftn", out, x, dims, scaling)


@converts("_fft_r2c")
def _from_real(out: Result, x: Node, dims: list[int], scaling: int, is_half: bool) -> ops.TileOp:
    return _fourier("rfftn" if is_half else "fftn", out, x, dims, scaling)


@converts("_fft_c2r")
def _to_real(out: Result, x: Node, dims: list[int], scaling: int, _: Any) -> ops.TileOp:
    return _fourier("irfftn", out, x, dims, scaling)


@converts("_linalg_det")
def _determinant(out: Result, a: Node) -> ops.TileOp:
    require(out.position == 0, "its factors, which the gradient needs")
    return ops.Linalg("det", a)


@converts("_linalg_slogdet")
def _log_determinant(out: Result, a: Node) -> ops.TileOp:
    require(out.position < 2, "its factors, which the gradient needs")
    return ops.Linalg("slogdet", a, position=out.position)


@converts("linalg_qr")
def _qr(out: Result, a: Node, mode: str) -> ops.TileOp:
    require(mode == "reduced", f'the mode "{mode}"')
    return ops.Linalg("qr", a, position=out.position)


CONVERTERS[LINALG] = lambda _, function, a, b: ops.Linalg(function, a, b)
