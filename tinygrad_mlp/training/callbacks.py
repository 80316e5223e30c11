"""Code that runs between the compiled stretches of a fit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ..arguments import check_choice, check_count, check_number, check_text
from ..kernels.storage import Array

if TYPE_CHECKING:
    from .trainer import Trainer

_HIGHER_IS_BETTER = ("accuracy", "precision", "recall", "f1", "auc", "r2")
_LOWER_IS_BETTER = ("loss", "mae", "mse")


class Callback:
    """Subclass it and override any hook. Set `trainer.stop_training = True` to end the fit."""

    monitor: str | None = None  # if set, `fit` refuses to start unless the logs will hold it

    def on_train_begin(self, trainer: Trainer) -> None:
        pass

    def on_row_losses(self, trainer: Trainer, losses: Array) -> None:
        """Just before `on_epoch_end`: the unweighted loss of each row, in the order of training."""

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> None:
        """After each new entry of the history: each epoch, or every `validate_every` steps."""

    def on_train_end(self, trainer: Trainer) -> None:
        """At the end of the fit, even if an error or Ctrl-C ended it."""


def sign_of(monitor: str, mode: str | None) -> int:
    """1 if lower values of `monitor` are better, and -1 if higher ones are."""
    name = check_text("monitor", monitor).removeprefix("val_")
    if mode is not None:
        return 1 if check_choice("mode", mode, ("min", "max")) == "min" else -1
    if name not in _HIGHER_IS_BETTER + _LOWER_IS_BETTER:
        raise ValueError(f'{monitor!r} is not a built-in figure, so pass mode="min" or mode="max"')
    return -1 if name in _HIGHER_IS_BETTER else 1


class EarlyStopping(Callback):
    """Stop once `patience` epochs in a row have not beaten the best by more than `min_delta`.

    However the fit ends, the model is left with the weights of its best epoch, `best_epoch`.
    """

    monitor: str

    def __init__(
        self,
        monitor: str = "val_loss",
        *,
        patience: int = 10,
        min_delta: float = 0.0,
        mode: str | None = None,
        restore_best_weights: bool = True,
    ) -> None:
        self.monitor, self._sign = monitor, sign_of(monitor, mode)
        self.patience = check_count("patience", patience, 0)
        self.min_delta = check_number("min_delta", min_delta)
        self.restore_best_weights = restore_best_weights

    def on_train_begin(self, trainer: Trainer) -> None:
        self.best = self._sign * math.inf
        self.best_epoch: int | None = None
        self._stalled = 0
        self._weights: dict[str, Array] | None = None

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> None:
        if self._sign * (self.best - logs[self.monitor]) > self.min_delta:
            self.best, self.best_epoch = logs[self.monitor], trainer.history.epoch[-1]
            self._stalled = 0
            if self.restore_best_weights:
                self._weights = None  # so that there is never more than one copy
                self._weights, self._logs = trainer.model.state_dict(), logs
        else:
            self._stalled += 1
            trainer.stop_training |= self._stalled >= self.patience

    def on_train_end(self, trainer: Trainer) -> None:
        if self._weights is not None:
            trainer.model.load_state_dict(self._weights)
            trainer.logs, self._weights = self._logs, None


class StopOnSmallChange(Callback):
    """Stop once `monitor` changes by less than `tolerance` from one epoch to the next."""

    monitor: str

    def __init__(self, tolerance: float, monitor: str = "loss") -> None:
        self.tolerance, self.monitor = check_number("tolerance", tolerance), monitor

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> None:
        values = trainer.history[self.monitor]
        trainer.stop_training |= len(values) > 1 and abs(values[-1] - values[-2]) < self.tolerance


class StopOnSmallStep(Callback):
    """Stop once an epoch moves the parameters, as one vector, by less than `tolerance`."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance = check_number("tolerance", tolerance)

    def on_train_begin(self, trainer: Trainer) -> None:
        self._before = [parameter.numpy() for parameter in trainer.optimizer.parameters]

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> None:
        squares = 0.0
        for index, parameter in enumerate(trainer.optimizer.parameters):
            now = parameter.numpy()
            squares += float(np.square(now - self._before[index], dtype=np.float64).sum())
            self._before[index] = now
        trainer.stop_training |= math.sqrt(squares) < self.tolerance
