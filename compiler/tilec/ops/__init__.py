"""The operations of the language. Each module states its ops' typing, valid shapes and NumPy reference."""
