"""A few values, repeated until there is work for three threads."""

import numpy as np

ROWS = 1500


def spread(values, dtype=np.float32):
    """Along rows of 37, so that each value meets the first lane, the last lane and the tail."""
    return np.resize(np.array(values, dtype), (ROWS, 37))


def rows(values, dtype=np.float32):
    return np.tile(np.array(values, dtype), (ROWS, 1))
