"""The two pictures of the explanation page, as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape

from tilec.ir import tile
from tilec.ir.attributes import ReadAttrs
from tilec.ir.index import Symbol
from tilec.tools.explain.roofline import Roofline

_MOST_CELLS = 8
_GRID_WIDTH, _GRID_HEIGHT, _MARGIN = 400, 200, 44


@dataclass(frozen=True)
class _Axis:
    """The tiles along one axis: their size, how many there are, and for some of them (offset, valid extent)."""

    size: int
    count: int
    cells: list[tuple[int, int] | None]  # None stands for those that are left out


def _some(items: range) -> list[int | None]:
    half = _MOST_CELLS // 2
    return [*items] if len(items) <= _MOST_CELLS else [*items[: half - 1], None, *items[-half:]]


def _views(block: tile.Block, around: tuple[tile.Loop, ...] = ()) -> Iterator[tuple[tile.Value, tuple[tile.Loop, ...]]]:
    for statement in block:
        if isinstance(statement, tile.Value) and statement.rank and tile.window_read(statement):
            yield statement, around
        for inner in tile.blocks_of(statement):
            yield from _views(inner, (*around, statement) if isinstance(statement, tile.Loop) else around)


def _authors_axes(view: tile.Value, around: tuple[tile.Loop, ...], sizes: Mapping[Symbol, int]) -> list[_Axis]:
    """Raises KeyError if the view depends on data."""
    window, known, ranges = view.attrs(ReadAttrs).window, dict(sizes), {}
    for loop in around:
        start, stop, step = (bound.evaluate(known) for bound in (loop.start, loop.stop, loop.step))
        ranges[loop.variable], known[loop.variable] = range(start, stop, max(1, step)), start
    axes = []
    for size, extent, axis in list(zip(view.shape, view.valid, window.axes, strict=True))[-2:]:
        offset = window.offsets[axis]
        variable = next((symbol for symbol in ranges if symbol in offset.symbols), Symbol("none"))
        steps = ranges.get(variable, range(1))
        places = [None if at is None else known | {variable: at} for at in _some(steps)]
        cells = [None if at is None else (offset.evaluate(at), extent.evaluate(at)) for at in places]
        axes.append(_Axis(size.evaluate(known), len(steps), cells))
    return axes


def _regular_axis(extent: int, size: int) -> _Axis:
    starts = range(0, extent, size)
    return _Axis(size, len(starts), [None if at is None else (at, min(size, extent - at)) for at in _some(starts)])


def tile_grid(function: tile.Function, sizes: Mapping[Symbol, int], lanes: int) -> tuple[str, str]:
    """A caption and a picture: of the first view that a loop moves over a tensor, or else of vectors over one."""
    views = list(_views(function.body))
    for view, around in views:
        try:
            axes = _authors_axes(view, around, sizes)
        except KeyError:
            continue
        if any(axis.count > 1 for axis in axes):
            return _drawn(axes, f"The views of `{view.attrs(ReadAttrs).window.buffer.name}` at line {view.span.line}")
    for view, _ in views:
        buffer = view.attrs(ReadAttrs).window.buffer
        shape = [size.evaluate(sizes) for size in buffer.shape[-2:]]
        wanted = (None, None, *view.tiles.vector)[-2:]
        tile_sizes = (wanted[0] or 1, wanted[1] or lanes)[-len(shape) :]
        return _drawn(list(map(_regular_axis, shape, tile_sizes)), f"`{buffer.name}` as the compiler walks it")
    return "The kernel reads no tensor.", ""


def _drawn(axes: list[_Axis], subject: str) -> tuple[str, str]:
    rows, columns = [_Axis(1, 1, [(0, 1)]), *axes][-2:]
    width, height = _GRID_WIDTH / max(1, len(columns.cells)), min(48, _GRID_HEIGHT / max(1, len(rows.cells)))
    parts = []
    for i, row in enumerate(rows.cells):
        y = 20 + i * height
        parts.append(_text(_MARGIN - 6, y + 13, "⋮" if row is None else str(row[0]), "end"))
        for j, column in enumerate(columns.cells):
            x = _MARGIN + j * width
            if i == 0:
                parts.append(_text(x + 2, 13, "…" if column is None else str(column[0]), "start"))
            if row and column:
                across, down = column[1] / max(1, columns.size), row[1] / max(1, rows.size)
                parts.append(
                    f"<g><title>{row[1]} x {column[1]} valid</title>{_box('padding', x, y, width - 3, height - 3)}"
                )
                parts.append(f"{_box('valid', x, y, (width - 3) * across, (height - 3) * down)}</g>")
    caption = f"{subject}: {rows.count} x {columns.count} tiles of {rows.size} x {columns.size}."
    return caption, _svg(_MARGIN + _GRID_WIDTH, 24 + height * len(rows.cells), caption, parts)


def roofline_chart(roof: Roofline) -> str:
    """Both axes are logarithmic: operations per byte, and operations per second."""
    intensity, speed = max(roof.operations, 1) / max(roof.moved, 1), max(roof.operations, 1) / roof.seconds
    ridge = roof.peak / roof.bandwidth
    left, right = math.floor(math.log10(min(intensity, ridge) / 3)), math.ceil(math.log10(max(intensity, ridge) * 3))
    bottom = math.floor(math.log10(min(speed, roof.bandwidth * 10**left)))
    top = math.ceil(math.log10(max(speed, roof.peak) * 1.5))

    def x(per_byte: float) -> float:
        return 56 + 370 * (math.log10(per_byte) - left) / (right - left)

    def y(per_second: float) -> float:
        return 190 - 170 * (math.log10(per_second) - bottom) / (top - bottom)

    parts = [_text(241, 222, "operations per byte", "middle"), _text(0, 10, "GFLOP/s", "start")]
    for power in range(left, right + 1):
        parts += [
            f'<path class="grid" d="M{x(10.0**power):.1f} 20V190"/>',
            _text(x(10.0**power), 205, f"{10.0**power:g}", "middle"),
        ]
    for power in range(bottom, top + 1):
        parts += [
            f'<path class="grid" d="M56 {y(10.0**power):.1f}H426"/>',
            _text(50, y(10.0**power) + 4, f"{10.0 ** (power - 9):g}", "end"),
        ]
    corners = [(10.0**left, roof.bandwidth * 10.0**left), (ridge, roof.peak), (10.0**right, roof.peak)]
    parts.append(f'<polyline class="roof" points="{" ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in corners)}"/>')
    parts.append(f'<circle class="valid" cx="{x(intensity):.1f}" cy="{y(speed):.1f}" r="5"/>')
    return _svg(444, 228, "The kernel on this machine's roofline", parts)


def _box(kind: str, x: float, y: float, width: float, height: float) -> str:
    return f'<rect class="{kind}" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"/>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(width: float, height: float, label: str, parts: list[str]) -> str:
    size = f'viewBox="0 0 {width} {height:.0f}" width="{width}"'
    return f'<svg {size} role="img" aria-label="{escape(label)}">{"".join(parts)}</svg>'
