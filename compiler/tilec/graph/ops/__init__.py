"""The ops of the graph IR, by family. Each is one class, with its attributes, its shape rule and its text."""

from tilec.graph.ops.base import TileOp, Update
from tilec.graph.ops.elementwise import (
    Add,
    Apply,
    BatchNorm,
    Clamp,
    Compare,
    Copy,
    Divide,
    Elu,
    Fmod,
    LeakyRelu,
    Multiply,
    Power,
    Predicate,
    Remainder,
    Where,
)
from tilec.graph.ops.indexing import Embedding, Gather, IndexSelect, MaskedFill, Put, Scatter, Take
from tilec.graph.ops.movement import Arange, Concat, Flip, Full, Pad, Repeat, UpdateSlice
from tilec.graph.ops.products import Attention, AttentionGradient, Matmul
from tilec.graph.ops.reductions import AlongAxis, LayerNorm, Reduce, Sort
from tilec.graph.ops.views import Expand, Permute, Reshape, Select, Slice, View
from tilec.graph.ops.weights import FoldedBias, FoldedFilter, Pack, Relayout, WeightOp
from tilec.graph.ops.windows import AdaptiveAveragePool, AveragePool, Convolution, MaxPool

__all__ = [
    "AdaptiveAveragePool", "Add", "AlongAxis", "Apply", "Arange", "Attention", "AttentionGradient", "AveragePool",
    "BatchNorm", "Clamp", "Compare", "Concat", "Convolution", "Copy", "Divide", "Elu", "Embedding", "Expand", "Flip",
    "Fmod", "FoldedBias", "FoldedFilter", "Full", "Gather", "IndexSelect", "LayerNorm", "LeakyRelu", "MaskedFill",
    "Matmul", "MaxPool", "Multiply", "Pack", "Pad", "Permute", "Power", "Predicate", "Put", "Reduce", "Relayout",
    "Remainder", "Repeat", "Reshape", "Scatter", "Select", "Slice", "Sort", "Take", "TileOp", "Update", "UpdateSlice",
    "View", "WeightOp", "Where",
]  # fmt: skip
