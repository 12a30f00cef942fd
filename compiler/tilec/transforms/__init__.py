"""From tile IR to tile IR."""
