"""scikit-learn's losses, step and optimizers, where they differ from ours.

A loss takes the last layer's values before the output activation, and gives one value a row.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from .. import nn, optim
from ..compiler import jit
from ..optim.optimizer import State
from ..state import buffer
from ..tensor import Tensor, evaluating, no_grad, setting, where

Loss = Callable[[Tensor, Tensor], Tensor]


def softmax_log_loss(output: Tensor, target: Tensor) -> Tensor:
    return nn.cross_entropy(output, target, reduction="none")


def logistic_log_loss(output: Tensor, target: Tensor) -> Tensor:
    return _sum(nn.binary_cross_entropy_with_logits(output, target, reduction="none"))


def squared_error(output: Tensor, target: Tensor) -> Tensor:
    return _mean_with_gradient_of_sum(0.5 * nn.mse(output, target, reduction="none"))


def absolute_error(output: Tensor, target: Tensor) -> Tensor:
    return _mean_with_gradient_of_sum(nn.mae(output, target, reduction="none"))


@dataclass(frozen=True)
class Huber:
    delta: float

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        values = nn.huber(output, target, delta=self.delta, reduction="none")
        return _mean_with_gradient_of_sum(values)


def poisson(output: Tensor, target: Tensor) -> Tensor:
    """Half the Poisson deviance of the mean exp(output)."""
    log_target = where(target > 0, target, 1.0).log()
    return _sum(target * (log_target - output - 1) + output.exp())


def _sum(values: Tensor) -> Tensor:
    return values.reshape(-1) if values.shape[1] == 1 else values.sum(axis=1)


def _mean_with_gradient_of_sum(values: Tensor) -> Tensor:
    total, outputs = _sum(values), values.shape[1]
    return total if outputs == 1 else total - total.detach() * (1 - 1 / outputs)


def l2_penalty(body: Any, batch_weight: Tensor | float) -> Tensor:
    """alpha / 2 times the sum of the squared weights, for each unit of the batch's weight."""
    # Summed by row, the squares are never stored.
    first, *rest = [_sum(x.weight**2).sum() for x in body if isinstance(x, nn.Linear)]
    return sum(rest, first) * (body.alpha * (0.5 / batch_weight))


class StepOptions(NamedTuple):
    """All that is fixed in a compiled step."""

    loss: Loss
    is_penalised: bool
    divides_by_batch_weight: (
        bool  # scikit-learn's rule for sample_weight, which undoes class weights
    )


@jit
def train_step(
    body: Any, optimizer: Any, options: StepOptions, x: Any, target: Tensor, weights: Any = None
) -> Tensor:
    """Learn from one batch. Returns a value for each row, whose mean is the batch's loss."""
    losses, batch_weight = options.loss(body(x), target), cast(Any, len(target))
    if weights is not None and options.divides_by_batch_weight:
        batch_weight = weights.sum()
        batch_weight = where(batch_weight == 0, float("inf"), batch_weight)  # then it costs nothing
        weights = weights * (len(target) / batch_weight)
    losses = losses if weights is None else losses * weights
    penalty = l2_penalty(body, batch_weight) if options.is_penalised else None
    (losses.mean() if penalty is None else losses.mean() + penalty).backward()
    optimizer.step()
    optimizer.zero_grad()
    with no_grad():
        return losses.detach() if penalty is None else losses + penalty


@jit
def evaluate(body: Any, options: StepOptions, x: Any, target: Tensor) -> tuple[Tensor, Tensor]:
    """The values before the output activation, and the loss of each row."""
    with setting(evaluating, True), no_grad():
        output = body(x)
        return output, options.loss(output, target)


class Momentum(optim.SGD):
    """v = momentum * v + lr * g. The rate is inside the velocity, so a new one acts gradually."""

    def update(self, w: Tensor, g: Tensor, state: State, lr: Tensor) -> None:
        if not self.momentum:
            return super().update(w, g, state, lr)
        v = state["velocity"]
        v[...] = self.momentum * v + lr * g
        w -= self.momentum * v + lr * g if self.nesterov else v


class Adam(optim.Adam):
    """Adam that adds epsilon to sqrt(v) before v's correction, not after it."""

    def __init__(
        self, params: Iterable[Tensor], lr: float, betas: tuple[float, float], eps: float
    ) -> None:
        super().__init__(params, lr, betas, eps)
        self.epsilon = buffer((), self.parameters[0].dtype, eps)

    def corrections(self, state: State) -> tuple[Tensor, Tensor]:
        return super().corrections(state)[0], self.epsilon
