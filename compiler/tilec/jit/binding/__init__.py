"""Argument binding: from the Python values of a call to the operands, sizes and results of a C function."""
