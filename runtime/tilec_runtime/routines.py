"""What the compiler must know about the routines, read from their headers."""

import re

from tilec_runtime.build.toolchain import INCLUDE_DIR

_MATMUL = dict(re.findall(r"\b(TC_\w+) = (\w+)", (INCLUDE_DIR / "tilec/routines/matmul.h").read_text(encoding="utf-8")))

PANEL = int(_MATMUL["TC_PANEL"], 0)
"""The columns in one panel of a packed right operand."""
PANEL_EXTRA_DEPTH = int(_MATMUL["TC_PANEL_EXTRA_DEPTH"], 0)
"""The rows that a panel needs room for, beyond its depth."""
MATMUL_SCRATCH_BYTES = int(_MATMUL["TC_MATMUL_SCRATCH_BYTES"], 0)
"""The scratch that one call of a product's routine needs."""
