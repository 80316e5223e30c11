"""The training loop: one call of `Trainer.fit`, once its arguments have been checked."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from time import monotonic

import numpy as np

from ..data import Block, Stream
from ..kernels.door import total
from ..optim import LBFGS, ReduceLROnPlateau
from .callbacks import Callback
from .checks import check_nothing_is_left_untrained, checksum_of
from .divergence import DivergenceError, LossWatch, check_weights, diverged
from .evaluation import Evaluation, rows_of
from .interrupts import HeldInterrupt
from .objective import Penalty
from .place import RowOrder
from .progress import ProgressBar
from .run import Run
from .scalars import treatment_of
from .steps import UntrainedError
from .tally import Piece, Tally, join
from .weighting import MeanWeights

# Short epochs pause for the progress bar as often as a long one does.
_PAUSE_SECONDS = 0.05


@dataclass
class Fitting:
    """Runs whole blocks of steps in compiled code, and comes back to Python only for a check.

    A check sums up the steps since the last one, validates, extends the history and calls the
    callbacks. There is one after each epoch, or every `validate_every` steps. A fit that ends
    between two gets an extra one, which is `cut_short` and has no effect on the rest of the run.
    """

    run: Run
    data: Block | Stream
    validation: Block | Stream | None
    dtype: np.dtype
    epochs: int | None
    max_steps: int | None
    validate_every: int | None
    shuffle: bool
    row_order: RowOrder | None
    penalty: Penalty | None
    callbacks: list[Callback]
    verbose: bool

    def __post_init__(self) -> None:
        run = self.run
        self.epoch = run.epochs_done + 1
        self.first_step = run.steps_done
        self.last_epoch = run.epochs_done + (self.epochs or math.inf)
        self.last_step = run.steps_done + (self.max_steps or math.inf)
        self.pause_at = monotonic() + _PAUSE_SECONDS
        self.interrupt = HeldInterrupt()
        self.mean_weights = MeanWeights(run, self.data, self.dtype)
        self.tally: Tally | None = None  # made when the first batch has come
        self.watch: LossWatch | None = None
        self.logged = 0  # how many of the tally's pieces are in an extra entry already
        self.lr: float | None = None  # the rate at the start of this entry
        self.block_start: int | None = None  # the steps that were done before the running block
        # Whether only compiled steps run between two blocks, so that nothing can change the model.
        self.undisturbed = not (
            self.callbacks
            or self.row_order
            or Stream in (type(self.data), type(self.validation))
            or any(head.own_metrics or not head.has_terms for head in run.objective.heads)
            or (run.schedule is not None and run.schedule.interval == "epoch")
            or isinstance(run.optimizer, LBFGS)
        )
        self.evaluation = self.validation and Evaluation(
            run, self.validation, "val_", self.undisturbed
        )

    def train(self) -> None:
        run = self.run
        if isinstance(self.data, Block):
            self._prepare(self.data)
        self.bar = self._bar() if self.verbose else None
        # Telling data apart takes time, so a fit does it only if there is something to remember.
        remembers = isinstance(self.data, Stream) or isinstance(run.optimizer, LBFGS)
        if remembers or self.callbacks or run.memories or run.unlogged:
            run.open_memories(checksum_of(self.data, self.validation))
        self.resumed, run.unlogged = run.unlogged, {}
        run.stop_training = False
        run.optimizer.zero_grad()
        begun: list[Callback] = []
        with self.interrupt, run.generator.as_default():
            try:
                with run.drawing_aside():
                    for callback in self.callbacks:
                        callback.on_train_begin(run)
                        begun.append(callback)
                self._put_savers_after_memories()
                self._train_to_the_end()
            except DivergenceError:
                self.tally, self.resumed = None, {}
                self._end(begun)
                run.forget()
                raise
            except BaseException:
                self._end(begun)
                raise
            self._end(begun)

    def _put_savers_after_memories(self) -> None:
        callbacks = self.callbacks
        end = max(
            (
                i + 1
                for i, each in enumerate(callbacks)
                if self.run.has_memory(each) and not each.saves_trainer
            ),
            default=0,
        )
        callbacks[:end] = sorted(callbacks[:end], key=lambda callback: callback.saves_trainer)

    def _train_to_the_end(self) -> None:
        run = self.run
        if self.resumed.get("is_due") and isinstance(self.data, Block):
            self._tally_for(self.data)
            self._check()  # it was interrupted
        while run.epochs_done < self.last_epoch and not self._stopped():
            self._run_epoch()
        if self.tally is not None and len(self.tally.pieces) > self.logged:
            self._check(cut_short=True)
        check_weights(run.optimizer.parameters, self.epoch, run.steps_done)

    def _end(self, begun: list[Callback]) -> None:
        run = self.run
        self._remember_unlogged()
        self.tally = None  # it refers back to `self`, and the cycle would keep the data alive
        run.optimizer.zero_grad()
        if run.place.order is not None:
            run.place.order = run.place.order.copy()  # the user may go on to shuffle theirs
        if self.bar is not None:
            self.bar.close(run.steps_done, self.epoch, run.figures())
        try:
            if begun:
                with run.drawing_aside():
                    for callback in begun:
                        callback.on_train_end(run)
        finally:
            run.close_memories()

    def _prepare(self, block: Block) -> None:
        """Try the model and the loss on some rows of `block`: the data, or its first batch."""
        run = self.run
        with run.drawing_aside():
            if not run.vetted:
                check_nothing_is_left_untrained(run, block, self.penalty)
            # A later fit needs that trial only if its step turns out to have changed.
            self.known_captures = run.steps.train.captures if run.vetted else None
            run.vetted = True
            rows = rows_of(self.data, block)
            self.treatment = treatment_of(run.model, run.objective, block, rows, True, run.by_row)
        self.prepared_for = run.objective

    def _tally_for(self, block: Block) -> Tally:
        run = self.run
        if self.tally is not None:
            if self.tally.objective is not run.objective:
                self.mean_weights = MeanWeights(run, self.data, self.dtype)
            self.watch, self.logged = None, 0
        if getattr(self, "prepared_for", None) is not run.objective:
            self._prepare(block)
        step = run.steps.gradient if isinstance(run.optimizer, LBFGS) else run.steps.train
        self.tally = tally = Tally(
            step, run.objective, self.treatment, block, "", self.penalty is not None,
            on_progress=self._advance, undisturbed=self.undisturbed,
        )  # fmt: skip
        resumed, self.resumed = self.resumed, {}
        if resumed.get("meaning") == self._meaning_of_columns():
            tally.pieces, self.logged, self.lr = [resumed["columns"]], 1, resumed["lr"]
        return tally

    def _meaning_of_columns(self) -> str:
        return repr((self.run.objective.names, *self.treatment.scalars, self.penalty is not None))

    def _remember_unlogged(self) -> None:
        """Keep what the rows since the last regular entry gave, for the fit that completes it."""
        run, tally = self.run, self.tally
        run.unlogged = self.resumed
        # An iterator may never end, and then its rows would pile up from fit to fit.
        if (
            tally is None
            or not tally.pieces
            or (run.place.kind == "iterator" and not self.validate_every)
        ):
            return
        columns = join(tally.pieces)
        if list not in map(type, columns):
            if run.data_checksum is None or not self.callbacks:
                run.data_checksum = checksum_of(self.data, self.validation)
            is_due = self._check_is_due() if self.validate_every else run.place.rows == 0
            meaning = self._meaning_of_columns()
            run.unlogged = {"columns": columns, "meaning": meaning, "lr": self.lr, "is_due": is_due}

    def _stopped(self) -> bool:
        if self.interrupt.is_pending:
            self.interrupt.release()
        return self.run.stop_training or self.run.steps_done >= self.last_step

    def _check_is_due(self) -> bool:
        return self.validate_every is not None and self.run.steps_done % self.validate_every == 0

    def _run_epoch(self) -> None:
        run, place, data = self.run, self.run.place, self.data
        self.epoch = run.epochs_done + 1
        if isinstance(run.optimizer, LBFGS):
            self._search(run.optimizer)
        else:
            blocks: Iterable[Block]
            if isinstance(data, Stream):
                blocks = place.rest_of_batches(data, run.steps_done, run.drawing_for_batch)
            else:
                seed = run.seed if self.shuffle else None
                blocks = place.rest_of_rows(data, self.epoch, seed, self.row_order)
                blocks = self._cut(blocks) if self.max_steps or self.validate_every else blocks
            for block in blocks:
                self._train(block)
                if place.is_at_end():
                    break  # the check that is due must find the epoch closed
                if self._check_is_due():
                    self._check()
                if self._stopped():
                    return
            if self.watch is not None and self.watch.over:
                self._judge(is_whole_epoch=True)
            if place.kind == "iterator":
                run.weights_seen = []
            place.start_afresh()
        run.epochs_done += 1
        schedule = run.schedule
        if (
            schedule
            and schedule.interval == "epoch"
            and not isinstance(schedule, ReduceLROnPlateau)
        ):
            schedule.step()
        if self.validate_every is None or self._check_is_due():
            self._check()

    def _cut(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The rest of this epoch, cut wherever a check or the last step is due."""
        run = self.run
        for whole in blocks:
            rest: Block | None = whole
            while rest is not None:
                steps = min(self.last_step - run.steps_done, rest.steps)
                if every := self.validate_every:
                    steps = min(steps, every - run.steps_done % every)
                block, rest = rest.cut(int(steps) * rest.batch_size)
                yield block

    def _train(self, block: Block) -> None:
        run, tally, weights = self.run, self.tally, self.mean_weights
        if tally is None or tally.objective is not run.objective:
            tally, weights = self._tally_for(block), self.mean_weights
        if run.schedule is not None and not tally.pieces:
            self.lr = run.optimizer.lr
        seen = weights.count(block) if weights.is_running else run.weights_seen
        args = (
            run.model, run.objective, tally.scalars, self.penalty, weights.tensors, run.left_out,
            run.optimizer, run.schedule, run.clip_norm, run.clip_value, block.layout,
        )  # fmt: skip
        self.block_start = start = run.steps_done
        try:
            losses = tally.add(block, args)[0]
        except UntrainedError:
            held = [*map(id, run.optimizer.parameters)]
            run.pair()  # a callback may have replaced a layer
            if tally.rows_added or held == [*map(id, run.optimizer.parameters)]:
                raise
            self._train(block)
            tally.rows_added, start = 0, run.steps_done
            return
        finally:
            rows, self.block_start = tally.rows_added, None
            run.steps_done = max(run.steps_done, start - (-rows // block.batch_size))
            if rows:
                run.place.rows += rows
                run.place.batches += 1
                run.weights_seen = seen
        if (watch := self.watch) is None:
            watch = self.watch = LossWatch(run.objective.task, losses[: block.batch_size])
            step = run.steps.train
            if self.known_captures not in (None, step.captures if step.program else -1):
                with run.drawing_aside():
                    check_nothing_is_left_untrained(run, block, self.penalty)
        if not abs(total(losses)) < watch.limit and watch.see(losses, block, start):
            self._diverge(*watch.first)
        if monotonic() >= self.pause_at:
            self._pause()

    def _advance(self, steps: int) -> None:
        """In the middle of a block, of which `steps` are done."""
        if self.block_start is not None:
            self.run.steps_done = self.block_start + steps
        self._pause()
        self.interrupt.release()

    def _search(self, optimizer: LBFGS) -> None:
        """For L-BFGS an epoch is one step, which goes over the whole data many times."""
        run, data, tally = self.run, self.data, self.tally
        assert isinstance(data, Block)
        if tally is None or tally.objective is not run.objective:
            tally = self._tally_for(data)
        if any(
            head.loss_name in tally.scalars.whole + tally.scalars.summed
            for head in run.objective.heads
        ):
            data = replace(data, batch_size=data.rows)  # it is no mean of the batches' losses
        args = (
            run.model, run.objective, tally.scalars, self.penalty, self.mean_weights.tensors,
            data.rows, data.total_weight(), data.layout,
        )  # fmt: skip
        earlier, loss = tally.pieces, math.nan

        def loss_with_gradient() -> float:
            nonlocal loss
            tally.pieces = [*earlier]
            for block in data.converted():
                tally.add(block, args)
            self._advance(0)
            loss = tally.loss(join(tally.pieces[len(earlier) :]))
            return loss

        try:
            # The last point that was tried is not always the one that was kept.
            if optimizer.step(loss_with_gradient) != loss:
                loss_with_gradient()
        except BaseException:
            tally.pieces = earlier
            raise
        finally:
            for tensor in run.left_out:
                tensor.grad = None
        run.steps_done += 1
        if not math.isfinite(loss):
            self._diverge(loss, run.steps_done)

    def _judge(self, is_whole_epoch: bool) -> None:
        watch = self.watch
        assert watch is not None
        if watch.has_run_away(self.run.place.rows, is_whole_epoch):
            self._diverge(*watch.first)
        if is_whole_epoch:
            watch.over = 0

    def _diverge(self, loss: float, step: int) -> None:
        if step == self.first_step + 1:
            what = f"the loss was {loss} before this fit had changed anything"
            raise diverged(what, self.epoch, step)
        raise diverged(f"the loss became {loss:.3g}", self.epoch, step)

    def _check(self, cut_short: bool = False) -> None:
        run, tally = self.run, self.tally
        if tally is None or not tally.pieces:
            return
        if self.watch is not None and self.watch.over:
            self._judge(is_whole_epoch=False)
        logs: dict[str, float] = {}
        pieces = tally.pieces[self.logged :] if cut_short else tally.pieces
        if self.evaluation is None and not tally.scalars.whole:
            tally.report(logs, pieces)
        else:
            with run.drawing_aside():
                tally.report(logs, pieces)
                if self.evaluation is not None:
                    self.evaluation.report(logs)
        if self.lr is not None:
            logs["lr"] = self.lr
        run.history.append(logs, self.epoch, run.steps_done)
        run.logs = logs
        if cut_short:
            self._remember_unlogged()  # a callback may save the run
        else:
            tally.pieces, self.logged = [], 0
            if isinstance(run.schedule, ReduceLROnPlateau):
                run.schedule.step(logs[run.schedule.monitor])
        if self.callbacks:
            self._call_back(logs, pieces, cut_short)

    def _call_back(self, logs: dict[str, float], pieces: list[Piece], cut_short: bool) -> None:
        run = self.run
        losses = np.concatenate([piece[0] for piece in pieces])  # a copy, which they may keep
        before = run.model, run.optimizer, run.schedule, run.clip_norm, run.clip_value
        run.cut_short = cut_short
        try:
            with run.drawing_aside():
                for callback in self.callbacks:
                    callback.on_row_losses(run, losses)
                    callback.on_epoch_end(run, logs)
        finally:
            run.cut_short = False
        if before != (run.model, run.optimizer, run.schedule, run.clip_norm, run.clip_value):
            run.check_settings()

    def _bar(self) -> ProgressBar:
        run, data, steps = self.run, self.data, self.max_steps
        if self.epochs and isinstance(data, Block):
            each = 1 if isinstance(run.optimizer, LBFGS) else data.steps
            resumed = run.place.rows if run.place.length == data.rows else 0
            in_all = self.epochs * each - resumed // data.batch_size
            steps = min(steps or in_all, in_all)
        last_epoch = self.epochs and run.epochs_done + self.epochs
        return ProgressBar(run.steps_done, steps, last_epoch)

    def _pause(self) -> None:
        self.pause_at = monotonic() + _PAUSE_SECONDS
        if self.bar is not None:
            self.bar.update(self.run.steps_done, self.epoch, self.run.figures())
