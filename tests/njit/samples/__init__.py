from njit.samples import discrete, first, loops, more_loops, physics, signals, statistics  # noqa: F401  # They register their functions.
from njit.samples.registry import PROGRAMS, Inputs

__all__ = ["PROGRAMS", "Inputs"]
