"""The driver: generated C that calls kernels one after another, for any sizes, with no Python between them.

calls     describes a call by where its tensors lie, in terms of the graph's symbols.
linking   compiles each call's kernel for those layouts, and works out the arguments of its C function.
source    writes the driver's C.
binaries  builds all of that, on several cores.
"""
