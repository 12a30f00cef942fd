"""Kernels that are written as Python functions: their source text, and the objects that they read."""
