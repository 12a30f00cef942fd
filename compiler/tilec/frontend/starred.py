"""What `from tilec import *` brings. It never grows, as a new name could replace one that its importer has."""

STARRED = (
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
)  # fmt: skip
