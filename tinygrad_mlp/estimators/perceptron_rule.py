"""The perceptron rule, as a compiled step on one row.

Each column of the weights is one class against the rest. All of them learn in the same step.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..compiler import jit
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
        """The most rows that may pass between two calls of `PerceptronRule.apply_penalties`."""
        rows = math.log(_SMALLEST_SCALE) // math.log(self.decay) if self.decay < 1 else math.inf
        return min(rows, self.l1_period if self.l1 else math.inf)


def row_targets(codes: Array, weights: Array | None, by_class: Array) -> Array:
    """What `learn` needs to know of each row. `by_class` has a weight for each class.

    With two classes that is the sign of a wrong score, and with more it is the class. Unless all
    rows weigh the same, the slopes of the loss follow: in the row's own column, and in the others.
    """
    is_binary = len(by_class) == 2
    first = 1 - 2 * codes if is_binary else codes
    if weights is None and (by_class == 1).all():
        return first[:, None].astype(by_class.dtype)
    weights = np.ones(len(codes)) if weights is None else weights
    own = by_class[codes] * weights
    slopes = [first * own] if is_binary else [-own, weights]
    return np.column_stack([first, *slopes]).astype(by_class.dtype)


class PerceptronRule:
    """SGD on max(0, -sign * score), where the sign is 1 in the column of the row's own class.

    The penalties wait for `apply_penalties`, so that a step leaves alone the weights of a row's
    zeros. Until then the true weights are `scale * weight`, and they all decay in one product.
    """

    def __init__(self, linear: nn.Linear, settings: Settings) -> None:
        self.weight, self.bias = linear.parameters()
        self.settings, shape = settings, (1, linear.n_out)
        self.classes = buffer(shape, linear.dtype, np.arange(linear.n_out))
        self.losses = buffer(shape, linear.dtype)  # the sum for each column, with no weights
        self.scale = buffer((), np.float64, 1) if settings.decay < 1 else None
        if settings.l1:
            self.owed = buffer((), np.float64)  # what L1 would have taken from an endless weight
            self.moved = buffer(self.weight.shape, linear.dtype)  # what it did to each weight

    def scores(self, x: Any) -> Tensor:
        if isinstance(x, Tensor) and self.weight.shape[1] == 1:
            # A matmul would add the terms one after another, and a sum adds many at a time.
            product = (x * self.weight.T).sum(axis=1, keepdims=True)
        else:
            product = x @ self.weight
        if self.scale is not None:
            product = product * self.scale.astype(product.dtype)
        return product + self.bias.reshape(1, -1)  # so that one row's gradient needs no sum

    def slopes(self, scores: Tensor, target: Tensor) -> Tensor:
        """The derivative of the weighted loss by each score. It adds to `losses`."""
        if scores.shape[1] == 1:
            sign, slope = target[:, :1], target[:, -1:]
        else:
            is_own = target[:, :1] == self.classes
            sign = slope = 1 - 2 * is_own.astype(scores.dtype)
            if target.shape[1] > 1:
                slope = where(is_own, target[:, 1:2], target[:, 2:])
        shortfall = sign * scores
        self.losses += shortfall.relu()
        # A score of exactly 0 is a mistake, or zero weights would never start to learn.
        return slope * (shortfall >= 0)

    def descend(self) -> None:
        weight, bias = self.weight, self.bias
        assert weight.grad is not None and bias.grad is not None
        rate: Any = self.settings.rate
        if self.scale is not None:
            # The gradient has one factor of the old scale. The step must be over the new one.
            decayed = self.scale * self.settings.decay
            rate = (rate / (self.scale * decayed)).astype(weight.dtype)
            self.scale[...] = decayed
        weight -= rate * weight.grad
        if self.settings.bias_rate:
            bias -= self.settings.bias_rate * bias.grad
        weight.grad = bias.grad = None

    def apply_penalties(self, rows: int) -> None:
        """Make the stored weights the true ones, `rows` rows after the last time."""
        weight = self.weight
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
        self.weight.grad = self.bias.grad = None
        self.losses[...] = 0.0
        if self.settings.l1:
            self.owed[...] = self.moved[...] = 0.0

    def mean_losses(self, rows: int) -> Array:
        """Each column's loss over the last `rows` rows, with its penalty. A new sum starts."""
        losses, weight, settings = self.losses.raw[0] / rows, self.weight.raw, self.settings
        self.losses[...] = 0.0
        if settings.l2:
            losses += 0.5 * settings.l2 * np.einsum("ij,ij->j", weight, weight)
        if settings.l1:
            losses += settings.l1 * np.abs(weight).sum(axis=0)
        return losses


@jit
def learn(rule: PerceptronRule, x: Any, target: Tensor) -> None:
    scores = rule.scores(x)
    with no_grad():
        slopes = rule.slopes(scores, target)
    scores.backward(slopes)
    with no_grad():
        rule.descend()
    if rule.settings.period == 1:
        rule.apply_penalties(1)
