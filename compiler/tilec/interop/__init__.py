"""Other frameworks. Nothing outside this package imports one."""
