"""Whole models that run as one C call, and can be saved or exported.

assembly    plans an imported graph, and makes of it a `module`, which is plain data, and one block of weights.
native      builds a module's driver and kernels.
model       is what users call. `signature` checks their arguments, and `interpreting` serves the interpreter.
files       saves and loads a model, in the terms of `encoding`.
standalone  writes a model as a C library.

Loading and calling a saved model imports none of the compiler.
"""
