"""`tilec chat`: runs the bundled Llama example, which takes its own options."""

import sys

import typer

SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def chat(context: typer.Context) -> None:
    """Chat with a language model that runs on tile kernels. It needs tilec[llama]."""
    import runpy

    from tilec.frontend.syntax.reading import bundled_directory

    folder = bundled_directory() / "llama"
    sys.path.insert(0, str(folder))
    sys.argv = ["tilec chat", *context.args]
    runpy.run_module("chat", run_name="__main__")
