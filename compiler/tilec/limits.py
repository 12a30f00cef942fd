"""The sizes past which a program is refused. docs/limits.md states them."""

SOURCE_BYTES = 1 << 20
SYNTAX_DEPTH = 100  # brackets, blocks and unary operators; a chain such as a + b + c does not nest
CALL_DEPTH = 64
RUN_TIME_NESTING = 24
STEPS = 2_000_000
OPERATIONS = 50_000
COLLECTION_LENGTH = 1_000_000
INTEGER_BITS = 4096
RANK = 10
SCRATCH_BYTES = 16 << 30  # as TC_SCRATCH_LIMIT in kernel/scratch.h, which enforces it
VARIANTS = 8
HOT_CALLS = 32
BUILDS_BEFORE_WARNING = 16
