"""The entries that a fit adds to the history, and the callbacks that follow each."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ..data import Block, Stream
from ..optim import LBFGS, ReduceLROnPlateau
from ..state import is_built_in
from .callbacks import Callback
from .heads import name_of
from .memory import checksum, data_checksum
from .run import Run
from .scalars import spread_rows, trial_batch
from .steps import penalty_of
from .tally import Tally


class Logbook:
    """An entry is due after each epoch, or else after `every` so many steps.

    A fit that ends between two gets an extra one, which is `cut_short`. The rows since the last
    regular entry stay in the run's memory, so that the next one is that of an unbroken run.
    """

    def __init__(
        self,
        run: Run,
        tally: Tally,
        validation: Tally | None,
        every: int | None,
        callbacks: list[Callback],
    ) -> None:
        self.run, self.tally, self.validation = run, tally, validation
        self.every, self.callbacks = every, callbacks
        self._begun: list[Callback] = []
        # Telling data apart takes time, so a fit does it only if there is something to remember.
        memory, sets = run.memory, (tally.data, getattr(validation, "data", None))
        streams = [data for data in sets if isinstance(data, Stream)]
        remembers = (
            streams
            or callbacks
            or memory.of_callbacks
            or memory.unlogged
            or run.objective.has_own_loss
        )
        if (
            remembers
            or isinstance(run.optimizer, LBFGS)
            or isinstance(run.schedule, ReduceLROnPlateau)
        ):
            before, memory.data_checksum = memory.data_checksum, self._checksum()
            if before not in (None, memory.data_checksum):
                run._begin_new_run()
            opaque = [x.batches for x in streams if not isinstance(x.batches, list | tuple)]
            if memory.are_others(opaque):
                # Not the schedule's best: a loop over epochs passes a new iterator to each fit.
                memory.of_callbacks = {}
            memory.open(self._model_checksum)
        self.lr: float | None = run.memory.unlogged.get("lr")  # the rate at the start of this entry

    def begin(self) -> None:
        run, callbacks = self.run, self.callbacks
        for callback in callbacks:
            with run.streams.for_callbacks(run.steps_done):
                callback.on_train_begin(run)
            self._begun.append(callback)
        if not all(map(is_built_in, callbacks)):
            run._check_settings()
        if run._average is not None:
            run._average.hide()
        # A callback that saves the run must find the others' memories up to date.
        remember = [id(each) in run.memory.names and not each.saves_trainer for each in callbacks]
        end = max((index + 1 for index, does in enumerate(remember) if does), default=0)
        callbacks[:end] = sorted(callbacks[:end], key=lambda callback: callback.saves_trainer)

    def end(self) -> None:
        run = self.run
        self._remember_unlogged()
        if run._average is not None:
            run._average.show()
        try:
            for callback in self._begun:
                with run.streams.for_callbacks(run.steps_done):
                    callback.on_train_end(run)
        finally:
            run.memory.close(self._model_checksum)

    def is_due(self, ends_epoch: bool) -> bool:
        return ends_epoch if self.every is None else self.run.steps_done % self.every == 0

    def write(self, epoch: int, cut_short: bool = False) -> None:
        run, tally, pieces = self.run, self.tally, self.tally.pieces
        logs: dict[str, float] = {}
        if pieces:
            earlier = None if cut_short else run.memory.unlogged.get("summaries")
            if tally.scalars.whole:
                with run.streams.without_trace():
                    tally.report(logs, earlier)
            else:
                tally.report(logs, earlier)
        elif run.memory.unlogged and not cut_short:
            logs |= run.memory.unlogged["figures"]
        else:
            return
        if run._average is not None and (self.validation is not None or self.callbacks):
            run._average.show()
        if self.validation is not None:
            with run.streams.without_trace():
                self.validation.evaluate(logs)
        if self.lr is not None:
            logs["lr"] = self.lr
        run.history.append(logs, epoch, run.steps_done)
        run.logs = logs
        if cut_short:
            self._remember_unlogged(skips_own=False)  # a callback may save the run
        else:
            run.memory.unlogged, tally.pieces = {}, []
            if isinstance(run.schedule, ReduceLROnPlateau):
                run.schedule.step(logs[run.schedule.monitor])
        if self.callbacks:
            losses = np.concatenate([piece[0] for piece in pieces] or [np.empty(0)])
            self._call_back(logs, losses, cut_short)
        if run._average is not None:
            run._average.hide()

    def _call_back(self, logs: dict[str, float], losses: np.ndarray, cut_short: bool) -> None:
        run = self.run
        run.cut_short, before = cut_short, _parts(run)
        try:
            with run.streams.for_callbacks(run.steps_done):
                for callback in self.callbacks:
                    callback.on_row_losses(run, losses)
                    callback.on_epoch_end(run, logs)
        finally:
            run.cut_short = False
        if _parts(run) != before:  # a change inside the model shows in the next step
            run._check_settings()

    def _remember_unlogged(self, skips_own: bool = True) -> None:
        """After an exception the user's own functions are skipped, since one may have raised it."""
        run, tally = self.run, self.tally
        if not tally.pieces:
            return
        earlier, skip = run.memory.unlogged.get("summaries", {}), tally.scalars.whole * skips_own
        with run.streams.without_trace():
            summaries = tally.figures.summaries(tally.pieces, earlier, skip)
        tally.pieces, run.memory.data_checksum = [], self._checksum()
        is_due = self.is_due(run.position.rows == 0)
        run.memory.unlogged = {
            "summaries": summaries,
            "figures": {},
            "lr": self.lr,
            "is_due": is_due,
        }
        tally.report(run.memory.unlogged["figures"], summaries)

    def _checksum(self) -> int:
        name = "" if self.tally.penalty is None else name_of(self.tally.penalty)
        return data_checksum(name, self.tally.data, getattr(self.validation, "data", None))

    def _model_checksum(self) -> int:
        """Of the model, and of a few rows' loss, which shows a new setting inside a function."""
        run, data, loss = self.run, self.tally.data, 0.0
        if isinstance(data, Block):
            with suppress(Exception), run.streams.for_trial():  # the step reports any failure
                output, target = trial_batch(run.model, data, spread_rows(data, 8))
                extra = penalty_of(self.tally.penalty, run.model, 8)
                loss = run.objective.measure(output, target, None, extra)[0].item()
        # The loss is rounded, since another CPU may give other last bits.
        text = f"{loss:.4g} {[type(module).__name__ for module in run.model.modules()]}"
        return checksum([[*text.encode()], *(t.raw for _, t in run.model.named_tensors())])


def _parts(run: Run) -> tuple[object, ...]:
    return run.model, run.optimizer, run.schedule, run.clip_norm, run.clip_value, run.ema
