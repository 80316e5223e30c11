"""The running account of a pass over the data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler import Jitted
from ..compiler.batches import BatchLoop
from ..compiler.replay import Replay
from ..kernels.door import total
from ..kernels.storage import Array
from .blocks import Block, join
from .objective import Objective


class Tally:
    """Runs a step over blocks, and gathers what `Objective.measure` gives for each row.

    `checked` and `on_progress` are those of a `BatchLoop`. `prefix` goes before each figure's name.
    """

    _loop: BatchLoop

    def __init__(
        self,
        objective: Objective,
        checked: set[Replay],
        on_progress: Callable[[int], None] | None = None,
        prefix: str = "",
    ) -> None:
        self._checked, self._on_progress = checked, on_progress
        self._step: Jitted | None = None
        self._sources: list[Any] | None = None  # with `_step`, what `_loop` was made for
        self._loss_name = prefix + "loss"
        usual, self._one_hot_at, if_one_hot = objective.places()
        self._metrics, self._one_hot_metrics = (
            [(prefix + name, objective.metrics[name].total, at) for name, at in places.items()]
            for places in (usual, if_one_hot)
        )
        self.clear()

    def clear(self) -> None:
        self.loss_sum = self.weight_sum = 0.0
        self.pieces: list[tuple[Array, ...]] = []

    def add(self, step: Jitted, block: Block, args: tuple[Any, ...]) -> Array:
        """Run `step` over `block`, and return the loss of each row."""
        if block.sources is not self._sources or step is not self._step:
            self._checked.clear()  # the user's code may have made the block
            self._loop = block.loop(step, self._checked, self._on_progress)
            self._step, self._sources = step, block.sources
        columns = self._loop.run(args, block.order, not self.pieces)
        losses = columns[0]
        if block.weighted:
            self.loss_sum += float(np.einsum("i,i", losses, columns[1], dtype=np.float64))
            self.weight_sum += total(columns[1])
            columns = losses, *columns[2:]
        else:
            self.loss_sum += total(losses)
            self.weight_sum += block.rows
        self.pieces.append(columns)
        return losses

    @property
    def loss(self) -> float:
        return self.loss_sum / (self.weight_sum or 1)

    def close(self, logs: dict[str, float]) -> list[tuple[Array, ...]]:
        """Put the figures in `logs`, and start afresh.

        It returns what was gathered, with the losses first. The next `add` may overwrite that.
        """
        pieces = self.pieces
        logs[self._loss_name] = self.loss
        self.clear()
        if metrics := self._metrics:
            columns, at = pieces[0] if len(pieces) == 1 else join(pieces), self._one_hot_at
            if len(columns) > at and total(columns[at]) == columns[at].size:
                metrics = self._one_hot_metrics
            for name, figure, place in metrics:
                logs[name] = figure(*columns[place])
        return pieces
