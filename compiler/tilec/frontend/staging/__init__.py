"""The staging evaluator: it runs a program's compile-time part, and emits the rest as tile IR."""
