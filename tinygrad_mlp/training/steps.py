"""The functions that are compiled: all that happens to one batch.

They take what they use as arguments, never the Trainer, whose history changes all the time.
A batch is the model's inputs, then the target, then the weights if it is `weighted`.
"""

from typing import Any

from ..nn import Module
from ..optim import Optimizer, Schedule, clip_grad_norm_, clip_grad_value_
from ..tensor import Tensor, no_grad
from .metrics import Rows
from .objective import Objective, Penalty
from .prediction import evaluate_forward, forward_rows


def train_step(
    model: Module,
    objective: Objective,
    penalty: Penalty | None,
    bystanders: list[Tensor],
    optimizer: Optimizer,
    schedule: Schedule | None,
    clip_norm: float | None,
    clip_value: float | None,
    weighted: bool,
    *batch: Any,
) -> Rows:
    """`bystanders` are the parameters of the model that the optimizer does not hold."""
    inputs, target, weights = _unpack(batch, weighted)
    extra = None if penalty is None else _penalty(penalty, model, _weight(target, weights))
    loss, rows = objective.measure(forward_rows(model, inputs), target, weights, extra)
    loss.backward()
    if clip_value is not None:
        clip_grad_value_(optimizer.parameters, clip_value)
    if clip_norm is not None:
        clip_grad_norm_(optimizer.parameters, clip_norm)
    optimizer.step()
    if schedule is not None and schedule.interval == "step":
        schedule.step()
    # With no gradient left alive, the compiler need not write any to memory.
    optimizer.zero_grad()
    for parameter in bystanders:
        parameter.grad = None
    return rows


def gradient_step(
    model: Module,
    objective: Objective,
    penalty: Penalty | None,
    total_weight: float,
    weighted: bool,
    *batch: Any,
) -> Rows:
    """Add this batch's share to the gradient of the loss over the whole data."""
    inputs, target, weights = _unpack(batch, weighted)
    extra = None if penalty is None else _penalty(penalty, model, total_weight)
    loss, rows = objective.measure(forward_rows(model, inputs), target, weights, extra)
    (loss * (_weight(target, weights) / total_weight)).backward()
    return rows


def evaluation_step(model: Module, objective: Objective, weighted: bool, *batch: Any) -> Rows:
    inputs, target, weights = _unpack(batch, weighted)
    output = evaluate_forward(model, inputs)
    with no_grad():
        return objective.measure(output, target, weights)[1]


def _unpack(
    batch: tuple[Any, ...], weighted: bool
) -> tuple[tuple[Any, ...], Tensor, Tensor | None]:
    return (batch[:-2], batch[-2], batch[-1]) if weighted else (batch[:-1], batch[-1], None)


def _weight(target: Tensor, weights: Tensor | None) -> Tensor | int:
    return len(target) if weights is None else weights.sum()


def _penalty(penalty: Penalty, model: Module, weight: Tensor | float) -> Tensor:
    value = penalty(model, weight)
    if not isinstance(value, Tensor) or value.ndim:
        raise ValueError(f"penalty must return a Tensor that holds a scalar, not {value!r:.60}")
    return value
