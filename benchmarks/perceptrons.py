"""`nn.Perceptron` against Rosenblatt's rule in NumPy."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn
from tinygrad_mlp.bench.tasks import Trial
from tinygrad_mlp.kernels.storage import Array


@dataclass(frozen=True)
class Perceptron:
    """One epoch of Rosenblatt's rule, with targets that no weights fit, so it never converges."""

    features: int
    outputs: int
    rows: int = 5000

    def __str__(self) -> str:
        return f"{self.features}-{self.outputs}, Rosenblatt's rule; time for one row"

    def data(self) -> tuple[Array, Array]:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((self.rows, self.features), np.float32)
        signal = X @ rng.standard_normal((self.features, self.outputs)) / self.features**0.5
        return X, (signal + rng.normal(0, 0.1, signal.shape) > 0).astype(np.float32)

    def score(self, predictions: Array) -> float:
        return float(np.mean(predictions != self.data()[1]))


def fit(task: Perceptron) -> Trial:
    model, (X, y) = nn.Perceptron(task.features, task.outputs), task.data()
    run = partial(model.fit, X, y, epochs=5, lr=1.0)
    return Trial(run, lambda: task.score(tm.predict(model, X)), 5 * task.rows)


def numpy_fit(task: Perceptron) -> Trial:
    X, y = task.data()
    inputs = np.hstack([X, np.ones_like(X[:, :1])])  # the last weight is the bias
    weights = np.zeros((task.outputs, task.features + 1), X.dtype)

    def epoch() -> None:
        for x, target in zip(inputs, y.astype(bool), strict=True):
            fired = weights.dot(x) >= 0
            for unit in (fired != target).nonzero()[0]:
                weights[unit] -= x if fired[unit] else -x

    return Trial(epoch, lambda: task.score(inputs @ weights.T >= 0), task.rows)
