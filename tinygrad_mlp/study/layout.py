"""Where the boxes and arrows of a graph go. It reads like text: left to right, in lines.

Each box stands in the column before its first use. An arrow that passes a column has a slot in it
like a box's, so no arrow ever crosses a box.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

Point = tuple[float, float]

_MARGIN = 14
_ROW_GAP = 14
_COLUMN_GAP = 38
_LANE_GAP = 12  # between arrows that run from the end of one line to the start of the next
_MOST_LANES = 4
_SWEEPS = 4
_SLIDE = 16 / 9


@dataclass(eq=False)
class Slot:
    """A box, or the place where an arrow passes a column. `y` is its middle."""

    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    inputs: list[Slot] = field(default_factory=list, repr=False)
    users: list[Slot] = field(default_factory=list, repr=False)
    detour: list[Point] = field(default_factory=list)  # its arrows' way to the next line


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    boxes: list[Slot]
    arrows: dict[tuple[int, int], list[Slot]]  # from a box to a box: the slots on the way


def arrange(sizes: Sequence[Point], inputs: Sequence[Sequence[int]]) -> Layout:
    """Lay out boxes of these sizes. Each comes after its `inputs`, and all lead to the last."""
    boxes = [Slot(*size) for size in sizes]
    depths = [0] * len(boxes)  # in columns, back from the last
    for user in reversed(range(len(boxes))):
        for source in inputs[user]:
            depths[source] = max(depths[source], depths[user] + 1)

    # All the arrows from one box share a trunk, which keeps a much-used weight tidy.
    trunks = [[box] for box in boxes]
    arrows = {}
    for user, sources in enumerate(inputs):
        for source in dict.fromkeys(sources):
            trunk, length = trunks[source], depths[source] - depths[user]
            while len(trunk) < length:
                trunk.append(_link(trunk[-1], Slot()))
            arrows[source, user] = [*trunk[:length], _link(trunk[length - 1], boxes[user])]

    columns = [[boxes[-1]]]
    while before := [slot for after in columns[-1] for slot in after.inputs]:
        columns.append(list(dict.fromkeys(before)))
    columns.reverse()
    _set_heights(columns)
    return Layout(*_set_lines(_break_into_lines(columns)), boxes, arrows)


def _link(source: Slot, user: Slot) -> Slot:
    source.users.append(user)
    user.inputs.append(source)
    return user


def _set_heights(columns: list[list[Slot]]) -> None:
    """Sweep back and forth, and move each slot level with its neighbours. That undoes crossings."""
    for sweep in range(2 * _SWEEPS + 1):
        for column in columns if sweep % 2 else reversed(columns):
            for slot in column:
                near = slot.inputs + slot.users if sweep else slot.users
                slot.y = fmean([other.y for other in near] or [0])
            column.sort(key=lambda slot: round(slot.y))
            _spread(column)


def _spread(column: list[Slot]) -> None:
    """End overlaps, by the mean of pushing slots down and of pushing them up."""
    gaps = [(a.height + b.height) / 2 + _ROW_GAP for a, b in pairwise(column)]
    offsets = list(accumulate(gaps, initial=0.0))
    tops = [slot.y - offset for slot, offset in zip(column, offsets, strict=True)]
    down, up = accumulate(tops, max), list(accumulate(reversed(tops), min))[::-1]
    for slot, offset, low, high in zip(column, offsets, down, up, strict=True):
        slot.y = offset + (low + high) / 2


def _width(column: list[Slot]) -> float:
    return max(slot.width for slot in column) + _COLUMN_GAP


def _extent(columns: list[list[Slot]]) -> Point:
    """The top and the bottom."""
    return (
        min(column[0].y - column[0].height / 2 for column in columns),
        max(column[-1].y + column[-1].height / 2 for column in columns),
    )


def _break_into_lines(columns: list[list[Slot]]) -> list[list[list[Slot]]]:
    """The lines that show the graph largest on a slide. One ends only where few arrows go on."""
    edges = list(accumulate(map(_width, columns), initial=0.0))
    breaks = [i for i in range(1, len(columns)) if len(columns[i - 1]) <= _MOST_LANES]

    def split(count: int) -> list[list[list[Slot]]]:
        def nearest(x: float) -> int:
            return min(breaks, key=lambda i: abs(edges[i] - x), default=0)

        cuts = {0, len(columns), *[nearest(edges[-1] * i / count) for i in range(1, count)]}
        return [columns[start:stop] for start, stop in pairwise(sorted(cuts))]

    def cost(lines: list[list[list[Slot]]]) -> float:
        width = max(sum(map(_width, line)) for line in lines)
        height = sum(bottom - top + 3 * _ROW_GAP for top, bottom in map(_extent, lines))
        # A graph that is narrow anyway is not worth a second line.
        return max(width, height * _SLIDE, 1000) + 100 * len(lines)

    return min(map(split, range(1, int(len(columns) ** 0.5) + 2)), key=cost)


def _set_lines(lines: list[list[list[Slot]]]) -> Point:
    """Put the lines below each other, join them up, and return the size of the whole."""
    lanes = max([len(line[-1]) + 1 for line in lines[:-1]], default=0)
    left = _MARGIN + lanes * _LANE_GAP
    width, y = 0.0, float(_MARGIN)
    for line in lines:
        top, bottom = _extent(line)
        x = float(left)
        for column in line:
            pitch = _width(column)
            for slot in column:
                slot.x, slot.y, slot.width = x, slot.y - top + y, pitch - _COLUMN_GAP
            x += pitch
        x, y = x - _COLUMN_GAP, y + bottom - top
        if line is not lines[-1]:
            for lane, slot in enumerate(reversed(line[-1])):  # nested, so that none cross
                out, down = x + (lane + 1.5) * _LANE_GAP, y + (lane + 1.5) * _LANE_GAP
                back = left - (len(line[-1]) - lane + 1) * _LANE_GAP
                slot.detour = [(out, slot.y), (out, down), (back, down)]
            x, y = out, down + 1.5 * _LANE_GAP
        width = max(width, x)
    return width + _MARGIN, y + _MARGIN
