"""What an MLP estimator does between two epochs: shuffle, record, slow down, or stop."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..kernels.storage import Array
from ..optim import Optimizer
from ..optim.patience import Patience
from ..tensor import Tensor
from ..training import Callback, Trainer, predict
from .base import Dataset

_SLOWEST_RATE = 1e-6  # "adaptive" gives up here


class Epochs(Callback):
    """One call of `fit` or `partial_fit`. Whatever outlasts the call is kept on the estimator."""

    def __init__(
        self,
        mlp: Any,
        rows: Array,
        batch_size: int,
        weights: Array | None,
        validation: Dataset | None,
        generator: np.random.RandomState,
    ) -> None:
        self.mlp, self.rows, self.batch_size = mlp, rows, batch_size
        self.weights, self.validation, self.generator = weights, validation, generator
        self.best_state: dict[str, Array] | None = None

    def row_order(self, epochs_done: int) -> Array:
        if self.mlp.shuffle:
            self.generator.shuffle(self.rows)
        return self.rows

    def on_train_begin(self, trainer: Trainer) -> None:
        mlp = self.mlp
        mlp.n_iter_ = 0
        if not hasattr(mlp, "loss_curve_"):
            mlp.loss_curve_, mlp._stalled = [], 0
            mlp.best_loss_ = mlp.best_validation_score_ = None
            mlp.validation_scores_ = mlp.validation_loss_curve_ = None
        if self.validation is not None and mlp.validation_scores_ is None:
            mlp.validation_scores_, mlp.validation_loss_curve_ = [], []
            mlp.best_validation_score_, mlp._best_validation_loss = -math.inf, math.inf
        if mlp.early_stopping:
            self.best_state = trainer.model.state_dict()
        elif mlp.best_loss_ is None:
            mlp.best_loss_ = math.inf

    def on_row_losses(self, trainer: Trainer, losses: Array) -> None:
        self.mlp.loss_ = trainer.logs["loss"]
        if self.weights is not None:
            # Weights apply within a batch. Between batches, only their sizes count.
            weights = self.weights[self.rows].astype(np.float64)
            starts = np.arange(0, len(weights), self.batch_size)
            totals = np.add.reduceat(weights, starts)
            means = np.add.reduceat(losses * weights, starts) / np.where(totals, totals, 1)
            self.mlp.loss_ = float(means @ np.diff(starts, append=len(weights))) / len(weights)

    def on_epoch_end(self, trainer: Trainer, logs: dict[str, float]) -> None:
        mlp = self.mlp
        mlp.n_iter_ += 1
        mlp.t_ += len(self.rows)
        mlp.loss_curve_.append(mlp.loss_)
        if mlp.verbose:
            print(f"Iteration {mlp.n_iter_}, loss = {mlp.loss_:.8f}")
        if self.validation is not None:
            watched = self._validate(trainer, self.validation)
        if not mlp.early_stopping:
            watched = self._patience(1, mlp.best_loss_), mlp.loss_
            mlp.best_loss_ = min(mlp.best_loss_, mlp.loss_)
        patience, value = watched
        if patience.offer(value) and mlp.early_stopping:
            self.best_state = None  # so that there is never more than one copy
            self.best_state = trainer.model.state_dict()
        mlp._stalled = patience.stalled
        self._adjust(trainer)

    def record_divergence(self) -> None:
        """Count the epoch in which the weights overflowed, as one that has no loss or score."""
        mlp = self.mlp
        mlp.n_iter_, mlp.t_, mlp.loss_ = mlp.n_iter_ + 1, mlp.t_ + len(self.rows), math.nan
        for curve in (mlp.loss_curve_, mlp.validation_scores_, mlp.validation_loss_curve_):
            curve.append(math.nan)

    def on_train_end(self, trainer: Trainer) -> None:
        if self.best_state is not None:
            trainer.model.load_state_dict(self.best_state)

    def _patience(self, sign: int, best: float) -> Patience:
        return Patience(sign, self.mlp.tol, creeping=True, best=best, stalled=self.mlp._stalled)

    def _validate(self, trainer: Trainer, data: Dataset) -> tuple[Patience, float]:
        """Record the score and the loss. Returns the one to stop on, after its record so far."""
        mlp = self.mlp
        output = predict(trainer.model, data.X)
        losses = mlp._loss()(Tensor(output), Tensor(data.target)).numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            loss = float(np.average(losses, weights=data.weights))
            score = mlp._score(output, data) if math.isfinite(loss) else math.nan
        mlp.validation_scores_.append(score)
        mlp.validation_loss_curve_.append(loss)
        if mlp.verbose:
            print(f"Validation score: {score:f}, loss: {loss:.8f}")
        best_score, best_loss = mlp.best_validation_score_, mlp._best_validation_loss
        mlp.best_validation_score_ = max(best_score, score)
        mlp._best_validation_loss = min(best_loss, loss)
        if mlp.stop_on == "loss":
            return self._patience(1, best_loss), loss
        return self._patience(-1, best_score), score

    def _adjust(self, trainer: Trainer) -> None:
        mlp, optimizer = self.mlp, trainer.optimizer
        assert isinstance(optimizer, Optimizer)
        mode = mlp.learning_rate if mlp.solver == "sgd" else "constant"
        if mode == "invscaling":
            optimizer.lr = mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t
        if mlp._stalled <= mlp.n_iter_no_change:
            return
        if mode == "adaptive" and optimizer.lr > _SLOWEST_RATE:
            optimizer.lr /= 5
            mlp._stalled = 0
        else:
            trainer.stop_training = True
        if mlp.verbose:
            action = "stopping" if trainer.stop_training else f"the rate is now {optimizer.lr:g}"
            print(f"Over {mlp.n_iter_no_change} epochs gained less than tol={mlp.tol:g}: {action}.")
