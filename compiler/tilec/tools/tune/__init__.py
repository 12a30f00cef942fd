"""Searches for faster schedules than the default, by measuring."""
