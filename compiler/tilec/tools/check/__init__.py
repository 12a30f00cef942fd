"""Compares a kernel with a golden, the interpreter or finite differences."""
