"""The backend of `torch.compile`: an importer from ATen to the graph IR, and a runner of its plans on tensors.

entry     has AOTAutograd trace a model into ATen graphs, with our `decompositions`, and `guards` what they assume.
importer  makes each a graph of external calls, with its `symbols`; `converters` turn those that they can into our ops.
runner    plans and builds the graph at its first call, and executes the plan.
weights   keeps what is folded from frozen weights, in `snapshots` that all graphs share.
"""

import torch  # noqa: F401

from tilec.interop.torch import private

private.require("the backend of torch.compile")
