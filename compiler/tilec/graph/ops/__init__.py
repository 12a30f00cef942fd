"""The ops of the graph IR, by family. Each is one class, with its attributes, its shape rule and its text."""

from tilec.graph.ops.base import TileOp, Update
from tilec.graph.ops.elementwise import (
    Add,
    Apply,
    BatchNorm,
    Bitcast,
    Clamp,
    Compare,
    Copy,
    Divide,
    Elu,
    LeakyRelu,
    Multiply,
    Power,
    Predicate,
    Remainder,
    Where,
)
from tilec.graph.ops.indexing import Embedding, Gather, IndexSelect, MaskedFill, Put, Scatter, Take
from tilec.graph.ops.movement import Arange, Concat, Flip, Full, Pad, Repeat, UpdateSlice
from tilec.graph.ops.products import Attention, AttentionGradient, Matmul, Recurrent, SoftmaxProduct
from tilec.graph.ops.reductions import AlongAxis, GroupNorm, LayerNorm, Reduce, Sort
from tilec.graph.ops.transforms import Fourier, Linalg, MakeComplex, Pairs, RealValued
from tilec.graph.ops.views import Expand, Permute, Reshape, Select, Slice, Unfold, View
from tilec.graph.ops.weights import FoldedBias, FoldedFilter, Join, Pack, Relayout, WeightOp
from tilec.graph.ops.windows import (
    AdaptivePool,
    AveragePool,
    Convolution,
    FilterGradient,
    Interpolate,
    MaxPool,
    MaxPoolGradient,
    TransposedConvolution,
)

__all__ = [
    "AdaptivePool", "Add", "AlongAxis", "Apply", "Arange", "Attention", "AttentionGradient", "AveragePool", "BatchNorm",
    "Bitcast", "Clamp", "Compare", "Concat", "Convolution", "Copy", "Divide", "Elu", "Embedding", "Expand",
    "FilterGradient", "Flip", "FoldedBias", "FoldedFilter", "Fourier", "Full", "Gather", "GroupNorm", "IndexSelect",
    "Interpolate", "Join", "LayerNorm", "LeakyRelu", "Linalg", "MakeComplex", "MaskedFill", "Matmul", "MaxPool",
    "MaxPoolGradient", "Multiply", "Pack", "Pad", "Pairs", "Permute", "Power", "Predicate", "Put", "RealValued",
    "Recurrent", "Reduce", "Relayout", "Remainder", "Repeat", "Reshape", "Scatter", "Select", "Slice", "SoftmaxProduct",
    "Sort", "Take", "TileOp", "TransposedConvolution", "Unfold", "Update", "UpdateSlice", "View", "WeightOp", "Where",
]  # fmt: skip
