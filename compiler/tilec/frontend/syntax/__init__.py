"""From a program's text to a syntax tree, which uses the node classes of Python's `ast`."""
