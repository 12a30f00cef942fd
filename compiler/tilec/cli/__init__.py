"""The `tilec` command. Each subcommand is a module, and imports its tools only once it is chosen."""

import sys
import warnings
from collections.abc import Sequence

import typer

from tilec.cli import bench, cache, chat, check, compile, emit, explain, export, info, listing, ranks, run, tune
from tilec.cli.output import Status, report_error, show_build, show_warning
from tilec_runtime.build import progress
from tilec_runtime.errors import Error

app = typer.Typer(
    help="Compile tile programs and whole models to threaded SIMD C, and run, check and time them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(check.check)
app.command()(bench.bench)
app.command()(emit.emit)
app.command()(explain.explain)
app.command()(tune.tune)
app.command()(export.export)
app.command("compile")(compile.compile_model)
app.command(context_settings=chat.SETTINGS)(chat.chat)
app.command("list")(listing.list_programs)
app.command()(info.info)
app.command()(cache.cache)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    ranks.report_for_duty()
    progress.listeners[:] = [show_build]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            app(arguments, prog_name="tilec", obj=arguments)
    except (Error, MemoryError) as error:
        ranks.leave(report_error(error))
    except SystemExit as ending:
        if ending.code in (Status.FAILED, Status.BAD_INPUT):
            ranks.hear_out_the_others()
        ranks.leave(int(ending.code or 0))
