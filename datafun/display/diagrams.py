"""Drawings of datasets and flows, as SVG and as Mermaid text. Names stay text in both."""

import os
import re
import unicodedata
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from html import escape
from itertools import count, pairwise

from datafun.display.graph_layout import Size, Spot, arrange
from datafun.engine.steps import Plan, Step
from datafun.storage.routing import Path, path_text
from datafun.values.reprs import clip, shown_name
from datafun.values.tabular import printable

# In pixels.
_CHARACTER = 7.9
_LINE = 18
_PADDING = 12
_MARGIN = 8
_ACCENT = "#4c8edb"
_BOX_LOOK = f'rx="6" fill="{_ACCENT}" fill-opacity="0.12"'
_OPEN_END_LOOK = 'rx="15" fill="none" stroke-dasharray="4 3"'
_PAGE = """<!doctype html>
<meta charset="utf-8"><meta name="color-scheme" content="light dark"><title>datafun</title>
<body style="margin:2em;text-align:center">{}</body>
"""


@dataclass
class _Box:
    label: str
    inner: "Sketch | None"
    is_open_end: bool


@dataclass
class Sketch:
    """The boxes of a diagram, and the edges between them with their labels."""

    boxes: dict[Hashable, _Box] = field(default_factory=dict)
    edges: dict[tuple[Hashable, Hashable, str], None] = field(default_factory=dict)

    def add(
        self, key: Hashable, label: str, inner: "Sketch | None" = None, is_open_end: bool = False
    ) -> None:
        self.boxes[key] = _Box(printable(label), inner, is_open_end)

    def link(self, start: Hashable, end: Hashable, label: str = "") -> None:
        self.edges[start, end, printable(label)] = None


def sketch_of(plan: Plan, full: bool) -> Sketch:
    links: list[tuple[Step, Step]] = []
    steps = [step for step in plan.walk() if not step.traits.is_hidden]
    for each in [plan, *(inner for step in steps for inner in step.inputs)]:
        links += pairwise(each.shown_steps)
    links += [(inner.steps[-1], step) for step in steps for inner in step.inputs]
    return _sketch(steps, links, 0, full)


def _sketch(steps: list[Step], links: list[tuple[Step, Step]], depth: int, full: bool) -> Sketch:
    sketch = Sketch()
    # A step is drawn as its group at this depth, if it has one.
    drawn_as = {step: step.groups[depth] if step.groups[depth:] else step for step in steps}
    # Boxes go by number, so that a diagram holds no step and can always be pickled.
    numbers = {box: number for number, box in enumerate(dict.fromkeys(drawn_as.values()))}
    for box, number in numbers.items():
        if isinstance(box, Step):
            detail = "" if box.detail == "identity" else clip(box.detail, 48)
            sketch.add(number, f"{box.name}({detail})" if detail else box.name)
        else:
            members = [step for step in steps if drawn_as[step] is box]
            inner = _sketch(members, links, depth + 1, full) if full else None
            sketch.add(number, shown_name(box.name), inner)
    for start, end in links:
        if start in drawn_as and end in drawn_as and drawn_as[start] is not drawn_as[end]:
            sketch.link(numbers[drawn_as[start]], numbers[drawn_as[end]])
    return sketch


def _width(text: str) -> float:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return (len(text) + wide) * _CHARACTER


def _text(text: str, x: float, top: float, style: str = "") -> str:
    return (
        f'<text x="{x:.1f}" y="{top + 13.5:.1f}" text-anchor="middle"{style}>{escape(text)}</text>'
    )


def _drawn(sketch: Sketch) -> tuple[str, Size]:
    inside = {key: _drawn(box.inner) for key, box in sketch.boxes.items() if box.inner}
    sizes = {}
    for key, box in sketch.boxes.items():
        width, height = inside[key][1] if key in inside else (0, -_PADDING)
        sizes[key] = max(width, _width(box.label)) + 2 * _PADDING, height + _LINE + 2 * _PADDING
    layout = arrange(
        sizes, [(a, b, (_width(text), _LINE) if text else None) for a, b, text in sketch.edges]
    )
    parts = []
    for key, box in sketch.boxes.items():
        spot = layout.boxes[key]
        look = _OPEN_END_LOOK if box.is_open_end else _BOX_LOOK
        parts.append(
            f'<rect x="{spot.x - spot.width / 2:.1f}" y="{spot.y:.1f}" width="{spot.width:.1f}" '
            f'height="{spot.height:.1f}" stroke="{_ACCENT}" {look}/>'
        )
        parts.append(_text(box.label, spot.x, spot.y + _PADDING / 2))
        if key in inside:
            content, (width, _) = inside[key]
            at = f"{spot.x - width / 2:.1f} {spot.y + _LINE + _PADDING:.1f}"
            parts.append(f'<g transform="translate({at})">{content}</g>')
    for (_, _, label), path in zip(sketch.edges, layout.paths, strict=True):
        parts.append(_arrow(path))
        if label:
            parts.append(_text(label, path[1].x, path[1].y, ' font-style="italic"'))
    return "".join(parts), (layout.width, layout.height)


