"""What the compiler decided about each line of a kernel, as text or as a page."""
