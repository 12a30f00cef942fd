"""The choices for a matrix product: the order of its operands, its epilogue, its algorithm and its blocks."""
