"""Names, numbers and tables as text."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from ..kernels.storage import Array
from ..pickling import Picklable

Numbers = float | Array

# A tensor is printed whole up to this many elements, rows and columns.
_MOST_ELEMENTS, _MOST_ROWS, _MOST_COLUMNS = 40, 10, 10
_PAGE_WIDTH = 112


def printable(name: object) -> str:
    """A user's text on one line, with terminal escapes and other control characters spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(name))


def table(rows: Sequence[Sequence[str]], alignments: str, gap: str = "  ") -> list[str]:
    """Lines in columns. `alignments` has a "<" or a ">" for each."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return [gap.join(map(format, row, specs)).rstrip() for row in rows]


def number(value: Any, digits: int = 4) -> str:
    return f"{float(value) + 0.0:.{digits}g}"  # adding 0 turns -0 into 0


def sum_of_squares(array: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.square(array, dtype=np.float64).sum())


def grid(value: Numbers, digits: int = 4) -> list[str] | None:
    """The elements in rows and columns, or None if there are too many to read."""
    array = np.atleast_2d(value)
    if not 0 < array.size <= _MOST_ELEMENTS:
        return None
    rows = array.reshape(-1, array.shape[-1])
    if len(rows) > _MOST_ROWS or rows.shape[1] > _MOST_COLUMNS:
        return None
    if rows.size == 1:
        return [number(rows.item())]
    spec = _common_format(rows, digits)
    return table([[format(x + 0.0, spec) for x in row] for row in rows], ">" * rows.shape[1], " ")


def _common_format(array: Array, digits: int) -> str:
    """The fewest decimals that give the largest element its `digits`, so that points line up."""
    array = array.astype(np.float64)
    if 1e-3 <= (largest := np.abs(array).max()) < 1e5:
        most = max(digits - 1 - math.floor(math.log10(largest)), 0)
        rounded = array.round(most)
        if np.count_nonzero(rounded) == np.count_nonzero(array):  # or a small one would read as 0
            return (
                f".{min(n for n in range(most + 1) if np.allclose(rounded.round(n), rounded, 0))}f"
            )
    return f".{digits}g"


def norm(value: Numbers) -> str:
    return f"norm {number(math.sqrt(sum_of_squares(np.asarray(value))))}"


def block(value: Numbers) -> list[str]:
    """A number; a small tensor, whole; or the shape and norm of a large one."""
    if isinstance(value, float):
        return [number(value)]
    if (rows := grid(value)) is None:
        return [f"<shape {value.shape}, {norm(value)}>"]
    if value.ndim == 1:
        return [f"[{rows[0]}]"]
    rows = [f"{' ' if i else '['}[{row}]" for i, row in enumerate(rows)]
    rows[-1] += "]" if value.ndim == 2 else f"] in shape {value.shape}"
    return rows


def equation(*terms: tuple[str, Numbers]) -> list[str]:
    """Words and their numbers, side by side for as long as they fit the page."""
    blocks = [block(value) for _, value in terms]
    words_on_top = len(blocks) > 1 and max(map(len, blocks)) > 1
    lines: list[str] = []
    row: list[str] = []
    for (words, _), numbers in zip(terms, blocks, strict=True):
        term = [words, *numbers] if words_on_top else _beside([words], numbers, " ")
        joined = _beside(row, term, "  " if words_on_top else " ") if row else term
        if row and max(map(len, joined)) > _PAGE_WIDTH:
            lines, joined = lines + row, term
        row = joined
    return lines + row


def indented(lines: Iterable[str], width: int) -> list[str]:
    return [" " * width + line for line in lines]


def _beside(left: list[str], right: list[str], gap: str) -> list[str]:
    return table(list(zip_longest(left, right, fillvalue="")), "<<", gap)


class Report(Picklable):
    """A prompt or a notebook shows it as its text."""

    def __repr__(self) -> str:
        return str(self)
