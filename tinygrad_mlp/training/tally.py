"""The running account of a pass over the data."""

import numpy as np

from ..kernels.storage import Array
from .blocks import join
from .metrics import total
from .objective import Objective


class Tally:
    """Gathers what `Objective.measure` gives for each row, block by block."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.loss_sum = self.weight_sum = 0.0
        self.pieces: list[tuple[Array, ...]] = []

    def add(self, columns: tuple[Array, ...], weighted: bool) -> None:
        losses = columns[0]
        if weighted:
            self.loss_sum += float(np.einsum("i,i", losses, columns[1], dtype=np.float64))
            self.weight_sum += total(columns[1])
        else:
            self.loss_sum += total(losses)
            self.weight_sum += len(losses)
        self.pieces.append((losses, *columns[1 + weighted :]))

    @property
    def loss(self) -> float:
        return self.loss_sum / (self.weight_sum or 1)

    def columns(self) -> tuple[Array, ...]:
        """The loss of each row, then what the metrics need."""
        self.pieces = [join(self.pieces)]
        return self.pieces[0]

    def logs(self) -> dict[str, float]:
        if not self.objective.metrics:
            return {"loss": self.loss}
        return {"loss": self.loss, **self.objective.totals(self.columns()[1:])}
