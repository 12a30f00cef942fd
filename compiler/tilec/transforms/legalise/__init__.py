"""Legalisation: replaces the dtypes that no lane holds, and the functions that the SIMD API lacks.

A complex value becomes two real ones, and a uint64 an int64. No later pass knows of either.
"""
