"""NumPy functions as people write them. Each is registered with a function that makes its arguments."""

import numpy as np

PROGRAMS = {}


class Inputs:
    """Random arguments, at the benchmark's sizes or, for tests, at about their square roots."""

    def __init__(self, is_small=False, seed=0):
        self._is_small, self._extra = is_small, seed
        self.random = np.random.default_rng(seed)

    def __call__(self, size):
        return int(size**0.5) + 3 + self._extra if self._is_small else size

    def normal(self, *shape):
        return self.random.standard_normal(tuple(map(self, shape)))

    def uniform(self, *shape, low=0.0, high=1.0):
        return self.random.uniform(low, high, tuple(map(self, shape)))

    def integers(self, stop, *shape, dtype=np.int64):
        return self.random.integers(0, stop, tuple(map(self, shape)), dtype=dtype)

    def positive_definite(self, size):
        a = self.normal(size, size)
        return a @ a.T / len(a) + np.eye(len(a))


def takes(make_arguments):
    def register(function):
        PROGRAMS[function.__name__] = function, make_arguments
        return function

    return register
