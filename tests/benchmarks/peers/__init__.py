"""The everyday kernels as users of PyTorch, NumPy and Numba would write them for speed.

There is a module for each family, and in it a function for each kernel, which takes the kernel's inputs and gives its
peers by name. Each peer allocates its result, in whichever layout suits it.
"""
