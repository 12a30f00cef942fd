"""An explanation as one HTML page that needs nothing else."""

from __future__ import annotations

import re
from collections.abc import Iterator
from html import escape
from importlib import resources
from string import Template

from tilec.codegen.text import comment
from tilec.tools.explain.pictures import roofline_chart, tile_grid
from tilec.tools.explain.remarks import Explanation, Line
from tilec.tools.explain.roofline import Roofline


def page(heading: str, explanation: Explanation, roof: Roofline, lanes: int) -> str:
    caption, grid = tile_grid(explanation.function, explanation.sizes, lanes)
    speed = (
        f"{roof.seconds * 1e3:.3g} ms: {'about ' * roof.estimated}{roof.operations / roof.seconds / 1e9:.3g} GFLOP/s "
        f"of {roof.peak / 1e9:.3g}, and {roof.moved / roof.seconds / 1e9:.3g} GB/s of {roof.bandwidth / 1e9:.3g}. "
        "Data that fits in the caches can lie above the slope."
    )
    texts = {"name": explanation.function.signature.name, "heading": heading, "tuning": explanation.tuning}
    return Template(resources.files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        {key: escape(text) for key, text in (texts | {"caption": caption, "speed": speed}).items()},
        grid=grid,
        roofline=roofline_chart(roof),
        source="".join(_source_line(number, line) for number, line in enumerate(explanation.lines)),
        c="".join(_c_lines(explanation)),
    )


def _source_line(number: int, line: Line) -> str:
    remarks = "".join(
        f'<p class="{"declined" if remark.advice else ""}"><b>{remark.topic}</b> {escape(remark.text)}'
        f"{f'<br><i>{escape(remark.advice)}</i>' if remark.advice else ''}</p>"
        for remark in line.remarks
    )
    return f'<div data-line="{number}"><pre><span>{line.number}</span>{escape(line.text)}</pre>{remarks}</div>'


def _c_lines(explanation: Explanation) -> Iterator[str]:
    """A line of C belongs to the source line that was last quoted in its function."""
    quotes = {comment(f"{line.place}: {line.text.strip()}"): number for number, line in enumerate(explanation.lines)}
    current = None
    for text in explanation.c.split("\n"):
        current = None if re.match(r"\S", text) else quotes.get(text.strip(), current)
        link = "" if current is None else f' data-line="{current}"'
        yield f'<pre{link} class="{"quote" * (text.strip() in quotes)}">{escape(text)} </pre>'
