"""The table from ONNX's ops to those of the graph IR, by family. An op outside it is inlined, if it is a function."""

from tilec.interop.onnx.converters import (  # noqa: F401
    elementwise,
    indexing,
    movement,
    norms,
    products,
    quantisation,
    recurrent,
    reductions,
    resampling,
    transforms,
    windows,
)  # fmt: skip
from tilec.interop.onnx.converters.table import CONVERTERS as CONVERTERS
