"""Where the boxes and arrows of a graph go. It reads like text: left to right, in lines.

Each box stands in the column before its first use. An arrow that passes a column has a slot in it
like a box's, so no arrow ever crosses a box.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

Point = tuple[float, float]

_MARGIN = 14
_ROW_GAP = 14
_COLUMN_GAP = 38
_LANE_GAP = 12  # between arrows that run from the end of one line to the start of the next
_MOST_LANES = 4
_SWEEPS = 4
_NARROW = 1000  # a picture of this width is never shrunk
_SLIDE = 2.1  # width over height, with room for a caption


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
class Arrangement:
    width: float
    height: float
    boxes: list[Slot]
    arrows: dict[tuple[int, int], list[Slot]]  # from a box to a box: the slots on the way


def arrange(sizes: Sequence[Point], inputs: Sequence[Sequence[int]]) -> Arrangement:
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
    return Arrangement(*_set_lines(_break_into_lines(columns)), boxes, arrows)


def _link(source: Slot, user: Slot) -> Slot:
    source.users.append(user)
    user.inputs.append(source)
    return user


def _set_heights(columns: list[list[Slot]]) -> None:
    """Sweep back and forth, and move each slot towards its neighbours."""
    for _ in range(_SWEEPS):
        for column in reversed(columns):
            # In the order of their users, the slots of a tree have no crossings.
            column.sort(key=lambda slot: (_level(slot, slot.users), _level(slot, slot.inputs)))
            _spread(column, [_level(slot, slot.users) for slot in column])
        for column in columns:
            _spread(column, [_level(slot, slot.inputs) for slot in column])


def _level(slot: Slot, neighbours: list[Slot]) -> float:
    return sum([other.y for other in neighbours]) / len(neighbours) if neighbours else slot.y


def _spread(column: list[Slot], levels: list[float]) -> None:
    """Put slots near their levels with no overlap: midway between pushing down and pushing up."""
    gaps = [(a.height + b.height) / 2 + _ROW_GAP for a, b in pairwise(column)]
    offsets = list(accumulate(gaps, initial=0.0))
    tops = [level - offset for level, offset in zip(levels, offsets, strict=True)]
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

    def split(limit: float) -> list[list[list[Slot]]]:
        cuts = [0]
        for i in range(1, len(columns) - 2):  # a last line of one or two columns looks lost
            if edges[i] - edges[cuts[-1]] >= limit and len(columns[i - 1]) <= _MOST_LANES:
                cuts.append(i)
        return [columns[start:stop] for start, stop in pairwise([*cuts, len(columns)])]

    def cost(lines: list[list[list[Slot]]]) -> float:
        width = max(sum(map(_width, line)) for line in lines)
        lanes = sum(len(line[-1]) + 2 for line in lines[:-1]) * _LANE_GAP
        height = sum(bottom - top for top, bottom in map(_extent, lines)) + lanes
        # Each break is harder to follow than a plain arrow, so it has to pay for itself.
        return max(width, height * _SLIDE, _NARROW) + 3 * lanes

    return min((split(edges[-1] * 0.93**n) for n in range(40)), key=cost)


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
                if slot.inputs:  # no arrow has to reach a leaf, so it can stay narrow
                    slot.width = pitch - _COLUMN_GAP
                slot.x, slot.y = x + pitch - _COLUMN_GAP - slot.width, slot.y - top + y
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
