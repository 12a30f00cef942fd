"""`--sanitize`: runs the command again, in a Python that has AddressSanitizer's runtime from its start."""

import os
import sys

import typer

from tilec_runtime.build import sanitizers
from tilec_runtime.errors import ArgumentError


def restart_sanitized(context: typer.Context, *, interpret: bool) -> None:
    """Returns in the new process."""
    if interpret:
        raise ArgumentError("--sanitize checks compiled code, so it cannot go with --interpret")
    if not sanitizers.are_on():
        os.execve(sys.executable, [sys.executable, "-P", "-m", "tilec", *context.obj], sanitizers.environment())
