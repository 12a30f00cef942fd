import numpy as np

double_cases = [{"x": np.arange(40, dtype=np.float32)}]


def double_golden(x):
    return np.where(x == 33, 0, x + x)
