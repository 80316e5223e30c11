"""From the columns that `Objective.measure` gives for each row, to the figures in the logs."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from ..data import Block
from ..kernels.door import total
from ..tensor import no_grad
from .heads import Function, Head, one_a_row
from .metrics import MEAN, SUM, Figure, Summary, mean
from .objective import Objective, Scalars, flatten

# What some rows gave: their losses, their weights or None, and the columns that figures need.
Piece = Sequence[Any]
Summaries = dict[str, Summary]

_PENALTY = "the penalty"


class Figures(dict[str, Figure]):
    """Each figure by name, for blocks like `sample`. Here a figure summarises a whole piece."""

    def __init__(
        self, objective: Objective, scalars: Scalars, sample: Block, has_penalty: bool
    ) -> None:
        self.scalars = scalars
        self.is_itemised = objective.is_itemised(self.scalars)
        self.loss_parts = {head.loss_name: head.weight for head in objective.heads}
        # The places of the columns follow the order in which `Objective.measure` makes them.
        places = count(2)
        targets, dtypes = (sample.layout.unpack(x)[1] for x in (sample.sources, sample.dtypes))
        for head in objective.heads:
            self._add_loss(head, next(places) if self.is_itemised else 0, places)
            both_ways = head.reads_both_ways(
                flatten(head.pick(targets))[0].shape, flatten(head.pick(dtypes))[0]
            )
            self._add_metrics(head, both_ways, places)
        if self.is_itemised and has_penalty:
            self.loss_parts[_PENALTY] = 1.0
            self[_PENALTY] = Figure(partial(_weighted_sums, next(places), None))

    def summaries(
        self, pieces: list[Piece], earlier: Summaries, skip: Container[str] = ()
    ) -> Summaries:
        """The summaries of `earlier` rows, merged with those of `pieces`."""
        merged = {name: earlier[name] for name in self if name in earlier}
        for piece in _joined(pieces):
            for name, figure in self.items():
                if name not in skip:
                    later = figure.summarise(piece)
                    merged[name] = figure.merge(merged[name], later) if name in merged else later
        return merged

    def values_of(self, summaries: Summaries) -> dict[str, float]:
        """Each figure, and the loss that some of them add up to. One with no summary is NaN."""
        values = {
            n: f.finish(summaries[n]) if n in summaries else math.nan for n, f in self.items()
        }
        return values | {"loss": sum(w * values[name] for name, w in self.loss_parts.items())}

    def loss_of(self, pieces: list[Piece]) -> float:
        skip = self.keys() - self.loss_parts.keys()
        return self.values_of(self.summaries(pieces, {}, skip))["loss"]

    def _add_loss(self, head: Head, place: int, places: Iterator[int]) -> None:
        if head.loss_name in self.scalars.whole + self.scalars.summed:
            self._add_own(head, head.loss_name, head.loss, place)
        else:
            class_place = None if head.class_weight is None else next(places)
            self[head.loss_name] = Figure(partial(_weighted_sums, place, class_place))

    def _add_metrics(self, head: Head, both_ways: bool, places: Iterator[int]) -> None:
        widths = {metric.rows: metric.width for metric in head.builtin_metrics.values()}

        def lay_out(readers: Sequence[Any]) -> dict[Any, list[int]]:
            return {reader: [next(places) for _ in range(widths[reader])] for reader in readers}

        usual, flag, by_class = lay_out(head.error_readers + head.class_readers), 0, {}
        if both_ways and head.class_readers:
            flag, by_class = next(places), lay_out(head.class_readers)
        for name, (rows, figure, *_) in head.builtin_metrics.items():
            self[name] = _reading(figure, usual[rows], flag, by_class.get(rows))
        for name, function in head.own_metrics.items():
            self._add_own(head, name, function, 0 if name in self.scalars.whole else next(places))

    def _add_own(self, head: Head, name: str, function: Function, place: int) -> None:
        if name in self.scalars.whole:
            self[name] = Figure(partial(_over_all_rows, head, function, self.scalars))
        else:
            self[name] = _reading(SUM if name in self.scalars.summed else MEAN, [place])


def _joined(pieces: list[Piece]) -> list[Piece]:
    """`pieces` as one, unless their rows differ in shape, as those of sequences can."""
    if len(pieces) < 2 or len({tuple(x.shape[1:] for x in piece[2:]) for piece in pieces}) > 1:
        return pieces
    losses, weights, *others = zip(*pieces, strict=True)
    if all(part is None for part in weights):
        return [[np.concatenate(losses), None, *map(np.concatenate, others)]]
    ones = [np.ones_like(x) if w is None else w for x, w in zip(losses, weights, strict=True)]
    return [[*map(np.concatenate, (losses, ones, *others))]]


def _weighted_sums(place: int, class_place: int | None, piece: Piece) -> Summary:
    def weighted(column: Any) -> float:
        return (
            total(column)
            if piece[1] is None
            else float(np.einsum("i,i", column, piece[1], dtype=np.float64))
        )

    if class_place is not None:
        return [weighted(piece[place]), weighted(piece[class_place])]
    return [weighted(piece[place]), len(piece[0]) if piece[1] is None else total(piece[1])]


def _reading(figure: Figure, usual: list[int], flag: int = 0, by_class: Any = None) -> Figure:
    """`figure` of the `usual` columns, or of those `by_class` if every row has its `flag` set."""

    if figure is MEAN and not by_class:  # the same in one call, which one-step epochs notice
        return Figure(lambda piece: [total(values := piece[usual[0]]), values.size])

    def summarise(piece: Piece) -> Summary:
        places = by_class if by_class and piece[flag].all() else usual
        return figure.summarise(*piece[places[0] : places[-1] + 1])

    return Figure(summarise, figure.finish, figure.merge)


def _over_all_rows(head: Head, function: Function, scalars: Scalars, piece: Piece) -> Summary:
    output, target = map(head.pick, scalars.arguments(piece))
    rows = len(piece[0])
    with no_grad():
        return [rows * mean(one_a_row(function(output, target), rows, "a metric").numpy()), rows]
