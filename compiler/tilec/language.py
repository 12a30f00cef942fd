"""The names of the language as Python sees them, for kernels written with `@tilec.jit`.

Type checkers and editors cannot work out `__all__`. Without one they follow the imports, of which `*` and `x as x` are
the forms that hand a name on.
"""

from tilec.ops import reductions
from tilec.ops.movement.bitcasts import bitcast as bitcast
from tilec.ops.products.einsum import einsum as einsum
from tilec.ops.random import rand as rand, randn as randn, threefry as threefry
from tilec.ops.movement.windows import (
    chunk as chunk,
    flip as flip,
    pad as pad,
    roll as roll,
    split as split,
    unfold as unfold,
)
from typing import TYPE_CHECKING

from tilec.frontend.loops import is_loop_begin as is_loop_begin, is_loop_end as is_loop_end, loop as loop
from tilec.frontend.library import LIBRARY_FUNCTIONS
from tilec.frontend.names import NAMES
from tilec.frontend.objects import Axis, Scalar as Scalar, Tensor as Tensor
from tilec.ir import dtypes
from tilec.ops.collectives import (
    all_gather as all_gather, all_reduce as all_reduce, rank as rank, reduce_scatter as reduce_scatter,
    world_size as world_size,
)  # fmt: skip
from tilec.ops.elementwise.arithmetic import *
from tilec.ops.elementwise.choices import *
from tilec.ops.elementwise.maths import *
from tilec.ops.elementwise import parts
from tilec.ops.elementwise.parts import conj as conj, imag as imag, real as real
from tilec.ops.fourier import (
    fft as fft, fft2 as fft2, fftn as fftn, fftshift as fftshift, ifft as ifft, ifft2 as ifft2, ifftn as ifftn,
    ifftshift as ifftshift, irfft as irfft, irfft2 as irfft2, irfftn as irfftn, rfft as rfft, rfft2 as rfft2,
    rfftn as rfftn,
)  # fmt: skip
from tilec.ops.movement.indexing import (
    argsort as argsort, gather as gather, index_add_ as index_add_, index_select as index_select, scatter_ as scatter_,
    scatter_add_ as scatter_add_, sort as sort, topk as topk,
)  # fmt: skip
from tilec.ops.movement.joining import concat as concat, stack as stack
from tilec.ops.movement.layout import (
    expand as expand, flatten as flatten, permute as permute, reshape as reshape, squeeze as squeeze,
    transpose as transpose, tril as tril, triu as triu, unflatten as unflatten, unsqueeze as unsqueeze,
)  # fmt: skip
from tilec.ops.products.matrix import matmul as matmul
from tilec.ops.reductions import (
    amax as amax, amin as amin, argmax as argmax, argmin as argmin, cummax as cummax, cummin as cummin,
    cumprod as cumprod, cumsum as cumsum, mean as mean, prod as prod, sum as sum,
)  # fmt: skip
from tilec.ops.tiles import (
    arange as arange, assemble as assemble, fillpad as fillpad, full as full, full_like as full_like, ones as ones,
    ones_like as ones_like, zeros_like as zeros_like,
    set_cube_tile_shapes as set_cube_tile_shapes, set_tile_shapes as set_tile_shapes,
    set_vec_tile_shapes as set_vec_tile_shapes, tensor as tensor, view as view, zeros as zeros,
)  # fmt: skip

any, all, complex = reductions.any_, reductions.all_, parts.complex_
softmax, log_softmax, gelu, silu = map(LIBRARY_FUNCTIONS.__getitem__, ["softmax", "log_softmax", "gelu", "silu"])
conv1d, conv2d, conv3d = (LIBRARY_FUNCTIONS[f"conv{n}d"] for n in (1, 2, 3))
conv1d_weight, conv2d_weight, conv3d_weight = (LIBRARY_FUNCTIONS[f"conv{n}d_weight"] for n in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (LIBRARY_FUNCTIONS[f"conv_transpose{n}d"] for n in (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = (LIBRARY_FUNCTIONS[f"max_pool{n}d"] for n in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (LIBRARY_FUNCTIONS[f"avg_pool{n}d"] for n in (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    LIBRARY_FUNCTIONS[f"adaptive_max_pool{n}d"] for n in (1, 2, 3)
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    LIBRARY_FUNCTIONS[f"adaptive_avg_pool{n}d"] for n in (1, 2, 3)
)
lstm, gru, lstm_cell, gru_cell = map(LIBRARY_FUNCTIONS.__getitem__, ["lstm", "gru", "lstm_cell", "gru_cell"])
group_norm, interpolate = LIBRARY_FUNCTIONS["group_norm"], LIBRARY_FUNCTIONS["interpolate"]
var, std, logsumexp, searchsorted = map(LIBRARY_FUNCTIONS.__getitem__, ["var", "std", "logsumexp", "searchsorted"])
layer_norm, rms_norm = LIBRARY_FUNCTIONS["layer_norm"], LIBRARY_FUNCTIONS["rms_norm"]
solve, solve_triangular, inv = map(LIBRARY_FUNCTIONS.__getitem__, ["solve", "solve_triangular", "inv"])
det, slogdet, cholesky, qr = map(LIBRARY_FUNCTIONS.__getitem__, ["det", "slogdet", "cholesky", "qr"])
linspace, eye, outer, dot, clone = map(LIBRARY_FUNCTIONS.__getitem__, ["linspace", "eye", "outer", "dot", "clone"])
nonzero, fftfreq, rfftfreq = map(LIBRARY_FUNCTIONS.__getitem__, ["nonzero", "fftfreq", "rfftfreq"])

STATIC, DYNAMIC = Axis.STATIC, Axis.DYNAMIC
DT_FP64, DT_FP32, DT_FP16, DT_BF16 = dtypes.FP64, dtypes.FP32, dtypes.FP16, dtypes.BF16
DT_INT8, DT_INT16, DT_INT32, DT_INT64 = dtypes.INT8, dtypes.INT16, dtypes.INT32, dtypes.INT64
DT_UINT8, DT_UINT16, DT_UINT32, DT_BOOL = dtypes.UINT8, dtypes.UINT16, dtypes.UINT32, dtypes.BOOL
DT_UINT64, DT_COMPLEX64, DT_COMPLEX128 = dtypes.UINT64, dtypes.COMPLEX64, dtypes.COMPLEX128

if not TYPE_CHECKING:
    __all__ = list(NAMES)
