"""From C text to a loaded library."""
