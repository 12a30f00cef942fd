"""From tile IR to nests, and from scheduled nests to loops."""
