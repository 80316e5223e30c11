"""What happens when training blows up."""

import math
from collections.abc import Iterable

import numpy as np

from ..data import Block, Task, first_non_finite
from ..kernels.storage import Array
from ..tensor import Tensor


class DivergenceError(FloatingPointError):
    """The loss or a weight grew out of all bounds during training."""


def diverged(what: str, epoch: int, step: int) -> DivergenceError:
    return DivergenceError(
        f"training diverged at step {step}, in epoch {epoch}: {what}. Start from fresh weights, "
        "and try a lower learning rate, clip_norm=1.0, or features and targets of about unit size."
    )


class LossWatch:
    """Finds a blow-up in the losses of a fit's rows, however they come in blocks.

    Saturated or dead units can keep one finite. So it also counts when a tenth of an epoch's rows
    have a loss that no sound run reaches, which a few outliers or large targets do not explain.
    """

    def __init__(self, task: Task, first_losses: Array) -> None:
        self.task = task
        self.limit = _limit(task, float(first_losses.max()))
        self.over = 0  # rows of this epoch
        self.first: tuple[float, int] = (math.nan, 0)  # the first such loss, and its step

    def see(self, losses: Array, block: Block, steps_before: int) -> bool:
        """Count the `losses` of `block`, and say whether one is not even finite."""
        over = ~np.isfinite(losses)
        if not (is_broken := bool(over.any())):
            if self.task is Task.REGRESSION:
                peak = max(max(-float(t.min()), float(t.max())) for t in block.targets)
                self.limit = max(self.limit, _limit(self.task, peak * peak))
            over = losses > np.float64(self.limit)
        if is_broken or not self.over:
            row = int(over.argmax())
            self.first = float(losses[row]), steps_before + row // block.batch_size + 1
        self.over += int(over.sum())
        return is_broken

    def has_run_away(self, rows: int, is_whole_epoch: bool) -> bool:
        """Judge the `rows` so far of an epoch. In a small part of one, an outlier is a tenth."""
        return self.over >= 0.1 * (rows if is_whole_epoch else max(rows, 1000))


def _limit(task: Task, sound_loss: float) -> float:
    if task is Task.UNKNOWN:
        return math.inf
    return (1e10 if task is Task.REGRESSION else 1e5) * max(sound_loss, 1.0)


def check_weights(parameters: Iterable[Tensor], epoch: int, step: int) -> None:
    """The loss is measured before each update, so it cannot show that the last one went wrong."""
    for parameter in parameters:
        values = parameter.raw if parameter.ndim else parameter.raw[None]
        if (index := first_non_finite(values, parameter.dtype)) is not None:
            raise diverged(f"a weight became {values[index]}", epoch, step)
