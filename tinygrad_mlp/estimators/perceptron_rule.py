"""The perceptron rule as a model, a loss and an optimizer, for a Trainer at one row a batch.

Each column of the weights is one class against the rest. All of them learn in the same step.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .. import nn, optim
from ..kernels.storage import Array
from ..state import buffer
from ..tensor import Tensor, maximum, minimum, no_grad, where

_SMALLEST_SCALE = 1e-9  # keeps the stored weights, and the rate that moves them, within float32


class Settings(NamedTuple):
    """All that is fixed in a compiled step."""

    rate: float
    bias_rate: float
    l1: float
    l2: float
    l1_period: int  # the rows between two applications of the L1 penalty

    @property
    def decay(self) -> float:
        """What the L2 penalty multiplies the weights by, at each row."""
        return max(1 - self.rate * self.l2, _SMALLEST_SCALE)

    @property
    def period(self) -> float:
        """The most rows that may pass between two calls of `Rule.settle`."""
        rows = math.log(_SMALLEST_SCALE) // math.log(self.decay) if self.decay < 1 else math.inf
        return min(rows, self.l1_period if self.l1 else math.inf)


class Scaled(nn.Module):
    """A Linear whose true weights are `scale * weight`, so that they all decay in one product."""

    def __init__(self, linear: nn.Linear, decays: bool) -> None:
        self.weight, self.bias = linear.parameters()
        self.scale = buffer((), np.float64, 1) if decays else None

    def forward(self, x: Any) -> Tensor:
        if isinstance(x, Tensor) and self.weight.shape[1] == 1:
            # A matmul would add the terms one after another, and a sum adds many at a time.
            product = (x * self.weight.T).sum(axis=1, keepdims=True)
        else:
            product = x @ self.weight
        if self.scale is not None:
            product = product * self.scale.astype(product.dtype)
        return product + self.bias.reshape(1, -1)  # so that one row's gradient needs no sum


class Criterion:
    """max(0, -sign * score) for each column, where the sign is 1 for the column's own class.

    A target holds the row's class, and then its weight if it has one. `totals` adds up the
    unweighted loss of each column.
    """

    def __init__(self, classes: Array, dtype: np.dtype) -> None:
        shape = (1, len(classes))
        self.classes = buffer(shape, dtype, classes)
        self.own_gain, self.other_gain = buffer(shape, dtype), buffer(shape, dtype)
        self.totals = buffer(shape, dtype)

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        with no_grad():
            is_own = target[:, :1] == self.classes
            shortfall = where(is_own, -output, output)
            self.totals += shortfall.relu()
            slope = where(is_own, self.own_gain, self.other_gain)
            if target.shape[1] == 2:
                slope = slope * target[:, 1:]
            # A score of exactly 0 is a mistake, or zero weights would never start to learn.
            slope = slope * (shortfall >= 0)
        values = output * slope
        return values.reshape(-1) if values.size == 1 else values.sum(axis=1)

    def weigh(self, own: Array, other: float) -> None:
        """Set how much a mistake counts on a row of the column's own class, and on any other."""
        self.own_gain[...], self.other_gain[...] = -own, other


class Rule(optim.Optimizer):
    """SGD, with penalties that leave alone the weights of a row's zeros until `settle`."""

    def __init__(self, model: Scaled, settings: Settings) -> None:
        super().__init__(model.parameters(), settings.rate)
        self.settings, self.scale = settings, model.scale
        self.settles_each_row = settings.period == 1
        if settings.l1:
            self.owed = buffer((), np.float64)  # what L1 would have taken from an endless weight
            self.moved = buffer(model.weight.shape, model.weight.dtype)  # what it did to each

    def step(self) -> None:
        weight, bias = self.parameters
        assert weight.grad is not None and bias.grad is not None
        with no_grad():
            rate: Any = self.settings.rate
            if self.scale is not None:
                # The gradient has one factor of the old scale. The step must be over the new one.
                decayed = self.scale * self.settings.decay
                rate = (rate / (self.scale * decayed)).astype(weight.dtype)
                self.scale[...] = decayed
            weight -= rate * weight.grad
            if self.settings.bias_rate:
                bias -= self.settings.bias_rate * bias.grad
        if self.settles_each_row:
            self.settle(1)

    def settle(self, rows: int) -> None:
        """Make the stored weights the true ones, `rows` rows after the last time."""
        weight = self.parameters[0]
        with no_grad():
            if self.scale is not None:
                weight *= self.scale.astype(weight.dtype)
                self.scale[...] = 1.0
            if self.settings.l1:
                # The cumulative penalty of Tsuruoka, Tsujii and Ananiadou: it never crosses zero.
                self.owed += self.settings.rate * self.settings.l1 * rows
                owed, unpenalised = self.owed.astype(weight.dtype), weight - self.moved
                lowered, raised = maximum(unpenalised - owed, 0.0), minimum(unpenalised + owed, 0.0)
                weight[...] = where(weight > 0, lowered, raised)
                self.moved[...] = weight - unpenalised

    def restart(self) -> None:
        if self.settings.l1:
            self.owed[...] = self.moved[...] = 0.0
