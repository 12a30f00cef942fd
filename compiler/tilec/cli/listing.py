"""`tilec list`: prints the bundled programs and their kernels."""

from tilec.cli.output import say_rows


def list_programs() -> None:
    """List the bundled programs and their kernels."""
    from tilec.tools.calls import signature_text
    from tilec.tools.check.kernel_under_test import bundled_programs, kernels_in

    say_rows((tested.name, signature_text(tested.kernel)) for path in bundled_programs() for tested in kernels_in(path))
