"""Random arguments for the calls in `calls.txt`, by their names."""

import numpy as np

INTEGERS = [np.int64, np.int32, np.uint8, np.int8, np.int16, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float64, np.float32]
DTYPES = [*FLOATS, np.float64, np.int64, np.int64, *INTEGERS, np.bool_, np.complex128, np.complex64]
NAMES = "abcdikmnpqrsTuvwxyz"


def array(random, shape, dtype, *, is_finite=False):
    """Its numbers are small and often equal. It may lie in memory in any order, backwards, or with gaps."""
    steps = [random.choice([1, 2, -1], p=[0.8, 0.1, 0.1]) for _ in shape]
    order = random.permutation(len(shape)) if random.random() < 0.3 else np.arange(len(shape))
    size = [shape[axis] * abs(steps[axis]) for axis in order]
    kind = np.dtype(dtype).kind
    values = random.integers(0 if kind in "ub" else -3, 2 if kind == "b" else 4, size).astype(dtype)
    if kind in "fc":
        values += (random.integers(0, 8, size) / 8 * (random.random(size) < 0.7)).astype(dtype)
        if not is_finite and random.random() < 0.2:
            values[random.random(size) < 0.2] = random.choice([np.nan, np.nan, np.inf, -np.inf]) if kind == "f" else 0
    if kind == "c":
        values += 1j * random.integers(-2, 3, size)
    return values.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


def arguments(seed):
    random = np.random.default_rng(seed)

    def pick(options):
        return options[random.integers(len(options))]

    def shape(rank):
        return tuple(
            int(random.choice([0, 1, 2, 3, 4, 5], p=[0.04, 0.12, 0.21, 0.21, 0.21, 0.21])) for _ in range(rank)
        )

    common, vector, side = shape(random.integers(1, 4)), shape(1), int(random.integers(2, 5))
    square = array(random, (side, side), pick([*FLOATS, np.complex128]), is_finite=True)
    return {
        "a": array(random, common, pick(DTYPES)),
        "b": array(random, common, pick(DTYPES)),
        "x": array(random, common, pick(FLOATS)),
        "y": array(random, common, pick([*FLOATS, np.int32, np.complex128]), is_finite=True),
        "z": array(random, common, pick([np.complex64, np.complex128])),
        "v": array(random, vector, pick(DTYPES), is_finite=True),
        "u": array(random, vector, pick(DTYPES), is_finite=True),
        "w": array(random, shape(1), pick(DTYPES), is_finite=True),
        "i": array(random, shape(1), pick([np.int64, np.int32, np.int8])) // 2,
        "m": array(random, shape(2), pick(DTYPES), is_finite=True),
        "c": array(random, shape(3), pick(DTYPES), is_finite=True),
        "q": array(random, (side, side), pick(DTYPES), is_finite=True),
        "p": square @ square.conj().T + 9 * np.eye(side, dtype=square.dtype),
        "d": int(random.integers(-len(common), len(common))),
        "k": int(random.integers(-3, 4)),
        "n": int(random.integers(0, 6)),
        "r": pick([0.375, -0.625, 1.75, 0.0, 2.0, 0.875]),
        "s": pick([2, -1, 0.5, -1.25, 1.5 - 0.5j, np.float32(1.5), np.int16(3), np.float64(-2), True]),
        "T": pick(DTYPES),
    }
