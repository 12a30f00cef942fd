"""How much of this CPU's caches the cost model counts on. A tile cannot have all of one, as other data passes by."""

from tilec_runtime.platform import cpu
from tilec_runtime.targets import CACHE_LINE


def lines() -> int:
    """The cache lines, far apart, that a loop may touch and still find when it comes round again."""
    return cpu.cache_sizes().first // (4 * CACHE_LINE)


def streams() -> int:
    """The places in memory that a loop may read along at once."""
    return lines() // 2


def tile_bytes() -> int:
    """All the data that a tile reuses."""
    return cpu.cache_sizes().second * 3 // 4


def band_bytes() -> int:
    """The largest temporary of a band, which has several, and weights."""
    return tile_bytes() // 4


def front_bytes() -> int:
    """The data that several loops pass over in turn, and should find in the first-level cache."""
    return cpu.cache_sizes().first // 3
