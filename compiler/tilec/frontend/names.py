"""Every name of the language, and what it stands for."""

from __future__ import annotations

from typing import Any

from tilec.frontend.library import LIBRARY
from tilec.frontend.loops import LOOPS
from tilec.frontend.objects import Axis, Scalar, Tensor
from tilec.ir.dtypes import DTYPES
from tilec.ops.collectives import COLLECTIVES
from tilec.ops.elementwise.arithmetic import ARITHMETIC
from tilec.ops.elementwise.choices import CHOICES
from tilec.ops.elementwise.maths import FUNCTIONS
from tilec.ops.elementwise.parts import COMPLEX_NUMBERS
from tilec.ops.fourier import FOURIER
from tilec.ops.movement import bitcasts, joining  # noqa: F401  # They add to the sections of others.
from tilec.ops.movement.indexing import INDEXING, SORTING
from tilec.ops.movement.layout import LAYOUT
from tilec.ops.movement.windows import WINDOWS
from tilec.ops.products import einsum  # noqa: F401  # They add to the sections of others.
from tilec.ops.products.matrix import MATRICES
from tilec.ops.random import RANDOM
from tilec.ops.reductions import REDUCTIONS
from tilec.ops.tiles import TILES

SECTIONS = (
    TILES, LOOPS, ARITHMETIC, FUNCTIONS, COMPLEX_NUMBERS, CHOICES, REDUCTIONS, SORTING, LAYOUT, WINDOWS, INDEXING,
    MATRICES, FOURIER, RANDOM, LIBRARY, COLLECTIVES,
)  # fmt: skip
OPS = {name: op for section in SECTIONS for name, op in section.ops.items()}
NAMES: dict[str, Any] = {
    **OPS,
    **{f"DT_{name.upper()}": dtype for name, dtype in DTYPES.items()},
    **Axis.__members__,
    "Scalar": Scalar,
    "Tensor": Tensor,
}
