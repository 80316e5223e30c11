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
_INK, _GRADIENT_INK, _RULE = "#1c2430", "#b3400c", "#8a94a3"
FILLS = {"constant": "#eceef1", "leaf": "#d5efdc", "result": "#dbe8fb"}


def kind_of(node: ForwardStep) -> str:
    return "constant" if node.gradient is None else "leaf" if node.op is None else "result"


def title_of(node: ForwardStep) -> str:
    """Its definition, and its shape unless its numbers show that."""
    is_plain = np.ndim(node.value) < 3 and grid(node.value) is not None
    return node.definition if is_plain else f"{node.definition}  {np.shape(node.value)}"


def rows_of(value: Numbers) -> list[str]:
    return grid(value, 3) or [norm(value)]


class _Box:
    """A node's title, value and gradient. Until its last contribution, that is the sum so far."""

    def __init__(self, node: ForwardStep, sums: list[Numbers]) -> None:
        self.node, self.value, self.sums = node, rows_of(node.value), list(map(rows_of, sums))
        rows, for_value = len(self.value), len(max(self.value, key=len))
        for_gradient = max([len(row) for numbers in self.sums for row in numbers], default=0)
        # Tall numbers stand side by side, under their words. Wide ones lie on top of each other.
        self.is_tall = rows > 1 and rows >= 2 * len(self.value[0].split())
        self.beside = max(for_gradient, len("grad")) + 2 if sums else 0
        if self.is_tall:
            across, down = max(for_value, len("value")) + self.beside, rows + 1
        else:
            across, down = len("value ") + max(for_value, for_gradient), rows * (2 if sums else 1)
        title = sum(1 + (east_asian_width(c) in "WF") for c in title_of(node))
        width = max(across, title) * _CHARACTER + 2 * _PADDING
        self.size = width, _HEADER + down * _LINE + _PADDING

    def svg(self, place: int, slot: Slot, partial_sums: bool) -> str:
        size = f'width="{slot.width:.0f}" rx="6"'
        title = _text(title_of(self.node), _PADDING, _HEADER - 7, 'font-weight="bold"')
        sums = self.sums if partial_sums else self.sums[-1:]
        gradients = [self._panel("grad", rows, slot.width, _GRADIENT_INK) for rows in sums]
        return (
            f'<g class="node" data-node="{place}" '
            f'transform="translate({slot.x:.0f} {slot.y - slot.height / 2:.0f})">'
            f'<rect {size} height="{_HEADER}" fill="{FILLS[kind_of(self.node)]}"/>'
            f'<rect class="frame" {size} height="{slot.height:.0f}" fill="none" stroke="{_RULE}"/>'
            f"{title}{self._panel('value', self.value, slot.width, _INK)}{''.join(gradients)}</g>"
        )

    def _panel(self, word: str, rows: list[str], width: float, ink: str) -> str:
        top, right = _HEADER + _LINE - 1, width - _PADDING
        if self.is_tall:
            right -= self.beside * _CHARACTER * (word == "value")
            rows, texts = [word, *rows], []
        else:
            top += _LINE * len(rows) * (word == "grad")
            texts = [_text(word, _PADDING, top, "")]
        texts += [
            _text(row, right, top + i * _LINE, 'text-anchor="end"') for i, row in enumerate(rows)
        ]
        return f'<g class="{word}" fill="{ink}">{"".join(texts)}</g>'


class Picture:
    """The graph, laid out. A node goes by its place in the forward pass."""

    def __init__(self, explanation: Explanation) -> None:
        nodes = explanation.forward
        self.places = {node.name: place for place, node in enumerate(nodes)}
        sums: dict[str, list[Numbers]] = {node.name: [] for node in nodes}
        for step in explanation.steps:
            if step.earlier is not None:
                sums[step.parent].append(step.earlier)
        self.boxes = [
            _Box(x, [] if x.gradient is None else [*sums[x.name], x.gradient]) for x in nodes
        ]
        inputs = [[self.places[name] for name in node.inputs] for node in nodes]
        self.layout = arrange([box.size for box in self.boxes], inputs)

    def svg(self, partial_sums: bool = False) -> str:
        layout = self.layout
        width, height = math.ceil(layout.width), math.ceil(layout.height)
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
                f'viewBox="0 0 {width} {height}" font-family="{_FONT}" font-size="{_FONT_SIZE}">',
                f'<rect width="{width}" height="{height}" fill="white"/>',
                f'<g color="{_RULE}" stroke="currentColor" stroke-width="1.5">',
                *[_arrow(*ends, slots) for ends, slots in layout.arrows.items()],
                "</g>",
                *[box.svg(i, layout.boxes[i], partial_sums) for i, box in enumerate(self.boxes)],
                "</svg>",
            ]
        )


def _text(text: str, x: float, y: float, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" xml:space="preserve" {style}>{escape(text)}</text>'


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
