"""A loss and metrics, and what they imply about the meaning of a model's outputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

from ..arguments import check_choice
from ..nn.losses import LOSSES, reduce_loss
from ..tensor import Tensor, logits_of, no_grad
from .metrics import METRICS, Metric, Rows, as_numbers, check_one_a_row, mean_by_row, users_metric
from .prediction import plain

Function = Callable[..., Any]
Penalty = Callable[[Any, Any], Tensor]


class Task(Enum):
    CLASSES = auto()
    BINARY_LOGITS = auto()
    BINARY_PROBABILITIES = auto()
    REGRESSION = auto()
    UNKNOWN = auto()  # the loss is the user's own


_TASKS = {
    "cross_entropy": Task.CLASSES,
    "binary_cross_entropy_with_logits": Task.BINARY_LOGITS,
    "binary_cross_entropy": Task.BINARY_PROBABILITIES,
}


class Objective:
    """Measures a batch inside the compiled step, and sums up an epoch outside it."""

    def __init__(self, loss: str | Function, metrics: Sequence[str | Function]) -> None:
        self.loss = loss if callable(loss) else LOSSES[check_choice("loss", loss, LOSSES)]
        function = self.loss.func if isinstance(self.loss, partial) else self.loss
        name = next((name for name, known in LOSSES.items() if known is function), None)
        if name is None:
            _check_argument_order(self.loss)
        self.task = Task.UNKNOWN if name is None else _TASKS.get(name, Task.REGRESSION)
        options = getattr(self.loss, "keywords", {})
        self.by_element = name is not None and not {"reduction", "class_weight"} & {*options}

        self.metrics: dict[str, Metric] = {}
        for metric in metrics:
            if callable(metric):
                _check_argument_order(metric)
                name, entry = _name_of(metric), users_metric(metric)
            else:
                name = check_choice("a metric", metric, METRICS)
                entry = METRICS[name]
            if name in ("loss", "lr", *self.metrics):
                raise ValueError(f"each metric needs a name of its own, but {name!r} is taken")
            self.metrics[name] = entry
        # Precision, recall and F1 need the same numbers from each row, which are kept once.
        distinct = {metric.rows: metric for metric in self.metrics.values()}.values()
        self.class_readers = [metric for metric in distinct if metric.classifies]
        self.other_readers = [metric for metric in distinct if not metric.classifies]

    def measure(
        self, output: Any, target: Tensor, weights: Tensor | None, penalty: Tensor | None = None
    ) -> tuple[Tensor, Rows]:
        """The loss of a batch, and by row: the loss, the weight if any, and what metrics need."""
        values = self._losses(output, target, weights)
        loss = reduce_loss(values, "mean", weights) if values.ndim else values
        with no_grad():
            row_losses = mean_by_row(values) if values.ndim else values.broadcast_to((len(target),))
            rows = [row_losses if penalty is None else row_losses + penalty]
            rows += [] if weights is None else [weights]
            rows += [row for metric in self.other_readers for row in metric.rows(output, target)]
            rows += self._class_rows(output, target) if self.class_readers else []
        return loss if penalty is None else loss + penalty, tuple(map(plain, rows))

    def places(self) -> tuple[dict[str, slice], int, dict[str, slice]]:
        """Where each metric's columns are among the loss and what `measure` gave for the metrics.

        Then the place of the column, if there is one, that says which targets are one-hot, and
        where the metrics' columns are if they all are.
        """

        def lay_out(readers: list[Metric], start: int) -> tuple[dict[str, slice], int]:
            found = {}
            for reader in readers:
                found[reader.rows] = slice(start, start := start + reader.width)
            return {
                name: found[m.rows] for name, m in self.metrics.items() if m.rows in found
            }, start

        usual, end = lay_out(self.other_readers + self.class_readers, 1)
        return usual, end, usual | lay_out(self.class_readers, end + 1)[0]

    def probabilities(self, output: Tensor) -> Tensor:
        if self.task is Task.BINARY_PROBABILITIES or any(
            logits_of(output, kind) is not None for kind in ("softmax", "sigmoid")
        ):
            return output
        if self.task is Task.REGRESSION:
            raise ValueError(
                "a model that is trained on a regression loss, with no final Softmax or Sigmoid, "
                "gives no probabilities: use tm.predict"
            )
        binary = self.task is Task.BINARY_LOGITS or output.shape[1:] in ((), (1,))
        return output.sigmoid() if binary else output.softmax()

    def _losses(self, output: Any, target: Tensor, weights: Tensor | None) -> Tensor:
        if self.by_element:
            return self.loss(output, target, reduction="none")
        values = self.loss(output, target)
        if not isinstance(values, Tensor):
            raise TypeError(f"a loss must return a Tensor, not a {type(values).__name__}")
        check_one_a_row(values, len(target), "a loss")
        if weights is not None and values.ndim == 0:
            raise ValueError("to be weighted, a loss must return one value a row, not a scalar")
        return values

    def _class_rows(self, output: Tensor, target: Tensor) -> list[Tensor]:
        def read(scores: Tensor, target: Tensor) -> list[Tensor]:
            return [row for metric in self.class_readers for row in metric.rows(scores, target)]

        if target.ndim < output.ndim:
            return read(output, target)
        if self.task is Task.CLASSES:
            return read(output, target.argmax(axis=-1))
        scores = logits_of(output, "sigmoid")
        if scores is None:
            aims_at_one = self.task in (Task.BINARY_PROBABILITIES, Task.REGRESSION)
            scores = output - 0.5 if aims_at_one else output
        if scores.shape[1:] in ((), (1,)):
            return read(scores.reshape(-1, 1), target.reshape(-1, 1))
        # Only the whole epoch shows if the targets are multi-label or one-hot, so keep both.
        one_hot = as_numbers(target > 0.5, scores).sum(axis=-1) == 1
        return [*read(scores, target), one_hot, *read(output, target.argmax(axis=-1))]


def _name_of(function: Function) -> str:
    function = function.func if isinstance(function, partial) else function
    return getattr(function, "__name__", type(function).__name__)


def _check_argument_order(function: Function) -> None:
    if next(iter(inspect.signature(function).parameters), None) == "y_true":
        raise ValueError(
            f"{_name_of(function)} takes y_true first, but a loss or a metric is called as "
            "f(output, target): swap its arguments"
        )
