"""Code that runs between the compiled stretches of a fit."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arguments import check_count, check_number, check_text
from ..kernels.storage import Array
from ..optim.patience import Patience, sign_of
from ..pickling import Picklable
from .run import Run, numbers_in


class Callback(Picklable):
    """Subclass it and override any hook. Set `trainer.stop_training = True` to end the fit.

    What it must remember when a run is resumed goes in `trainer.memory_of(self)`.
    """

    monitor: str | None = None  # if set, `fit` refuses to start unless the logs will hold it
    saves_trainer = False  # if set, it is called after every callback that has a memory

    def on_train_begin(self, trainer: Any) -> None:
        pass

    def on_row_losses(self, trainer: Any, losses: Array) -> None:
        """Just before `on_epoch_end`: the unweighted loss of each row, in the order of training."""

    def on_epoch_end(self, trainer: Any, logs: dict[str, float]) -> None:
        """After each new entry of the history: each epoch, or every `validate_every` steps."""

    def on_train_end(self, trainer: Any) -> None:
        """At the end of the fit, even if an error or Ctrl-C ended it."""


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
        self.monitor, self.mode, self._sign = monitor, mode, sign_of(monitor, mode)
        self.patience = check_count("patience", patience, 0)
        self.min_delta = check_number("min_delta", min_delta)
        self.restore_best_weights = restore_best_weights

    def on_train_begin(self, trainer: Run) -> None:
        self._sign = sign_of(self.monitor, self.mode)  # either may have been set since
        memory = self._memory(trainer)
        if last := memory.pop("last", None):  # the run goes on from where it was cut
            _put_back(trainer, last)
        self.best, self.best_epoch = memory["best"], memory["epoch"]
        self._ends_at_best = False
        trainer.stop_training |= self._has_run_out(memory)

    def on_epoch_end(self, trainer: Run, logs: dict[str, float]) -> None:
        memory = self._memory(trainer)
        count = Patience(self._sign, self.min_delta, best=memory["best"], stalled=memory["stalled"])
        if is_best := count.offer(logs[self.monitor]):
            self.best, self.best_epoch = count.best, trainer.history.epoch[-1]
        if trainer.cut_short:  # an unbroken run has no such entry, so it leaves no memory
            self._ends_at_best = is_best
            return
        memory.update(best=self.best, epoch=self.best_epoch, stalled=count.stalled)
        if is_best:
            memory.pop("kept", None)  # first, so that there is never more than one copy
            if self.restore_best_weights:
                memory["kept"] = _snapshot(trainer)
        trainer.stop_training |= self._has_run_out(memory)

    def on_train_end(self, trainer: Run) -> None:
        memory = self._memory(trainer)
        is_over = self._has_run_out(memory)
        if "kept" in memory and self.restore_best_weights and not self._ends_at_best:
            if not is_over:
                memory["last"] = _snapshot(trainer)
            _put_back(trainer, memory["kept"])
        if is_over:
            memory.clear()

    def _memory(self, trainer: Run) -> dict[str, Any]:
        memory = trainer.memory_of(self)
        if memory.get("sign") != self._sign:
            memory.clear()
            memory.update(sign=self._sign, best=self._sign * math.inf, epoch=None, stalled=0)
        return memory

    def _has_run_out(self, memory: dict[str, Any]) -> bool:
        return memory["stalled"] >= max(self.patience, 1)


def _snapshot(trainer: Run) -> dict[str, Any]:
    return {"weights": trainer.model.state_dict(), "logs": numbers_in(trainer.logs)}


def _put_back(trainer: Run, snapshot: dict[str, Any]) -> None:
    trainer.model.load_state_dict(snapshot["weights"])
    trainer.logs = dict(snapshot["logs"])


class _StopWhenStill(Callback):
    """Stops once some numbers, as one vector, move by less than `tolerance` in an epoch."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance = check_number("tolerance", tolerance)

    def on_train_begin(self, trainer: Run) -> None:
        trainer.stop_training |= self._is_still(trainer)

    def on_train_end(self, trainer: Run) -> None:
        if self._is_still(trainer):
            trainer.memory_of(self).clear()

    def _move_to(self, trainer: Run, values: list[Any]) -> None:
        if trainer.cut_short:
            return
        memory = trainer.memory_of(self)
        if "values" in memory:
            pairs = zip(values, memory["values"], strict=True)
            squares = (np.square(now - before, dtype=np.float64).sum() for now, before in pairs)
            memory["distance"] = math.sqrt(sum(squares))
        memory["values"] = values
        trainer.stop_training |= self._is_still(trainer)

    def _is_still(self, trainer: Run) -> bool:
        return trainer.memory_of(self).get("distance", math.inf) < self.tolerance


class StopOnSmallChange(_StopWhenStill):
    """Stop once `monitor` changes by less than `tolerance` from one epoch to the next."""

    monitor: str

    def __init__(self, tolerance: float, monitor: str = "loss") -> None:
        super().__init__(tolerance)
        self.monitor = check_text("monitor", monitor)

    def on_epoch_end(self, trainer: Run, logs: dict[str, float]) -> None:
        self._move_to(trainer, [logs[self.monitor]])


class StopOnSmallStep(_StopWhenStill):
    """Stop once an epoch moves the parameters, as one vector, by less than `tolerance`."""

    def on_train_begin(self, trainer: Run) -> None:
        super().on_train_begin(trainer)
        if not trainer.memory_of(self):
            self.on_epoch_end(trainer, trainer.logs)

    def on_epoch_end(self, trainer: Run, logs: dict[str, float]) -> None:
        self._move_to(trainer, [parameter.numpy() for parameter in trainer.optimizer.parameters])
