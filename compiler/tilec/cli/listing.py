"""`tilec list`."""

from tilec.tools.output import say_rows


def list_programs() -> None:
    """List the bundled programs and their kernels."""
    from tilec.tools.calls import call_form
    from tilec.tools.subjects import bundled_programs, subjects_in

    say_rows((subject.name, call_form(subject.kernel)) for path in bundled_programs() for subject in subjects_in(path))
