"""What is timed besides training, and the form in which a contender offers its work."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.storage import Array
from .workloads import Workload


@dataclass(frozen=True)
class Trial:
    """A contender that is ready to be timed."""

    run: Callable[[], object]
    answer: Callable[[], float]  # the loss as it stands, or a checksum of the result
    count: int = 1  # the steps or ops in one run


def computation(run: Callable[[], Any], count: int = 1) -> Trial:
    """A trial whose `run` returns the same array each time."""

    def checksum() -> float:
        values = np.abs(np.asarray(run(), np.float64)).ravel()
        return float(np.average(values, weights=np.arange(values.size) % 7 + 1))

    return Trial(run, checksum, count)


@dataclass(frozen=True)
class Product:
    """(m, k) @ (k, n). `layout` has a "T" for each operand that is stored transposed."""

    m: int
    k: int
    n: int
    dtype: str
    layout: str

    def __str__(self) -> str:
        return f"{self.m}x{self.k}x{self.n} {self.dtype} {self.layout}"

    @property
    def flops(self) -> float:
        return 2 * self.m * self.k * self.n

    def operands(self) -> list[Array]:
        rng = np.random.default_rng(0)
        a, b = rng.standard_normal((self.m, self.k)), rng.standard_normal((self.k, self.n))
        return [
            x.astype(self.dtype, order="F" if letter == "T" else "C")
            for x, letter in zip((a, b), self.layout, strict=True)
        ]


@dataclass(frozen=True)
class Activation:
    function: str
    size: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.function} {self.size} {self.dtype}"

    def operand(self) -> Array:
        return np.random.default_rng(0).normal(0, 3, self.size).astype(self.dtype)


@dataclass(frozen=True)
class Prediction:
    """The outputs of a workload's untrained model for its first rows."""

    workload: Workload
    rows: int

    def __str__(self) -> str:
        return "-".join(map(str, self.workload.layers))

    @property
    def flops(self) -> float:
        return 2 * self.rows * self.workload.weight_count

    def inputs(self) -> Array:
        return self.workload.data()[0][: self.rows]


@dataclass(frozen=True)
class Chain:
    """The gradient of a long chain of ops on four numbers: all overhead and no arithmetic."""

    ops: int = 300

    def __str__(self) -> str:
        return f"{self.ops} ops on 4 numbers, forward and backward; time for one op"

    def operand(self) -> Array:
        return np.linspace(0.1, 0.4, 4, dtype=np.float32)

    def apply(self, x: Any, tanh: Callable[[Any], Any]) -> Any:
        y = x
        for _ in range(self.ops // 3):
            y = tanh(y * x + x)
        return y.sum()


@dataclass(frozen=True)
class ScalarNetwork:
    """A ReLU network's squared error and its gradient, one number at a time."""

    workload: Workload

    def __str__(self) -> str:
        layers = "-".join(map(str, self.workload.layers))
        return f"{layers} on {self.workload.rows} rows, forward and backward"

    def trial(self, value: type) -> Trial:
        """The same program for any class with the interface of micrograd's `Value`."""
        X, y = (array.tolist() for array in self.workload.data())
        matrices = [matrix.T.tolist() for matrix in self.workload.weights()]

        def gradient() -> list[float]:
            layers = [[[value(w) for w in [0.0, *unit]] for unit in units] for units in matrices]
            loss = value(0.0)
            for row, (target,) in zip(X, y, strict=True):
                x = [value(feature) for feature in row]
                for units in layers:
                    z = [sum((w * v for w, v in zip(u[1:], x, strict=True)), u[0]) for u in units]
                    x = [v.relu() for v in z]
                loss = loss + (z[0] - target) ** 2
            loss.backward()
            return [w.grad for units in layers for unit in units for w in unit]

        return computation(gradient)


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
