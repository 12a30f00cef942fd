"""Binds a call's arguments to a kernel's parameters: kinds, keys, sizes, overlaps and results."""
