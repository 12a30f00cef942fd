"""The errors that a user can cause. Any other exception is a bug in tilec."""


class Error(Exception):
    """The base of every error that tilec reports."""


class ArgumentError(Error):
    """An argument, option or input file is unusable. Raised before anything is written."""


class KernelError(Error):
    """A kernel stopped while running. What it had written is unspecified."""

    reason = ""
    """The message without its source line, if a check failed."""


class ToolchainError(Error):
    """The C compiler or the cache directory is missing or does not work."""
