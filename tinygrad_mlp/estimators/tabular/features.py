"""The layer that makes a network's inputs from a table's matrix, and the statistics behind it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...kernels.storage import Array
from ...nn import Buffer, Module
from ...tensor import Tensor, concatenate, maximum, minimum, where
from .columns import Column

_DAY = 86_400.0
_CYCLES = (365.2425 * _DAY, 7 * _DAY, _DAY)  # a date is also its place in the year, week and day
_MOST_ONE_HOT = 8  # a category with more levels gets learned vectors
_RAMPS = 24  # the straight pieces of the curve from a number to its rank
_MOST_SAMPLED = 200_000  # rows for the statistics, which more rows would hardly change


class _Scaling(NamedTuple):
    """What is known of one number."""

    column: int
    cycle: float  # 0 if it is the column's value itself
    knots: Array  # values from the least to the greatest
    scores: Array  # the normal score of each knot's rank
    median: float
    spread: float
    is_binary: bool


class Features(Module):
    """From the float64 matrix of `Columns.read` to (float32 features, codes for an Embedding).

    Each number comes twice: by its rank, and by its distance from the median, with outliers bent
    in. The first `n_ranked` features are the ranks. Then come the distances, a flag for each number
    that had gaps, and the small categories, one-hot. A gap counts as the median.
    """

    def __init__(self, columns: Sequence[Column], matrix: Array, weights: Array | None) -> None:
        sampled = slice(None, None, -(-len(matrix) // _MOST_SAMPLED))
        weights = np.ones(len(matrix))[sampled] if weights is None else weights[sampled]
        scalings, gappy, one_hot, embedded = [], [], [], []
        self.n_levels = 0  # in the one table that all large categories share
        self.unseen_codes: list[int] = []
        for place, column in enumerate(columns):
            if column.kind != "category":
                gappy += [place] * bool(np.isnan(matrix[:, place]).any())
                for cycle in (0.0, *(_CYCLES if column.kind == "date" else ())):
                    scalings += _scaling(place, cycle, matrix[:, place], sampled, weights)
            elif len(column.levels) <= _MOST_ONE_HOT:
                one_hot += [(place, code + 1) for code in range(len(column.levels))]
            else:
                embedded.append(place)
                self.unseen_codes.append(self.n_levels)
                self.n_levels += len(column.levels) + 1
        scalings.sort(key=lambda scaling: scaling.is_binary)
        ranked = [scaling for scaling in scalings if not scaling.is_binary]
        self.n_ranked, self.n_embedded = len(ranked), len(embedded)
        self.n_features = len(ranked) + len(scalings) + len(gappy) + len(one_hot)

        self.numbers = _indices([s.column for s in scalings])
        self.cycle = _floats([s.cycle for s in scalings])
        self.has_cycles = any(s.cycle for s in scalings)
        self.least, self.greatest = (_floats([s.knots[i] for s in scalings]) for i in (0, -1))
        self.median = _floats([s.median for s in scalings])
        self.spread = _floats([s.spread for s in scalings])
        knots = np.reshape([s.knots for s in ranked], (-1, _RAMPS + 1)).T
        scores = np.reshape([s.scores for s in ranked], (-1, _RAMPS + 1)).T
        widths = np.diff(knots, axis=0)
        self.knots, self.first_score = _floats(knots), _floats(scores[0])
        self.slopes = _floats(np.diff(scores, axis=0) / np.where(widths > 0, widths, 1))
        self.gappy, self.embedded = _indices(gappy), _indices(embedded)
        self.one_hot = _indices([place for place, _ in one_hot])
        self.hot_codes = _floats([code for _, code in one_hot])
        self.first_codes = _floats(self.unseen_codes)

    def forward(self, matrix: Tensor) -> tuple[Tensor, ...]:
        parts = self._scaled(matrix[:, self.numbers]) if self.numbers.size else []
        if self.gappy.size:
            parts.append(matrix[:, self.gappy].isnan())
        if self.one_hot.size:
            parts.append(matrix[:, self.one_hot] == self.hot_codes)
        parts = parts or [matrix[:, :1] == -1]  # zeros, in a table of large categories alone
        features = concatenate([part.astype(np.float32) for part in parts], axis=1)
        if not self.n_embedded:
            return (features,)
        return features, (matrix[:, self.embedded] + self.first_codes).astype(np.int64)

    def _scaled(self, x: Tensor) -> list[Tensor]:
        if self.has_cycles:
            x = where(self.cycle > 0, x - (x / self.cycle).floor() * self.cycle, x)
        x = minimum(maximum(where(x.isnan(), self.median, x), self.least), self.greatest)
        z = ((x - self.median) / self.spread).clip(-1e6, 1e6)
        distances = z / (1 + z * z / 9).sqrt()
        if not self.n_ranked:
            return [distances]
        left, right = self.knots[:-1], self.knots[1:]
        climbed = minimum(maximum(x[:, None, : self.n_ranked], left), right) - left
        return [(climbed * self.slopes).sum(axis=1) + self.first_score, distances]


def _scaling(
    place: int, cycle: float, column: Array, sampled: slice, weights: Array
) -> list[_Scaling]:
    """Nothing for a number that does not vary, such as the time of day of plain dates."""
    values = column[sampled]
    with np.errstate(invalid="ignore"):
        values = values - np.floor(values / cycle) * cycle if cycle else values
    counts = np.isfinite(values) & (weights > 0)
    distinct, places = np.unique(values[counts], return_inverse=True)
    if len(distinct) < 2:
        return []
    shares = np.bincount(places, weights[counts]) / weights[counts].sum()
    ends = shares.cumsum()
    scores = 0.75 * ndtri((ends - shares / 2).clip(1e-6, 1 - 1e-6))  # quartiles about 1 apart
    # Knots at even steps of the score, which keeps the tails as sharp as the middle.
    chosen = scores.searchsorted(np.linspace(scores[0], scores[-1], _RAMPS + 1))
    if len(distinct) <= _RAMPS + 1:
        chosen = np.arange(_RAMPS + 1)
    chosen = chosen.clip(max=len(distinct) - 1)
    lower, median, upper = distinct[ends.searchsorted([0.25, 0.5, 0.75])]
    spread = (upper - lower) or (distinct[-1] - distinct[0]) / 2
    centred = scores[chosen] - np.average(scores, weights=shares)
    return [_Scaling(place, cycle, distinct[chosen], centred, median, spread, len(distinct) == 2)]


def _floats(values: Sequence[float] | Array) -> Buffer:
    return Buffer(np.asarray(values, np.float64))


def _indices(values: Sequence[int]) -> Buffer:
    return Buffer(np.asarray(values, np.int64))
