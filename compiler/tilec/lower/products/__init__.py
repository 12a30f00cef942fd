"""From a block of a matrix product to calls of the runtime's routines."""
