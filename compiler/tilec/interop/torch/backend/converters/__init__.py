"""The table from ATen's ops to those of the graph IR, by family."""

from tilec.interop.torch.backend.converters import (  # noqa: F401
    elementwise,
    indexing,
    layers,
    movement,
    reductions,
    transforms,
)
from tilec.interop.torch.backend.converters.table import CONVERTERS as CONVERTERS
from tilec.interop.torch.backend.converters.table import Result as Result
