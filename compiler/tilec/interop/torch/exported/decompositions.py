"""How the ops of an exported program become those of the table. Unlike the backend, it can leave none to PyTorch."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch

from tilec.interop.torch import private
from tilec.interop.torch.backend import decompositions as of_backend
from tilec.interop.torch.backend.aten import overload, overloads
from tilec.interop.torch.backend.converters import CONVERTERS
from tilec.interop.torch.backend.whole_ops import EXPORT_DECOMPOSITIONS

# The backend leaves these whole, as PyTorch runs them faster than their parts would.
_FURTHER = "grid_sampler_2d addmv addr bucketize.Tensor dist narrow_copy view_copy permute_copy unbind_copy.int"


@cache
def decompositions() -> dict[Any, Any]:
    """An op that has no rule here stays whole."""
    rules = {op: rule for op, rule in torch.export.default_decompositions().items() if op not in CONVERTERS}
    rules |= {op: rule for op, rule in of_backend.decompositions().items() if not private.is_composite(op)}
    known = private.pytorch_decompositions(further := overloads(_FURTHER))
    own = {"diagonal": _diagonal, "_cdist_forward": _distances, "_trilinear": _trilinear}
    own |= {"_conj": torch.ops.aten._conj_physical.default}  # A kernel takes no lazy view.
    return (
        rules
        | {op: known[op] for op in further if op in known}
        | {overload(name): rule for name, rule in own.items()}
        | EXPORT_DECOMPOSITIONS
    )


def _diagonal(x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    x = x.movedim((dim1, dim2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    places = torch.arange(torch.sym_min(*x.shape[-2:]))
    return x[..., places, places]


def _distances(a: Any, b: Any, p: float, _: Any) -> Any:
    return torch.linalg.vector_norm(a[..., :, None, :] - b[..., None, :, :], p, -1)


def _trilinear(*arguments: Any) -> Any:
    """What `nn.Bilinear` calls."""
    a, w, b, *axes = arguments[:7]
    return torch.einsum("ni,oij,nj->no", a, w, b) if axes == [[1, 3], [0], [1, 2], [2, 3]] else NotImplemented
