"""Ops that move elements and compute nothing: reshapes, slices, windows, gathers, sorts and bitcasts."""
