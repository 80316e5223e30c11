"""The functions that are compiled: all that happens to one batch.

They take what they use as arguments, never the Trainer, whose history changes all the time.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ..compiler import Jitted, jit
from ..data import Layout
from ..nn import Module, Parameter
from ..nn.losses import expected_total
from ..optim import Optimizer, Schedule, clip_grad_norm_, clip_grad_value_
from ..tensor import Tensor, ancestry, no_grad, setting
from .averaging import Average
from .metrics import Rows
from .objective import Objective, Penalty, Scalars, flatten
from .prediction import evaluate_forward, forward_rows


class UntrainedError(ValueError):
    """The loss depends on a Parameter that nothing would train."""


def train_step(
    model: Module,
    objective: Objective,
    scalars: Scalars,
    layout: Layout,
    penalty: Penalty | None,
    mean_weights: Sequence[Tensor] | None,
    inner_weights: Tensor | None,
    whole_set: tuple[int, float] | None,
    left_out: list[Tensor],
    optimizer: Optimizer | None,
    schedule: Schedule | None,
    clip_norm: float | None,
    clip_value: float | None,
    average: Average | None,
    ema: float,
    *batch: Any,
) -> Rows:
    """`left_out` are the Tensors that get a gradient, and that this step is meant not to move.

    For L-BFGS there is no `optimizer`, and `whole_set` gives the rows and the weight of all the
    data. The step then only adds its batch's share to the gradient.
    """
    inputs, target, weights = layout.unpack(batch)
    count = len(flatten(target)[0])
    total_rows, weight = whole_set or (count, count if weights is None else weights.sum())
    output = forward_rows(model, inputs)
    extra = penalty_of(penalty, model, weight)
    with setting(expected_total, None if inner_weights is None else _running_totals(inner_weights)):
        loss, rows = objective.measure(output, target, weights, extra, mean_weights, scalars)
    known = {*map(id, left_out), *map(id, () if optimizer is None else optimizer.parameters)}
    for node in ancestry(loss):
        if isinstance(node, Parameter) and id(node) not in known:
            raise UntrainedError(
                f"the loss depends on a Parameter of shape {node.shape} that the optimizer does "
                "not hold: keep it in the model, or freeze it with requires_grad = False"
            )
    if optimizer is None:
        (loss * (count / total_rows)).backward()
        return rows
    loss.backward()
    if clip_value is not None:
        clip_grad_value_(optimizer.parameters, clip_value)
    if clip_norm is not None:
        clip_grad_norm_(optimizer.parameters, clip_norm)
    optimizer.step()
    if average is not None:
        average.update(ema)
    if schedule is not None and schedule.interval == "step":
        schedule.step()
    # With no gradient left alive, the compiler need not write any to memory.
    optimizer.zero_grad()
    for tensor in left_out:
        tensor.grad = None
    return rows


def evaluation_step(
    model: Module, objective: Objective, scalars: Scalars, layout: Layout, *batch: Any
) -> Rows:
    inputs, target, weights = layout.unpack(batch)
    output = evaluate_forward(model, inputs)
    with no_grad():
        return objective.measure(output, target, weights, None, None, scalars)[1]


_TRAIN, _EVALUATE = jit(train_step), jit(evaluation_step)


class Steps:
    """One Trainer's compiled steps. Trainers of one shape share their programs."""

    def __init__(self) -> None:
        warned: set[str] = set()  # a forward that cannot be compiled is one warning, not two
        self.train = _TRAIN.sibling("fit", warned)
        self.evaluate = _EVALUATE.sibling("evaluate", warned)
        self.vetted: dict[Jitted, object] = {}  # the program of each step when it was last vetted


def _running_totals(seen: Tensor) -> Callable[[Tensor, int], Tensor]:
    """For the weighted means that a loss of the user's own takes, whose weights only it knows.

    Each in turn has a row of `seen`, with the sum of all its weights so far, and their number.
    """
    rows = iter(range(len(seen)))

    def expected(total: Tensor, count: int) -> Tensor:
        if total.requires_grad or (row := next(rows, None)) is None:
            return total
        with no_grad():
            seen[row, 0] += total.astype(seen.dtype)
            seen[row, 1] += count
            return (seen[row, 0] / seen[row, 1] * count).astype(total.dtype)

    return expected


def penalty_of(penalty: Penalty | None, model: Module, weight: Tensor | float) -> Tensor | None:
    if penalty is None:
        return None
    value = penalty(model, weight)
    if not isinstance(value, Tensor) or value.ndim:
        raise ValueError(f"penalty must return a Tensor that holds a scalar, not {value!r:.60}")
    return value
