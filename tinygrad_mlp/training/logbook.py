"""The entries that a fit adds to the history, and the callbacks that follow each."""

from __future__ import annotations

import numpy as np

from ..data import Block, Stream
from ..optim import LBFGS, ReduceLROnPlateau
from .callbacks import Callback
from .evaluation import Evaluation
from .run import Run
from .tally import Piece, Tally
from .vetting import checksum_of


class Logbook:
    """An entry is due after each epoch, or else after `every` so many steps.

    A fit that ends between two gets an extra one, which is `cut_short`. Its rows are summarised as
    unlogged all the same, so that the next regular entry is that of an unbroken run.
    """

    def __init__(
        self,
        run: Run,
        data: Block | Stream,
        validation: Evaluation | None,
        every: int | None,
        callbacks: list[Callback],
    ) -> None:
        self.run, self.data, self.validation = run, data, validation
        self.every, self.callbacks = every, callbacks
        self.tally: Tally | None = None  # made when the first batch has come
        self._begun: list[Callback] = []
        # Telling data apart takes time, so a fit does it only if there is something to remember.
        remembers = isinstance(data, Stream) or isinstance(run.optimizer, LBFGS)
        if remembers or callbacks or run.memories or run.unlogged:
            run.open_memories(self._checksum())
        self.lr: float | None = run.unlogged.get("lr")  # the rate at the start of this entry

    def begin(self) -> None:
        run, callbacks = self.run, self.callbacks
        if not callbacks:
            return
        with run.streams.for_callbacks(run.steps_done):
            for callback in callbacks:
                callback.on_train_begin(run)
                self._begun.append(callback)
        # A callback that saves the run must find the others' memories up to date.
        remember = [run.has_memory(each) and not each.saves_trainer for each in callbacks]
        end = max((index + 1 for index, does in enumerate(remember) if does), default=0)
        callbacks[:end] = sorted(callbacks[:end], key=lambda callback: callback.saves_trainer)

    def end(self) -> None:
        run = self.run
        self._remember_unlogged()
        self.tally = None  # it refers back to the fit, and the cycle would keep the data alive
        try:
            for callback in self._begun:
                with run.streams.for_callbacks(run.steps_done):
                    callback.on_train_end(run)
        finally:
            run.close_memories()

    def is_due(self, ends_epoch: bool) -> bool:
        return ends_epoch if self.every is None else self.run.steps_done % self.every == 0

    def write(self, epoch: int, cut_short: bool = False) -> None:
        run, tally = self.run, self.tally
        pieces = [] if tally is None else tally.pieces
        logs: dict[str, float] = {}
        if tally is not None and pieces:
            earlier = None if cut_short else run.unlogged.get("summaries")
            if tally.scalars.whole:
                with run.streams.without_trace():
                    tally.report(logs, pieces, earlier)
            else:
                tally.report(logs, pieces, earlier)
        elif run.unlogged and not cut_short:
            logs |= run.unlogged["figures"]
        else:
            return
        if self.validation is not None:
            with run.streams.without_trace():
                self.validation.report(logs)
        if self.lr is not None:
            logs["lr"] = self.lr
        run.history.append(logs, epoch, run.steps_done)
        run.logs = logs
        if cut_short:
            self._remember_unlogged()  # a callback may save the run
        else:
            run.unlogged = {}
            if tally is not None:
                tally.pieces = []
            if run.schedule is not None and isinstance(run.schedule, ReduceLROnPlateau):
                run.schedule.step(logs[run.schedule.monitor])
        if self.callbacks:
            self._call_back(logs, pieces, cut_short)

    def _call_back(self, logs: dict[str, float], pieces: list[Piece], cut_short: bool) -> None:
        run = self.run
        losses = np.concatenate(
            [piece[0] for piece in pieces] or [np.empty(0)]
        )  # a copy, which they may keep
        before = run.model, run.optimizer, run.schedule, run.clip_norm, run.clip_value
        run.cut_short = cut_short
        try:
            with run.streams.for_callbacks(run.steps_done):
                for callback in self.callbacks:
                    callback.on_row_losses(run, losses)
                    callback.on_epoch_end(run, logs)
        finally:
            run.cut_short = False
        if before != (run.model, run.optimizer, run.schedule, run.clip_norm, run.clip_value):
            run.check_settings()

    def _remember_unlogged(self) -> None:
        run, tally = self.run, self.tally
        if tally is None or not tally.pieces:
            return
        # The user's own functions are left out, since one of them may just have failed.
        earlier, figures = run.unlogged.get("summaries", {}), dict[str, float]()
        summaries = tally.summaries(tally.pieces, earlier, skip=tally.scalars.whole)
        tally.report(figures, [], summaries)
        tally.pieces, run.data_checksum = [], self._checksum()
        is_due = self.is_due(run.place.rows == 0)
        run.unlogged = {"summaries": summaries, "figures": figures, "lr": self.lr, "is_due": is_due}

    def _checksum(self) -> int:
        return checksum_of(self.data, getattr(self.validation, "data", None))