def _arrow(path: list[Spot]) -> str:
    """Draw an edge straight within a row, and curved only in the gaps between rows."""
    moves = []
    x = 0.0
    for upper, lower in pairwise(path):
        # Edges into one box land side by side.
        neighbours = sorted(lower.above, key=lambda spot: spot.x)
        rank = neighbours.index(upper) - (len(neighbours) - 1) / 2
        x = lower.x + rank * min(14, lower.width * 0.7 / len(lower.above))
        top, bottom = upper.row_bottom, lower.row_top - 6
        middle = (top + bottom) / 2
        moves.append(
            f"M{upper.x:.1f} {upper.y + upper.height:.1f}V{top:.1f}"
            f"C{upper.x:.1f} {middle:.1f} {x:.1f} {middle:.1f} {x:.1f} {bottom:.1f}V{lower.y:.1f}"
        )
    return (
        f'<g opacity="0.65"><path d="{"".join(moves)}" fill="none" stroke="currentColor"/>'
        f'<path d="M{x:.1f} {path[-1].y:.1f}l-4 -7h8z"/></g>'
    )


def _quoted(text: str) -> str:
    return '"' + re.sub(r"[^\w ]", lambda found: f"#{ord(found[0])};", text or " ") + '"'


def _mermaid(sketch: Sketch, numbers: Iterator[int]) -> Iterator[str]:
    ids = {key: f"n{next(numbers)}" for key in sketch.boxes}
    for key, box in sketch.boxes.items():
        if box.inner:
            yield f"subgraph {ids[key]}[{_quoted(box.label)}]"
            yield from ("    " + line for line in _mermaid(box.inner, numbers))
            yield "end"
        elif box.is_open_end:
            yield f"{ids[key]}([{_quoted(box.label)}])"
        else:
            yield f"{ids[key]}[{_quoted(box.label)}]"
    for start, end, label in sketch.edges:
        arrow = f"-->|{_quoted(label)}|" if label else "-->"
        yield f"{ids[start]} {arrow} {ids[end]}"


class Diagram:
    """The drawing that `Dataset.visualize` or `Flow.visualize` returns.

    A notebook displays it as a picture. Anywhere else it prints as Mermaid text.

    Attributes:
        mermaid: The graph in Mermaid's language, to paste into a Markdown page.

    Example:
        >>> print(dfn.Flow("read --> save").visualize().mermaid.strip())
        flowchart TD
            n0["read"]
            n1["save"]
            n0 --> n1
    """

    def __init__(self, sketch: Sketch, path: Path | None) -> None:
        self._sketch = sketch
        self.mermaid = "\n    ".join(["flowchart TD", *_mermaid(sketch, count())]) + "\n"
        if path is not None:
            self._save(path_text(path))

    def _svg(self, style: str = "") -> str:
        content, size = _drawn(self._sketch)
        width, height = (round(side + 2 * _MARGIN) for side in size)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="{-_MARGIN} {-_MARGIN} {width} {height}" fill="currentColor" font-size="13" '
            f'font-family="monospace" style="{style}">{content}</svg>'
        )

    def _save(self, path: str) -> None:
        if not path.lower().endswith((".svg", ".html")):
            raise ValueError(f"path must end in .svg or .html, not {path!r}")
        svg = self._svg("color-scheme:light dark;color:CanvasText;background:Canvas")
        path = os.path.expanduser(path)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(svg if path.lower().endswith(".svg") else _PAGE.format(svg))

    def _repr_html_(self) -> str:
        opening = '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
        return f"{opening}{self._svg()}</div>"

    def __repr__(self) -> str:
        return self.mermaid
