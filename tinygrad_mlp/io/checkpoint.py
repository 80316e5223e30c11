"""The callback that saves a run as it goes."""

import math
import os

import numpy as np

from ..training import Callback, Trainer
from ..training.callbacks import sign_of
from ..training.divergence import check_weights
from .saving import save


class Checkpoint(Callback):
    """Save the whole Trainer after each epoch, or only when `monitor` is the best in its history.

    `tm.load(path)` gives a Trainer whose next `fit` carries on. A write is atomic.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, monitor: str | None = None, mode: str | None = None
    ) -> None:
        self.path, self.monitor = path, monitor
        self._sign = 1 if monitor is None else sign_of(monitor, mode)

    def on_train_begin(self, trainer: Trainer) -> None:
        if not os.path.isdir(folder := os.path.dirname(os.path.abspath(self.path))):
            raise FileNotFoundError(f"the checkpoint's folder, {folder}, does not exist")

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> None:
        if self.monitor is not None:
            *earlier, latest = self._sign * np.array(trainer.history[self.monitor])
            if math.isnan(latest) or np.any(np.array(earlier) <= latest):
                return
        check_weights(trainer.model.parameters(), trainer.history.epoch[-1], trainer.steps_done)
        save(trainer, self.path)
