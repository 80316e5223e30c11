"""The training loop: one call of `Trainer.fit`, once its arguments have been checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from ..compiler.batches import checked_order
from ..compiler.replay import Replay
from ..kernels import door
from ..kernels.storage import Array
from ..optim import LBFGS, ReduceLROnPlateau
from .blocks import Block
from .callbacks import Callback
from .divergence import check_weights, diverged, first_runaway, loss_limit
from .objective import Penalty
from .progress import ProgressBar
from .samples import Stream
from .tally import Tally

if TYPE_CHECKING:
    from .trainer import Trainer

RowOrder = Callable[[int], Any]

# Short epochs come up for air as often as a long one does: for the bar, and to check the guards.
_PAUSE_SECONDS = 0.05


@dataclass
class Fitting:
    """Runs whole blocks of steps in compiled code, and comes back to Python only for a check.

    A check sums up the steps since the last one, validates, extends the history and calls the
    callbacks. There is one after each epoch, or every `validate_every` steps, and one at the end.

    The guards of the compiled steps cost more than a small step does. So they are `checked` again
    only after the user's code has run, and at each pause, in case another thread changed the model.
    """

    trainer: Trainer
    data: Block | Stream
    validation: Block | Stream | None
    epochs: int | None
    max_steps: int | None
    validate_every: int | None
    shuffle: bool
    row_order: RowOrder | None
    penalty: Penalty | None
    callbacks: Sequence[Callback]
    verbose: bool

    def run(self) -> None:
        trainer = self.trainer
        self.epoch = trainer.epochs_done + 1
        self.first_step = trainer.steps_done
        self.last_epoch = trainer.epochs_done + (self.epochs or math.inf)
        self.last_step = trainer.steps_done + (self.max_steps or math.inf)
        self.checked: set[Replay] = set()
        self.pause_at = monotonic() + _PAUSE_SECONDS
        self.running: tuple[int, int, int] | None = None  # where a block began, and its batch size
        self.bar = self._bar() if self.verbose else None
        self.lr: dict[str, float] = {}
        trainer.stop_training = False
        trainer.optimizer.zero_grad()
        for callback in self.callbacks:
            callback.on_train_begin(trainer)
        self.tally = Tally(trainer.objective, self.checked, self._advance)
        if self.validation is not None:
            self.val_tally = Tally(trainer.objective, self.checked, prefix="val_")
        try:
            while trainer.epochs_done < self.last_epoch and not self._stopped():
                self._run_epoch()
            self._check()
            check_weights(trainer.optimizer.parameters, self.epoch, trainer.steps_done)
        finally:
            del self.tally  # it refers back to `self`, and the cycle would keep the data alive
            trainer.optimizer.zero_grad()
            if self.bar is not None:
                self.bar.close(trainer.steps_done, self.epoch, trainer.logs)
            for callback in self.callbacks:
                callback.on_train_end(trainer)

    def _stopped(self) -> bool:
        return self.trainer.stop_training or self.trainer.steps_done >= self.last_step

    def _check_is_due(self) -> bool:
        return (
            self.validate_every is not None and self.trainer.steps_done % self.validate_every == 0
        )

    def _run_epoch(self) -> None:
        trainer = self.trainer
        self.epoch = trainer.epochs_done + 1
        if isinstance(trainer.optimizer, LBFGS):
            self._search(trainer.optimizer)
        else:
            blocks = self._ordered(self.data)
            for block in self._cut(blocks) if self.max_steps or self.validate_every else blocks:
                self._train(block)
                if trainer.rows_done == trainer.epoch_rows:
                    break  # the check that is due must find the epoch closed
                if self._check_is_due():
                    self._check()
                if self._stopped():
                    return
        trainer.epochs_done += 1
        trainer.rows_done = 0
        schedule = trainer.schedule
        if (
            schedule
            and schedule.interval == "epoch"
            and not isinstance(schedule, ReduceLROnPlateau)
        ):
            schedule.step()
            self.checked.clear()
        if self.validate_every is None or self._check_is_due():
            self._check()

    def _cut(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The rest of this epoch, cut wherever a check or the last step is due."""
        trainer = self.trainer
        for whole in blocks:
            rest: Block | None = whole
            while rest is not None:
                steps = min(self.last_step - trainer.steps_done, rest.steps)
                if every := self.validate_every:
                    steps = min(steps, every - trainer.steps_done % every)
                block, rest = rest.cut(int(steps) * rest.batch_size)
                yield block

    def _ordered(self, data: Block | Stream) -> Iterable[Block]:
        trainer = self.trainer
        if isinstance(data, Stream):
            trainer.epoch_rows = 0  # unknown
            return data.converted()
        block = data
        if self.row_order is not None:
            chosen = self._chosen_rows(self.row_order, data.rows)
            block = data.in_order(chosen if data.order is None else data.order[chosen])
        elif self.shuffle and data.steps > 1:
            order = np.arange(data.rows) if data.order is None else data.order.copy()
            door.shuffle(order, trainer.seed, self.epoch)  # so resuming needs only the seed
            block = data.in_order(order)
        if trainer.epoch_rows != block.rows:
            trainer.rows_done, trainer.epoch_rows = 0, block.rows
        if trainer.rows_done:  # the last fit ended in mid-epoch
            block = block.cut(trainer.rows_done)[1] or block
            trainer.rows_done = trainer.epoch_rows - block.rows
        return block.converted()

    def _chosen_rows(self, row_order: RowOrder, rows: int) -> Array:
        order = checked_order(row_order(self.trainer.epochs_done), rows, "row_order")
        self.checked.clear()
        if len(order) == 0:
            raise ValueError("row_order must give a list of row numbers, not an empty one")
        return order

    def _train(self, block: Block) -> None:
        trainer, tally = self.trainer, self.tally
        steps_before, rows_before = trainer.steps_done, trainer.rows_done
        self.running = steps_before, rows_before, block.batch_size
        if trainer.schedule is not None and not tally.pieces:
            self.lr = {"lr": trainer.schedule.optimizer.lr}
        args = (
            trainer.model, trainer.objective, self.penalty, trainer._bystanders, trainer.optimizer,
            trainer.schedule, trainer.clip_norm, trainer.clip_value, block.weighted,
        )  # fmt: skip
        losses = tally.add(trainer._compiled.train, block, args)
        trainer.steps_done, trainer.rows_done = steps_before + block.steps, rows_before + block.rows
        if monotonic() >= self.pause_at:
            self._pause()
        if steps_before == self.first_step:
            self.limit = loss_limit(trainer.objective.task, float(losses[: block.batch_size].max()))
        if not abs(tally.loss) < self.limit:
            task, target = trainer.objective.task, np.asarray(block.sources[-1 - block.weighted])
            if (row := first_runaway(losses, self.limit, task, target)) is not None:
                self._diverge(losses[row], steps_before + row // block.batch_size + 1)

    def _advance(self, steps: int) -> None:
        """In the middle of a block, of which `steps` are done."""
        if self.running is not None:
            steps_before, rows_before, batch_size = self.running
            self.trainer.steps_done = steps_before + steps
            self.trainer.rows_done = rows_before + steps * batch_size
        self._pause()

    def _search(self, optimizer: LBFGS) -> None:
        """For L-BFGS an epoch is one step, which goes over the whole data many times."""
        trainer, data = self.trainer, self.data
        assert isinstance(data, Block)
        total = data.total_weight()
        self.running = None  # its batches are not steps
        args = trainer.model, trainer.objective, self.penalty, total, data.weighted

        def loss_with_gradient() -> float:
            self.checked.clear()  # the search sets `.grad`s
            self.tally.clear()
            for block in data.converted():
                self.tally.add(trainer._compiled.gradient, block, args)
            self._pause()
            return self.tally.loss

        # The last point that was tried is not always the one that was kept.
        if optimizer.step(loss_with_gradient) != self.tally.loss:
            loss_with_gradient()
        trainer.steps_done += 1
        if not math.isfinite(self.tally.loss):
            self._diverge(self.tally.loss, trainer.steps_done)

    def _diverge(self, loss: float, step: int) -> None:
        if step == self.first_step + 1:
            raise diverged(
                f"the loss was {loss} before this fit had changed anything", self.epoch, step
            )
        raise diverged(f"the loss became {loss:.3g}", self.epoch, step)

    def _check(self) -> None:
        trainer, tally = self.trainer, self.tally
        if not tally.pieces:
            return
        logs: dict[str, float] = {}
        pieces = tally.close(logs)
        if self.validation is not None:
            trainer._validate(self.validation, self.val_tally, logs)
        if self.lr:
            logs |= self.lr
        trainer.history.append(logs, self.epoch, trainer.steps_done)
        trainer.logs = logs
        if trainer.schedule is not None or self.callbacks:
            self._call_back(logs, pieces)

    def _call_back(self, logs: dict[str, float], pieces: list[tuple[Array, ...]]) -> None:
        trainer = self.trainer
        self.checked.clear()
        if isinstance(trainer.schedule, ReduceLROnPlateau):
            trainer.schedule.step(logs[trainer.schedule.monitor])
        if self.callbacks:
            losses = np.concatenate([piece[0] for piece in pieces])  # a copy, which they may keep
            for callback in self.callbacks:
                callback.on_row_losses(trainer, losses)
                callback.on_epoch_end(trainer, logs)

    def _bar(self) -> ProgressBar:
        trainer = self.trainer
        steps = self.max_steps
        if self.epochs and isinstance(self.data, Block):
            each = 1 if isinstance(trainer.optimizer, LBFGS) else self.data.steps
            resumed = trainer.rows_done if trainer.epoch_rows == self.data.rows else 0
            total = self.epochs * each - resumed // self.data.batch_size
            steps = min(steps or total, total)
        last_epoch = self.epochs and trainer.epochs_done + self.epochs
        return ProgressBar(trainer.steps_done, steps, last_epoch)

    def _pause(self) -> None:
        self.checked.clear()
        self.pause_at = monotonic() + _PAUSE_SECONDS
        if self.bar is not None:
            self.bar.update(self.trainer.steps_done, self.epoch, self.trainer.logs)
