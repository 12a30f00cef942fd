"""Every name that kernels use. A `.tile` file sees them bare, or behind `tilec.` or `pypto.`."""

from tilec.frontend.loops import is_loop_begin, is_loop_end, loop
from tilec.frontend.objects import Axis, Scalar, Tensor
from tilec.ir import dtypes
from tilec.ops.arithmetic import (
    abs,
    add,
    ceil,
    ceildiv,
    clip,
    cos,
    div,
    eq,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    floor_div,
    fma,
    ge,
    gt,
    isfinite,
    isnan,
    le,
    log,
    log1p,
    log2,
    logical_and,
    logical_not,
    logical_or,
    lt,
    maximum,
    minimum,
    mul,
    ne,
    neg,
    pow,
    reciprocal,
    relu,
    remainder,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sqrt,
    sub,
    tanh,
    trunc,
    where,
)  # fmt: skip
from tilec.ops.collectives import all_gather, all_reduce, rank, reduce_scatter, world_size
from tilec.ops.elementwise import cast
from tilec.ops.indexing import argsort, gather, index_add_, index_select, scatter_, topk
from tilec.ops.layout import concat, expand, permute, reshape, squeeze, transpose, tril, triu, unsqueeze
from tilec.ops.matrix import matmul
from tilec.ops.reductions import amax, amin, argmax, argmin, cumsum, mean, prod, sum
from tilec.ops.tiles import (
    arange,
    assemble,
    fillpad,
    full,
    ones,
    set_cube_tile_shapes,
    set_tile_shapes,
    tensor,
    view,
    zeros,
)  # fmt: skip

set_vec_tile_shapes = set_tile_shapes
STATIC, DYNAMIC = Axis.STATIC, Axis.DYNAMIC
DT_FP64, DT_FP32, DT_FP16, DT_BF16 = dtypes.FP64, dtypes.FP32, dtypes.FP16, dtypes.BF16
DT_INT8, DT_INT16, DT_INT32, DT_INT64 = dtypes.INT8, dtypes.INT16, dtypes.INT32, dtypes.INT64
DT_UINT8, DT_UINT16, DT_UINT32, DT_BOOL = dtypes.UINT8, dtypes.UINT16, dtypes.UINT32, dtypes.BOOL

__all__ = [
    "DT_BF16", "DT_BOOL", "DT_FP16", "DT_FP32", "DT_FP64", "DT_INT8", "DT_INT16", "DT_INT32", "DT_INT64", "DT_UINT8",
    "DT_UINT16", "DT_UINT32", "DYNAMIC", "STATIC", "Scalar", "Tensor", "abs", "add", "all_gather", "all_reduce", "amax",
    "amin", "arange", "argmax", "argmin", "argsort", "assemble", "cast", "ceil", "ceildiv", "clip", "concat", "cos",
    "cumsum", "div", "eq", "erf", "exp", "exp2", "expand", "expm1", "fillpad", "floor", "floor_div", "fma", "full",
    "gather", "ge", "gt", "index_add_", "index_select", "is_loop_begin", "is_loop_end", "isfinite", "isnan", "le",
    "log", "log1p", "log2", "logical_and", "logical_not", "logical_or", "loop", "lt", "matmul", "maximum", "mean",
    "minimum", "mul", "ne", "neg", "ones", "permute", "pow", "prod", "rank", "reciprocal", "reduce_scatter", "relu",
    "remainder", "reshape", "round", "rsqrt", "scatter_", "set_cube_tile_shapes", "set_tile_shapes",
    "set_vec_tile_shapes", "sigmoid", "sign", "sin", "sqrt", "squeeze", "sub", "sum", "tanh", "tensor", "topk",
    "transpose", "tril", "triu", "trunc", "unsqueeze", "view", "where", "world_size", "zeros",
]  # fmt: skip
