"""The mean weight of the training set, which each step's weighted loss is divided by."""

from __future__ import annotations

from ..data import Block, Stream
from ..tensor import Tensor
from .run import Run


class MeanWeights:
    """One for each head: exact for arrays or a list, and the mean so far for another iterable."""

    def __init__(self, run: Run, data: Block | Stream) -> None:
        self.run, self.objective = run, run.objective
        self.tensors: list[Tensor] | None = None  # None while every weight is 1
        self.is_running = isinstance(data, Stream) and not isinstance(data.batches, list | tuple)
        if not self.is_running and (run.objective.is_class_weighted or _has_weights(data)):
            blocks = [data] if isinstance(data, Block) else data.converted()
            totals: list[float] = [*map(sum, zip(*map(self._totals, blocks), strict=True))]
            if not all(totals):
                raise ValueError("the weights of the training rows are all zero")
            self._set(totals)

    def count(self, block: Block) -> list[float]:
        """Take in the next batch of an iterable. Returns the run's `weights_seen` after it."""
        totals = self._totals(block)
        if seen := self.run.weights_seen:
            totals = [before + added for before, added in zip(seen, totals, strict=True)]
        self._set(totals)
        return totals

    def _totals(self, block: Block) -> list[float]:
        """The rows, and then each head's sum of weights."""
        return [float(total) for total in (block.rows, *self.run.objective.total_weights(block))]

    def _set(self, totals: list[float]) -> None:
        run, rows = self.run, totals[0]
        if self.tensors is None and {*totals} == {rows}:  # a mean of 1 needs no division
            return
        self.tensors = run.steps.mean_weights(len(totals) - 1, run.dtype)
        for tensor, total in zip(self.tensors, totals[1:], strict=True):
            tensor[...] = total / rows or 1.0


def _has_weights(data: Block | Stream) -> bool:
    if isinstance(data, Block):
        return data.layout.weighted
    return data.class_weight is not None or any(len(batch) == 3 for batch in data.batches)
