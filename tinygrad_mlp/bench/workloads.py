"""Training jobs, described apart from any library, with their data and starting weights."""

import os
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from .. import datasets
from ..kernels.storage import Array

_ZERO_PIXELS = {"mnist": 0.81, "fashion_mnist": 0.5}
_SCORED_ROWS = 512


@dataclass(frozen=True)
class Workload:
    """An MLP and how to train it. A hidden layer is linear, norm, activation, dropout."""

    layers: tuple[int, ...]
    batch: int
    steps: int  # in one epoch
    optimizer: str = "sgd"
    rate: float = 0.01
    source: str = "random"  # or "xor", "mnist", "fashion_mnist"
    epochs: int = 5  # in one call of `fit`
    activation: str = "relu"
    loss: str = "cross_entropy"
    norm: str | None = None
    dropout: float = 0.0
    dtype: str = "float32"
    validated: bool = False  # with a metric, and a validation set a quarter of the training set

    def __str__(self) -> str:
        parts = ["-".join(map(str, self.layers)), f"batch {self.batch}", self.optimizer]
        if self.validated:
            parts += [self.activation, self.loss, self.dtype]
            parts += [f"{self.norm} norm"] * bool(self.norm) + ["dropout"] * bool(self.dropout)
            parts += [f"{self.epochs} epochs of {self.steps:,} step{'s' * (self.steps > 1)}"]
        return ", ".join(parts)

    @property
    def rows(self) -> int:
        return self.batch * self.steps

    @property
    def validation_rows(self) -> int:
        return max(1, self.rows // 4) if self.validated else 0

    @property
    def metric(self) -> str:
        return "accuracy" if "cross_entropy" in self.loss else "mae"

    @property
    def weight_count(self) -> int:
        return sum(n_in * n_out for n_in, n_out in pairwise(self.layers))

    @property
    def flops(self) -> float:
        """The dense products of one step, with its share of the validation."""
        backward = 2 * self.weight_count - self.layers[0] * self.layers[1]
        forward_rows = self.batch + self.validation_rows / self.steps
        return 2 * (forward_rows * self.weight_count + self.batch * backward)

    def shortened(self, steps: int = 100) -> "Workload":
        """The same job on its first rows, for a slow contender: a step costs the same."""
        return replace(self, steps=min(self.steps, max(steps, -(-_SCORED_ROWS // self.batch))))

    def weights(self) -> list[Array]:
        """Glorot matrices of shape (n_in, n_out). Biases start at zero."""
        rng = np.random.default_rng(0)
        return [
            (rng.random(shape, np.dtype(self.dtype)) * 2 - 1) * (6 / sum(shape)) ** 0.5
            for shape in pairwise(self.layers)
        ]

    def data(self) -> tuple[Array, Array]:
        return _data(self, self.rows, seed=1)

    def validation_data(self) -> tuple[Array, Array] | None:
        return _data(self, self.validation_rows, seed=2) if self.validated else None

    def batches(self) -> list[tuple[Array, Array]]:
        X, y = self.data()
        return list(zip(np.split(X, self.steps), np.split(y, self.steps), strict=True))

    def scored_inputs(self) -> Array:
        return self.data()[0][:_SCORED_ROWS]

    def score(self, outputs: Array) -> float:
        """The loss of a model's outputs on `scored_inputs()`, by one formula for all contenders.

        The outputs are without dropout, and batch norm uses these rows' own statistics: the
        running ones lag for many steps, which would hide what a short run has learnt.
        """
        z, y = np.asarray(outputs, np.float64), self.data()[1][:_SCORED_ROWS]
        if self.loss == "cross_entropy":
            return float(np.mean(np.logaddexp.reduce(z, axis=1) - z[np.arange(len(y)), y]))
        if self.loss == "binary_cross_entropy":
            return float(-np.log(np.where(y, z, 1 - z).clip(1e-30)).mean())
        if self.loss == "binary_cross_entropy_with_logits":
            return float(np.mean(np.logaddexp(0, z) - y * z))
        error = np.abs(z - y)
        huber = np.where(error < 1, error**2 / 2, error - 0.5)
        return float({"mse": error**2, "mae": error, "huber": huber}[self.loss].mean())


def has_real_images() -> bool:
    return bool(os.environ.get("TINYGRAD_MLP_DATA"))


@lru_cache(maxsize=2)
def _data(workload: Workload, rows: int, seed: int) -> tuple[Array, Array]:
    """Inputs and targets. Fewer rows give a prefix of the same data."""
    rng, dtype = np.random.default_rng(seed), np.dtype(workload.dtype)
    n_in, n_out = workload.layers[0], workload.layers[-1]
    if workload.source in _ZERO_PIXELS and has_real_images():
        (images, labels), _ = getattr(datasets, workload.source)()
        return np.divide(images[:rows].reshape(rows, -1), 255, dtype=dtype), labels[:rows].astype(
            int
        )

    X = rng.random((rows, n_in), dtype)
    X *= 2
    X -= 1
    if workload.source == "xor":
        return X, (X[:, 0] * X[:, 1] < 0).astype(int)
    teacher = np.random.default_rng(3).standard_normal((n_in, n_out), dtype)
    signal = X @ teacher * (3 / n_in) ** 0.5
    if workload.source in _ZERO_PIXELS:  # as many zeros as the real images: our kernels skip them
        X -= 2 * _ZERO_PIXELS[workload.source] - 1
        X.clip(0, 1, out=X)
    # Lopsided targets give even a deep, narrow network something that it learns in a few steps.
    if workload.loss == "cross_entropy":
        signal[:, 0] += 3 * workload.validated + 1
        return X, signal.argmax(axis=1)
    return X, (signal > 1.5).astype(dtype) if workload.metric == "accuracy" else signal + 3


WORKLOADS = {
    "xor": Workload((2, 8, 2), 4, 1000, "sgd", 0.1, "xor"),
    "tabular": Workload((30, 100, 2), 200, 200, "adam", 0.001),
    "mnist": Workload((784, 128, 64, 10), 128, 468, "adam", 0.001, "mnist"),
    "fashion": Workload((784, 300, 100, 10), 32, 1500, "sgd", 0.01, "fashion_mnist"),
    "fashion8": Workload((784, 300, 100, 10), 8, 6000, "sgd", 0.001, "fashion_mnist"),
    "wide": Workload((9, 1024, 1024, 2048, 2048, 2048, 2), 128, 4, "sgd", 0.01),
}
