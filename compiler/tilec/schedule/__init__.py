"""The scheduling decisions: what is stored, which nests are fused, and how each loop is tiled and vectorised."""
