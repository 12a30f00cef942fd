"""The one table from ATen's ops to ours."""

from tilec.interop.torch.backend.table import elementwise, indexing, layout, products, reductions, windows  # noqa: F401
from tilec.interop.torch.backend.table.entries import TABLE as TABLE
