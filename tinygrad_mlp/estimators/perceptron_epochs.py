"""What the Perceptron does between two epochs. Each class against the rest stops on its own."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from ..kernels import door
from ..kernels.storage import Array
from ..training import Callback, Trainer, predict
from .base import Dataset
from .perceptron_rule import Criterion, Rule


class PerceptronEpochs(Callback):
    """One call of `fit` or `partial_fit`.

    The Trainer's epochs are stretches of ours, short enough for the penalties to wait until the end
    of each. There is one stretch in an epoch unless a penalty needs more.
    """

    def __init__(
        self,
        perceptron: Any,
        trainer: Trainer,
        rows: Array,
        validation: Dataset | None,
        seed: int,
    ) -> None:
        self.perceptron, self.rows, self.validation, self.seed = perceptron, rows, validation, seed
        self.model = trainer.model
        self.rule = cast(Rule, trainer.optimizer)
        self.criterion = cast(Criterion, trainer.loss)
        period = len(rows) if self.rule.settles_each_row else self.rule.settings.period
        self.stretch = int(min(period, len(rows)))
        self.stretches = -(-len(rows) // self.stretch)
        self.start = self.epochs = 0

        columns = self.criterion.totals.size
        self.best = np.full(columns, np.inf)
        self.stalled = np.zeros(columns, int)
        self.learning = np.ones(columns, bool)
        self.kept: list[tuple[Array, list[Array]]] = []  # columns, as they were when they stopped

    def row_order(self, epochs_done: int) -> Array:
        if self.start == 0 and self.perceptron.shuffle:
            door.shuffle(self.rows, self.seed, self.epochs)
        return self.rows[self.start : self.start + self.stretch]

    def on_train_begin(self, trainer: Trainer) -> None:
        self.rule.restart()
        self.criterion.totals[...] = 0.0
        self.settled_at = trainer.steps_done
        trainer.skip_rest_of_epoch()

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> None:
        self._settle(trainer)
        self.start += self.stretch
        if self.start < len(self.rows):
            return
        self.start, self.epochs = 0, self.epochs + 1
        perceptron = self.perceptron
        costs = self._losses() if self.validation is None else -self._scores(self.validation)
        if perceptron.verbose:
            name = "loss" if self.validation is None else "validation score"
            print(f"Epoch {self.epochs}, mean {name} = {abs(costs.mean()):.6f}")
        if perceptron.tol is None:
            return
        self.stalled = (self.stalled + 1) * (costs > self.best - perceptron.tol)
        np.minimum(self.best, costs, out=self.best)
        done = self.learning & (self.stalled >= perceptron.n_iter_no_change)
        if done.any():
            self.learning &= ~done
            trainer.stop_training = not self.learning.any()
            if not trainer.stop_training:
                self.kept.append((done, [p.raw[..., done] for p in self.rule.parameters]))

    def on_train_end(self, trainer: Trainer) -> None:
        self._settle(trainer)  # Ctrl-C may have come in the middle of a stretch
        for columns, arrays in self.kept:
            for parameter, values in zip(self.rule.parameters, arrays, strict=True):
                parameter.data[..., columns] = values

    def _settle(self, trainer: Trainer) -> None:
        rows, self.settled_at = trainer.steps_done - self.settled_at, trainer.steps_done
        if rows and not self.rule.settles_each_row:
            self.rule.settle(rows)

    def _losses(self) -> Array:
        totals, weight = self.criterion.totals.raw, self.rule.parameters[0].raw
        losses = totals[0] / len(self.rows)
        self.criterion.totals[...] = 0.0
        settings = self.rule.settings
        if settings.l2:
            losses += 0.5 * settings.l2 * np.einsum("ij,ij->j", weight, weight)
        if settings.l1:
            losses += settings.l1 * np.abs(weight).sum(axis=0)
        return losses

    def _scores(self, data: Dataset) -> Array:
        """The accuracy of each column on its own question."""
        is_own = data.target[:, :1] == self.criterion.classes.raw
        right = (predict(self.model, data.X) > 0) == is_own
        return np.average(right, axis=0, weights=data.weights)
