"""The caches between a call and its C code, in memory and on disk. docs/architecture.md has a table of the levels."""
