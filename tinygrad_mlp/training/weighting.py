"""The mean weight of the training set, which each step's weighted loss is divided by."""

from __future__ import annotations

from itertools import zip_longest

from ..data import Block, Stream
from ..state import buffer
from ..tensor import Tensor
from .run import Run


class MeanWeights:
    """One for each head: exact for arrays or a list, and the mean so far for another iterable."""

    def __init__(self, run: Run, data: Block | Stream) -> None:
        self.run, self.objective = run, run.objective
        self.tensors: list[Tensor] | None = None  # None while every weight is 1
        self.is_running = isinstance(data, Stream) and not isinstance(data.batches, list | tuple)
        if not self.is_running and (run.objective.is_class_weighted or _has_weights(data)):
            totals: list[float] = []
            for block in [data] if isinstance(data, Block) else data.converted():
                totals = self.count(block, totals)
            if not all(totals):
                raise ValueError("the weights of the training rows are all zero")

    def count(self, block: Block, before: list[float]) -> list[float]:
        """Add `block` to the totals `before`: the rows, and then each head's sum of weights."""
        added = block.rows, *self.objective.total_weights(block)
        rows, *weights = totals = [a + b for a, b in zip_longest(before, added, fillvalue=0.0)]
        if self.tensors is not None or {*weights} != {rows}:  # a mean of 1 needs no division
            self.tensors = self.tensors or [buffer((), self.run.dtype) for _ in weights]
            for tensor, weight in zip(self.tensors, weights, strict=True):
                tensor[...] = weight / rows or 1.0
        return totals


def _has_weights(data: Block | Stream) -> bool:
    if isinstance(data, Block):
        return data.layout.weighted
    return data.class_weight is not None or any(len(batch) == 3 for batch in data.batches)
