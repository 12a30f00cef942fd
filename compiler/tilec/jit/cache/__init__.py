"""Finds or makes the compiled kernel for a call. docs/architecture.md has a table of the levels of cache."""
