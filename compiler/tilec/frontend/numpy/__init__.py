"""NumPy's meaning: the rules under which the evaluator stages a function for `njit`."""
