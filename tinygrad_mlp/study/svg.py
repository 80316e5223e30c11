"""An explanation as an SVG picture: a still one, or one that the step-through page animates.

Styles are attributes, and nothing has an id, so any number of pictures can share a notebook.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from itertools import pairwise
from unicodedata import east_asian_width

import numpy as np

from .explanation import Explanation, ForwardStep
from .layout import Point, Slot, arrange
from .text import Numbers, grid, norm

_FONT = "DejaVu Sans Mono, Menlo, Consolas, Liberation Mono, monospace"
_FONT_SIZE = 14
_CHARACTER = 0.61 * _FONT_SIZE  # the widest of those fonts
_LINE = 18
_PADDING = 8
_HEADER = 24
_INK, _GRADIENT_INK, _FAINT, _RULE = "#1c2430", "#b3400c", "#667080", "#8a94a3"
FILLS = {"constant": "#eceef1", "leaf": "#d5efdc", "result": "#dbe8fb"}


def kind_of(node: ForwardStep) -> str:
    return "constant" if node.gradient is None else "leaf" if node.op is None else "result"


def title_of(node: ForwardStep) -> str:
    """Its definition, and its shape unless its numbers show that."""
    is_plain = np.ndim(node.value) < 3 and grid(node.value) is not None
    return node.definition if is_plain else f"{node.definition}  {np.shape(node.value)}"


def rows_of(value: Numbers) -> list[str]:
    return grid(value, 3 if np.ndim(value) else 4) or [norm(value)]


class Picture:
    """The graph, laid out. A node goes by its place in the forward pass."""

    def __init__(self, explanation: Explanation) -> None:
        self.nodes = nodes = explanation.forward
        self.places = {node.name: place for place, node in enumerate(nodes)}
        self.gradients = [[] if x.gradient is None else [rows_of(x.gradient)] for x in nodes]
        # Before its last contribution arrives, a node shows the sum so far.
        for step in reversed(explanation.steps):
            if step.earlier is not None:
                self.gradients[self.places[step.parent]].insert(0, rows_of(step.earlier))
        self.values = [rows_of(node.value) for node in nodes]
        inputs = [[self.places[name] for name in node.inputs] for node in nodes]
        self.layout = arrange([self._size(place) for place in range(len(nodes))], inputs)

    def svg(self, partial_sums: bool = False) -> str:
        width, height = math.ceil(self.layout.width), math.ceil(self.layout.height)
        arrows = [_arrow(*ends, slots) for ends, slots in self.layout.arrows.items()]
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
                f'viewBox="0 0 {width} {height}" font-family="{_FONT}" font-size="{_FONT_SIZE}">',
                f'<rect width="{width}" height="{height}" fill="white"/>',
                f'<g color="{_RULE}" stroke="currentColor" stroke-width="1.5">',
                *arrows,
                "</g>",
                *[self._box(place, partial_sums) for place in range(len(self.nodes))],
                "</svg>",
            ]
        )

    def _size(self, place: int) -> Point:
        values, gradients = self.values[place], self.gradients[place]
        widest = max(len(row) for rows in [values, *gradients] for row in rows) + len("value ")
        title = sum(1 + (east_asian_width(c) in "WF") for c in title_of(self.nodes[place]))
        rows = len(values) * (2 if gradients else 1)
        return max(widest, title) * _CHARACTER + 2 * _PADDING, _HEADER + rows * _LINE + _PADDING

    def _box(self, place: int, partial_sums: bool) -> str:
        node, slot, values = self.nodes[place], self.layout.boxes[place], self.values[place]
        size = f'width="{slot.width:.0f}" rx="6"'
        gradients = self.gradients[place][0 if partial_sums else -1 :]
        return "".join(
            [
                f'<g class="node" data-node="{place}" '
                f'transform="translate({slot.x:.0f} {slot.y - slot.height / 2:.0f})">',
                f'<rect {size} height="{_HEADER}" fill="{FILLS[kind_of(node)]}"/>',
                f'<rect class="frame" {size} height="{slot.height:.0f}" fill="none" ',
                f'stroke="{_RULE}"/>',
                _text(title_of(node), _PADDING, _HEADER - 7, f'fill="{_INK}" font-weight="bold"'),
                _numbers("value", values, slot, 0, _INK),
                *[_numbers("grad", rows, slot, len(values), _GRADIENT_INK) for rows in gradients],
                "</g>",
            ]
        )


def _text(text: str, x: float, y: float, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" xml:space="preserve" {style}>{escape(text)}</text>'


def _numbers(word: str, rows: list[str], box: Slot, first_row: int, ink: str) -> str:
    top, right = _HEADER + (first_row + 1) * _LINE - 1, box.width - _PADDING
    texts = [_text(row, right, top + i * _LINE, 'text-anchor="end"') for i, row in enumerate(rows)]
    label = _text(word, _PADDING, top, f'fill="{_FAINT}"' if word == "value" else "")
    return f'<g class="{word}" fill="{ink}">{label}{"".join(texts)}</g>'


def _arrow(source: int, user: int, slots: Sequence[Slot]) -> str:
    path = [f"M{slots[0].x + slots[0].width:.0f} {slots[0].y:.0f}"]
    for a, b in pairwise(slots):
        start, end = a.x + a.width, b.x - 7 * (b is slots[-1])
        path.append(f"H{start:.0f}")
        if a.detour:
            path.append(_rounded([(start, a.y), *a.detour, (a.detour[-1][0], b.y), (end, b.y)]))
        else:
            middle = (start + end) / 2
            path.append(f"C{middle:.0f} {a.y:.0f} {middle:.0f} {b.y:.0f} {end:.0f} {b.y:.0f}")
    return (
        f'<g class="arrow" data-arrow="{source}-{user}"><path d="{"".join(path)}" fill="none"/>'
        f'<path d="M{end:.0f} {b.y - 4:.0f}l7 4l-7 4z" fill="currentColor" stroke="none"/></g>'
    )


def _rounded(points: list[Point], radius: float = 8) -> str:
    """Level and upright lines through `points`, with round corners."""
    path = []
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        (x1, y1), (x2, y2) = (
            np.add(corner, radius * np.sign(np.subtract(end, corner))) for end in (before, after)
        )
        path.append(f"L{x1:.0f} {y1:.0f}Q{corner[0]:.0f} {corner[1]:.0f} {x2:.0f} {y2:.0f}")
    return "".join(path) + f"H{points[-1][0]:.0f}"
