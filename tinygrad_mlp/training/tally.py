"""The running account of a pass over the data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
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
from .metrics import Metric, mean
from .objective import Objective
from .scalars import Treatment

# What some rows gave: their losses, their weights or None, and the columns that figures need.
Piece = Sequence[Any]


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
        self._has_penalty = has_penalty
        self._step, self._treatment, self._loop_options = step, treatment, loop_options
        self._sources: list[Any] | None = None  # what `_loop` was made for
        self._loss_name = prefix + "loss"

        # The places of the columns follow the order in which `Objective.measure` makes them.
        places, itemised = count(2), objective.is_itemised(self.scalars)
        targets, dtypes = (sample.layout.unpack(x)[1] for x in (sample.sources, sample.dtypes))
        self._losses: list[tuple[float, Callable[..., float]]] = []
        figures: dict[str, Callable[..., float]] = {}
        for head in objective.heads:
            if itemised:
                figures[head.loss_name] = self._head_loss(head, places)
                self._losses.append((head.weight, figures[head.loss_name]))
            both_ways = bool(head.class_readers) and head.reads_both_ways(
                head.pick(targets).shape, head.pick(dtypes)
            )
            figures |= self._head_metrics(head, both_ways, places)
        if itemised and has_penalty:
            self._losses.append((1.0, partial(_weighted_mean, next(places), None)))
        self._figures = [(prefix + name, figures[name]) for name in objective.names[1:]]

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
        self._last = piece
        return piece

    def report(self, logs: dict[str, float], pieces: list[Piece]) -> None:
        """Put the figures of `pieces` in `logs`."""
        whole = pieces[0] if len(pieces) == 1 else join(pieces)
        logs[self._loss_name] = self.loss(whole)
        for name, figure in self._figures:
            logs[name] = figure(whole)

    def loss(self, whole: Piece) -> float:
        if self._losses:
            return sum(weight * figure(whole) for weight, figure in self._losses)
        if whole is self._last and whole[1] is None:
            return self.last_sum / len(whole[0])
        return _weighted_mean(0, None, whole)

    def meaning(self) -> str:
        """Tallies for which this is equal can read each other's pieces."""
        return repr((self.objective.names, *self.scalars, self._has_penalty))

    def _head_loss(self, head: Head, places: Iterator[int]) -> Callable[..., float]:
        place = next(places)
        if head.loss_name in self.scalars.whole + self.scalars.summed:
            return self._own_figure(head, head.loss_name, head.loss, place)
        return partial(_weighted_mean, place, None if head.class_weight is None else next(places))

    def _head_metrics(
        self, head: Head, both_ways: bool, places: Iterator[int]
    ) -> dict[str, Callable[..., float]]:
        def lay_out(readers: list[Metric]) -> dict[Any, list[int]]:
            return {reader.rows: [next(places) for _ in range(reader.width)] for reader in readers}

        usual, flag, by_class = lay_out(head.error_readers + head.class_readers), 0, {}
        if both_ways:
            flag, by_class = next(places), lay_out(head.class_readers)
        figures: dict[str, Callable[..., float]] = {
            name: partial(
                _builtin, metric.total, usual[metric.rows], flag, by_class.get(metric.rows)
            )
            for name, metric in head.builtin_metrics.items()
        }
        for name, function in head.own_metrics.items():
            place = 0 if name in self.scalars.whole else next(places)
            figures[name] = self._own_figure(head, name, function, place)
        return figures

    def _own_figure(
        self, head: Head, name: str, function: Function, at: int
    ) -> Callable[..., float]:
        if name in self.scalars.whole:
            return partial(_over_all_rows, head, function, self._treatment)
        return partial(_builtin, total if name in self.scalars.summed else mean, [at], 0, None)


def join(pieces: list[Piece]) -> Piece:
    """Several pieces as one. A column whose rows differ in shape stays a list of arrays."""
    losses, weights, *others = zip(*pieces, strict=True)
    if any(part is not None for part in weights):
        weights = tuple(
            np.ones_like(x) if w is None else w for x, w in zip(losses, weights, strict=True)
        )
    return [None if parts[0] is None else _joined(parts) for parts in (losses, weights, *others)]


def _joined(parts: Sequence[Array]) -> Any:
    return np.concatenate(parts) if len({part.shape[1:] for part in parts}) == 1 else list(parts)


def _weighted_mean(place: int, class_place: int | None, whole: Piece) -> float:
    values, weights = whole[place], whole[1]
    class_weights = None if class_place is None else whole[class_place]
    if weights is None:
        weight = len(values) if class_weights is None else total(class_weights)
        return total(values) / (weight or 1)
    weight = total(weights) if class_weights is None else _dot(class_weights, weights)
    return _dot(values, weights) / (weight or 1)


def _dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", a, b, dtype=np.float64))


def _builtin(
    figure: Callable[..., float], usual: list[int], flag: int, by_class: Any, whole: Piece
) -> float:
    places = by_class if by_class and np.all(_flat(whole[flag])) else usual
    return figure(*[_flat(whole[place]) for place in places])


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
