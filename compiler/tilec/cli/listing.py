"""`tilec list`."""

from tilec.cli.output import say_rows


def list_programs() -> None:
    """List the bundled programs and their kernels."""
    from tilec.tools.calls import call_form
    from tilec.tools.check.kernel_under_test import bundled_programs, kernels_in

    say_rows((tested.name, call_form(tested.kernel)) for path in bundled_programs() for tested in kernels_in(path))
