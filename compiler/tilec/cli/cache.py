"""`tilec cache`: shows or clears the build cache."""

from typing import Annotated

import typer

from tilec.cli.output import say_rows


def cache(clear: Annotated[bool, typer.Option("--clear", help="Remove every entry first.")] = False) -> None:
    """Show the size of the cache of compiled kernels, or clear it."""
    from tilec_runtime.build import cache

    if clear:
        cache.clear()
    rows = {
        "directory": str(cache.directory()),
        "entries": str(cache.entry_count()),
        "size": f"{cache.size() / 2**20:.1f} MiB of at most {cache.MAX_BYTES // 2**20} MiB",
    }
    say_rows(rows.items())
