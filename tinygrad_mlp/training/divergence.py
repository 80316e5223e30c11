"""What happens when training blows up."""

import math
from collections.abc import Iterable

import numpy as np

from ..data.sources import first_non_finite
from ..kernels.storage import Array
from ..tensor import Tensor
from .objective import Task


class DivergenceError(FloatingPointError):
    """The loss or a weight grew out of all bounds during training."""


def diverged(what: str, epoch: int, step: int) -> DivergenceError:
    return DivergenceError(
        f"training diverged at step {step}, in epoch {epoch}: {what}. Start from fresh weights, "
        "and try a lower learning rate, clip_norm=1.0, or features and targets of about unit size."
    )


def loss_limit(task: Task, first_loss: float) -> float:
    """A loss that no sound run reaches. Saturated or dead units can keep a blow-up finite."""
    if task is Task.UNKNOWN:
        return math.inf
    return (1e10 if task is Task.REGRESSION else 1e5) * max(first_loss, 1.0)


def first_runaway(losses: Array, limit: float, task: Task, target: Array) -> int | None:
    """The first row whose loss shows divergence, and not just outliers or large targets."""
    if not (finite := np.isfinite(losses)).all():
        return int(finite.argmin())
    if task is Task.REGRESSION:
        peak = max(-float(target.min()), float(target.max()))
        limit = max(limit, loss_limit(task, peak * peak))
    over = losses > np.float64(limit)
    return int(over.argmax()) if over.mean() >= 0.1 else None


def check_weights(parameters: Iterable[Tensor], epoch: int, step: int) -> None:
    """The loss is measured before each update, so it cannot show that the last one went wrong."""
    for parameter in parameters:
        values = parameter._array if parameter.ndim else parameter._array[None]
        if (index := first_non_finite(values, parameter.dtype)) is not None:
            raise diverged(f"a weight became {values[index]}", epoch, step)
