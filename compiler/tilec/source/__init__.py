"""Writes tile IR as a program in the language, which computes the same.

The text computes 16-bit floats in fp32, as the IR does, and rounds with a cast where that rounds. It leaves tile shapes
to the compiler.
"""
