"""The choices: what is stored, which nests share loops, and how each loop is walked."""
