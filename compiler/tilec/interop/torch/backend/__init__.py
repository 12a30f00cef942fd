"""The backend of `torch.compile`. It writes programs in the tile language, and uses the compiler as an author would.

entry     has AOTAutograd trace a model into ATen `graph`s, and `guards` what they assume. The first call hands each to
planning  which `rewrites` the graph, asks the `table` what it can lower, and chooses `layouts`;
clusters  cuts it into kernels, whose text `writer` writes.
runner    builds the kernels side by side, gives the `steps` their memory, and runs them.
folding   computes constants ahead, and keeps those of frozen weights in `snapshots`.
"""

import torch

from tilec_runtime.errors import ArgumentError

if torch.__version__ < (2, 9):
    raise ArgumentError(f"the backend tilec needs PyTorch 2.9 or later, not {torch.__version__}; upgrade torch")
