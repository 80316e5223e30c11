"""The running account of a pass over the data."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from ..compiler import BatchLoop, Jitted
from ..data import Block
from ..kernels.door import total
from ..kernels.storage import Array
from ..tensor import no_grad
from .heads import Function, Head, one_a_row
from .metrics import MEAN, SUM, Figure, Summary, mean, unmergeable
from .objective import Objective
from .scalars import Treatment

# What some rows gave: their losses, their weights or None, and the columns that figures need.
Piece = Sequence[Any]
Summaries = dict[str, Summary]

_PENALTY = "the penalty"


class Tally:
    """Runs a step over blocks like `sample`, and turns what it gives for each row into figures.

    `prefix` goes before each figure's name. `loop_options` are those of `Jitted.loop`.
    """

    _loop: BatchLoop
    _last: Piece = ()

    def __init__(
        self,
        step: Jitted,
        objective: Objective,
        treatment: Treatment,
        sample: Block,
        prefix: str = "",
        has_penalty: bool = False,
        **loop_options: Any,
    ) -> None:
        self.objective, self.scalars = objective, treatment.scalars
        self.pieces: list[Piece] = []
        self.rows_added = 0  # by the last `add`, even if it raised an exception
        self.last_sum = 0.0  # of the losses of those rows, with no weights
        self._step, self._treatment, self._loop_options = step, treatment, loop_options
        self._sources: list[Any] | None = None  # what `_loop` was made for
        self._loss_name = prefix + "loss"

        # The places of the columns follow the order in which `Objective.measure` makes them.
        places, itemised = count(2), objective.is_itemised(self.scalars)
        targets, dtypes = (sample.layout.unpack(x)[1] for x in (sample.sources, sample.dtypes))
        self._figures: dict[str, Figure] = {}  # each summarises a whole piece
        self._loss_parts = {"loss": 1.0}  # the figures that the loss is made of, with their weights
        if itemised:
            self._loss_parts = {head.loss_name: head.weight for head in objective.heads}
        else:
            self._figures["loss"] = Figure(partial(_weighted_sums, 0, None))
        for head in objective.heads:
            if itemised:
                self._figures[head.loss_name] = self._head_loss(head, places)
            shape, dtype = head.pick(targets).shape, head.pick(dtypes)
            self._add_metrics(head, head.reads_both_ways(shape, dtype), places)
        if itemised and has_penalty:
            self._loss_parts[_PENALTY] = 1.0
            self._figures[_PENALTY] = Figure(partial(_weighted_sums, next(places), None))
        self._is_plain = not itemised
        self._others = [(prefix + name, name, self._figures[name]) for name in objective.names[1:]]

    def add(self, block: Block, args: tuple[Any, ...]) -> Piece:
        """Run the step over `block`. With no `pieces`, it may overwrite the arrays of old ones."""
        self.rows_added = 0
        if block.sources is not self._sources:
            options = self._loop_options
            self._loop = self._step.loop(block.sources, block.dtypes, block.batch_size, **options)
            self._sources = block.sources
        try:
            columns = self._loop.run(args, block.order, not self.pieces)
        except BaseException:
            if rows := self._loop.rows_done:
                self._keep([column[:rows] for column in self._loop.results], block)
            raise
        return self._keep(columns, block)

    def _keep(self, columns: Sequence[Array], block: Block) -> Piece:
        piece = columns if block.layout.weighted else (columns[0], None, *columns[1:])
        self.pieces.append(piece)
        self.rows_added, self.last_sum = len(columns[0]), total(columns[0])
        self._last = () if block.layout.weighted else piece
        return piece

    def report(
        self, logs: dict[str, float], pieces: list[Piece], earlier: Summaries | None = None
    ) -> None:
        """Put in `logs` the figures of `pieces`, and of the rows that `earlier` summarises."""
        if self._is_plain and not earlier and len(pieces) == 1 and pieces[0] is self._last:
            piece = pieces[0]  # the common case, which a one-step epoch needs to be quick
            logs[self._loss_name] = self.last_sum / len(piece[0])
            for shown, _, figure in self._others:
                logs[shown] = figure.finish(figure.summarise(piece))
            return
        values = dict.fromkeys(self._figures, math.nan) | {
            name: self._figures[name].finish(summary)
            for name, summary in self.summaries(pieces, earlier or {}).items()
        }
        logs[self._loss_name] = sum(w * values[name] for name, w in self._loss_parts.items())
        logs |= {shown: values[name] for shown, name, _ in self._others}

    def loss(self, pieces: list[Piece]) -> float:
        whole, figures = join(pieces), self._figures
        return sum(
            w * figures[name].finish(figures[name].summarise(whole))
            for name, w in self._loss_parts.items()
        )

    def summaries(
        self, pieces: list[Piece], earlier: Summaries, skip: Container[str] = ()
    ) -> Summaries:
        """Those of the `earlier` rows, merged with those of `pieces`."""
        merged = {name: earlier[name] for name in self._figures if name in earlier}
        if pieces:
            whole = join(pieces)
            for name, figure in self._figures.items():
                if name not in skip:
                    later = figure.summarise(whole)
                    merged[name] = figure.merge(merged[name], later) if name in merged else later
        return merged

    def _head_loss(self, head: Head, places: Iterator[int]) -> Figure:
        place = next(places)
        if head.loss_name in self.scalars.whole + self.scalars.summed:
            return self._own_figure(head, head.loss_name, head.loss, place)
        class_place = None if head.class_weight is None else next(places)
        return Figure(partial(_weighted_sums, place, class_place))

    def _add_metrics(self, head: Head, both_ways: bool, places: Iterator[int]) -> None:
        widths = {metric.rows: metric.width for metric in head.builtin_metrics.values()}

        def lay_out(readers: Sequence[Any]) -> dict[Any, list[int]]:
            return {reader: [next(places) for _ in range(widths[reader])] for reader in readers}

        usual, flag, by_class = lay_out(head.error_readers + head.class_readers), 0, {}
        if both_ways and head.class_readers:
            flag, by_class = next(places), lay_out(head.class_readers)
        for name, metric in head.builtin_metrics.items():
            where = usual[metric.rows], flag, by_class.get(metric.rows)
            self._figures[name] = _reading(metric.figure, *where)
        for name, function in head.own_metrics.items():
            place = 0 if name in self.scalars.whole else next(places)
            self._figures[name] = self._own_figure(head, name, function, place)

    def _own_figure(self, head: Head, name: str, function: Function, place: int) -> Figure:
        if name in self.scalars.whole:
            return unmergeable(partial(_over_all_rows, head, function, self._treatment))
        return _reading(SUM if name in self.scalars.summed else MEAN, [place], 0, None)


def join(pieces: list[Piece]) -> Piece:
    """Several pieces as one. A column whose rows differ in shape stays a list of arrays."""
    if len(pieces) == 1:
        return pieces[0]
    losses, weights, *others = zip(*pieces, strict=True)
    if any(part is not None for part in weights):
        weights = tuple(
            np.ones_like(x) if w is None else w for x, w in zip(losses, weights, strict=True)
        )
    return [None if parts[0] is None else _joined(parts) for parts in (losses, weights, *others)]


def _joined(parts: Sequence[Array]) -> Any:
    return np.concatenate(parts) if len({part.shape[1:] for part in parts}) == 1 else list(parts)


def _weighted_sums(place: int, class_place: int | None, whole: Piece) -> Summary:
    values, weights = whole[place], whole[1]
    class_weights = None if class_place is None else whole[class_place]
    if weights is None:
        return [total(values), len(values) if class_weights is None else total(class_weights)]
    weight = total(weights) if class_weights is None else _dot(class_weights, weights)
    return [_dot(values, weights), weight]


def _dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", a, b, dtype=np.float64))


def _reading(figure: Figure, usual: list[int], flag: int, by_class: list[int] | None) -> Figure:
    """`figure` of the `usual` columns, or of those `by_class` if every row has its `flag` set."""

    def summarise(whole: Piece) -> Summary:
        places = by_class if by_class and _flat(whole[flag]).all() else usual
        return figure.summarise(*[_flat(whole[place]) for place in places])

    return Figure(summarise, figure.finish, figure.merge)


def _flat(column: Any) -> Array:
    """Batches of sequences of several lengths, with a row for each item of each sequence."""
    if type(column) is not list:
        return column
    return np.concatenate([part.reshape(-1, *part.shape[2:]) for part in column])


def _over_all_rows(head: Head, function: Function, treatment: Treatment, whole: Piece) -> float:
    kept = whole[-treatment.scalars.parts :]
    groups = [kept]
    if ragged := next((column for column in kept if type(column) is list), None):
        ends = np.cumsum([len(part) for part in ragged])[:-1]
        groups = [*zip(*[c if type(c) is list else np.split(c, ends) for c in kept], strict=True)]
    figures = []
    for columns in groups:
        output, target = map(head.pick, treatment.arguments(columns))
        with no_grad():
            values = one_a_row(function(output, target), len(columns[0]), "a metric")
        figures.append(mean(values.numpy().reshape(-1)))
    sizes = [len(columns[0]) for columns in groups]
    return float(np.average(figures, weights=sizes)) if ragged else figures[0]
