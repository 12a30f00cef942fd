"""Tile IR on NumPy: slow, obvious, and the definition of the language."""

from tilec.interpreter.machine import Exchange, run

__all__ = ["Exchange", "run"]
