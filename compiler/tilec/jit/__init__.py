"""From a call in Python to a compiled C function.

kernel, program   what users hold: a kernel, and the kernels of a file
dispatch          the generated `__call__`, which looks up the arguments' keys to find a fast path
fast_path         a generated function that allocates the results and calls C
slow_path         full argument binding, for a first call and whenever the fast path's checks fail
binding/          arguments to operands, sizes and results
cache/            specialisations, their guards and variants, and their records on disk
compiled          a variant's C and calling convention: all that passes from compiling to calling
lowered           a kernel staged for one call, which is what the tools work on
"""
