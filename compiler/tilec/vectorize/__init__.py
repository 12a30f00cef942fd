"""Gives vector code to the loops that the schedule gave lanes."""
