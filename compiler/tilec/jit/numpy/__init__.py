"""`njit`: calling a NumPy function as a kernel."""
