"""`tilec export`."""

from pathlib import Path
from typing import Annotated

import typer

from tilec.cli.output import say, warn
from tilec.cli.parameters import Program, Target, Values

Folder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write, or to add to.")]
Name = Annotated[
    str | None, typer.Option(help="Write NAME.c and NAME.h, with the function tilec_NAME. By default the kernel's.")
]


def export(program: Program, output: Folder, values: Values = None, name: Name = None, target: Target = None) -> None:
    """Write a kernel as C that needs no Python. The values give the dtypes, ranks and constants; sizes stay dynamic."""
    from tilec.codegen.standalone import standalone
    from tilec.context import Context
    from tilec.formats.whole_files import write_into
    from tilec.kernel import exported_function
    from tilec.launch.options import Options
    from tilec.pipeline import lower_fully
    from tilec.tools.exports import check_room
    from tilec.tools.subjects import find_subject
    from tilec.tools.values import parse_assignments
    from tilec_runtime.build.toolchain import INCLUDE_DIR
    from tilec_runtime.targets import resolve_target

    chosen, subject = resolve_target(target, runnable=False), find_subject(program)
    function = exported_function(subject.kernel, subject.first_arguments(parse_assignments(values or [])))
    lowered = lower_fully(function, Context(chosen, Options().tiles_for(function.signature, chosen)))
    exported = standalone(lowered, chosen, name)
    cautions = check_room(output, exported)
    runtime = (path for path in INCLUDE_DIR.rglob("*.[ch]") if path.stem != "launch")
    files = {str(path.relative_to(INCLUDE_DIR)): path.read_text(encoding="utf-8") for path in runtime}
    write_into(output, files | {f"{exported.name}.c": exported.source, f"{exported.name}.h": exported.header})
    for caution in cautions:
        warn(caution)
    say(f"wrote {output / exported.name}.c, its header, and the headers that it needs")
    say(f"build it with: cc {' '.join(exported.flags)} -c {output / exported.name}.c")
