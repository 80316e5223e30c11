"""Work that Python drives one small step at a time, and our side of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn
from tinygrad_mlp.bench.ours import build_model, build_optimizer, score
from tinygrad_mlp.bench.tasks import Trial, computation
from tinygrad_mlp.bench.workloads import Workload
from tinygrad_mlp.kernels.storage import Array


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


def eager_step(workload: Workload, compiled: bool = False) -> Trial:
    model = build_model(workload)
    optimizer = build_optimizer(workload, model)
    batches = [(tm.Tensor(x), tm.Tensor(y)) for x, y in workload.batches()]

    def step(x: tm.Tensor, y: tm.Tensor) -> tm.Tensor:
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    function = tm.jit(step) if compiled else step

    def run() -> None:
        for x, y in batches:
            function(x, y)

    return Trial(run, partial(score, workload, model), workload.steps)


jit_step = partial(eager_step, compiled=True)


def chain(task: Chain) -> Trial:
    x = tm.Tensor(task.operand(), requires_grad=True)
    return computation(lambda: tm.grad(task.apply(x, tm.Tensor.tanh), [x])[0], task.ops)


def scalar(task: ScalarNetwork) -> Trial:
    return task.trial(tm.Value)
