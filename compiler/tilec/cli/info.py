"""`tilec info`: prints the targets, the C compiler and the cache that tilec finds on this machine."""

from tilec.cli.output import say_rows


def info() -> None:
    """Show the CPU, its targets and the C compiler."""
    import importlib.metadata
    import shlex

    from tilec_runtime.build import c_compiler, cache
    from tilec_runtime.errors import ToolchainError
    from tilec_runtime.platform import cpu
    from tilec_runtime.targets import available_targets, resolve_target

    try:
        compiler = c_compiler.find()
        compiler_text = shlex.join(compiler.command) + ": " + compiler.version.partition("\n")[0]
    except ToolchainError as error:
        compiler_text = str(error)

    default = resolve_target(None)
    targets = (f"{target.name} (default)" if target == default else target.name for target in available_targets())
    rows = {
        "tilec": importlib.metadata.version("tilec"),
        "cpu": cpu.model_name(),
        "threads": str(cpu.default_threads()),
        "targets": ", ".join(targets),
        "compiler": compiler_text,
        "cache": str(cache.directory()),
    }
    say_rows(rows.items())
