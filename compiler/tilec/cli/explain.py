"""`tilec explain`."""

from pathlib import Path
from typing import Annotated

import typer

from tilec.cli.output import say
from tilec.cli.parameters import Program, Target, Threads, Values

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also time the kernel, and write a page about it.")]


def explain(
    program: Program, values: Values = None, html: Html = None, target: Target = None, threads: Threads = None
) -> None:
    """Show, line by line, what was fused, tiled, vectorised and threaded, and what to change where it was not."""
    from tilec.formats.whole_files import whole_file
    from tilec.tools import explain as explaining
    from tilec.tools.backend import Backend
    from tilec.tools.calls import describe_arguments
    from tilec.tools.explain_page import page
    from tilec.tools.roofline import measure_roofline
    from tilec.tools.subjects import find_subject
    from tilec.tools.values import parse_assignments
    from tilec_runtime.targets import resolve_target

    chosen, subject = resolve_target(target, runnable=html is not None), find_subject(program)
    arguments = subject.first_arguments(parse_assignments(values or []))
    explanation = explaining.explain(subject.kernel, arguments, chosen)
    heading = f"({describe_arguments(arguments)}) on {chosen.name}"
    say((subject.name, "bold"), heading)
    say(f"tile shapes: {explanation.tiles}")
    for line in explanation.lines:
        if line.remarks:
            say("\n", (line.place, "bold"), f"  {line.text.strip()}")
        for remark in line.remarks:
            say((f"    {remark.topic:12}", "yellow" if remark.advice else "green"), remark.text)
            if remark.advice:
                say(f"{'':16}hint: {remark.advice}")
    if html:
        roof = measure_roofline(subject, arguments, Backend(target, threads))
        with whole_file(html) as stream:
            stream.write(page(subject.name + heading, explanation, roof, chosen.lanes).encode())
        say(f"\nwrote {html}")
