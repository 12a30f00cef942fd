"""Questions about loops, which change nothing."""
