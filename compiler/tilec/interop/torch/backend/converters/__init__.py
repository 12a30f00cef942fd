"""The table from ATen's ops to those of the graph IR, by family."""

from tilec.interop.torch.backend.converters import elementwise, indexing, layers, movement, reductions  # noqa: F401
from tilec.interop.torch.backend.converters.table import CONVERTERS as CONVERTERS
from tilec.interop.torch.backend.converters.table import Result as Result
