"""One output of a model with its loss and metrics, and what those imply about its meaning."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..arguments import check_choice
from ..data import Goal, Task, checked_weights
from ..kernels.storage import Array
from ..nn.losses import LOSSES, builtin_name, class_logits, cross_entropy, terms_of
from ..tensor import Tensor, check_logits, logits_of, one_hot
from .metrics import METRICS, WITH_GAPS, Metric, as_numbers
from .scikit import ScikitMetric, is_scikit_learns

Function = Callable[..., Any]

_TASKS = {
    "cross_entropy": Task.CLASSES,
    "binary_cross_entropy_with_logits": Task.BINARY_LOGITS,
    "binary_cross_entropy": Task.BINARY_PROBABILITIES,
}


class Head:
    """`key` picks this output and its target from several. `weight` is its loss's share."""

    is_multi_label = False  # whether the user's own loss was last trained on such targets

    def __init__(
        self,
        loss: str | Function,
        metrics: Sequence[str | Function],
        key: int | str | None = None,
        weight: float = 1.0,
    ) -> None:
        self.key, self.weight = key, weight
        prefix = "" if key is None else f"{key}_" if isinstance(key, str) else f"output_{key}_"
        self.loss_name = prefix + "loss"
        self.loss = loss if callable(loss) else LOSSES[check_choice("loss", loss, LOSSES)]
        if (builtin := builtin_name(self.loss)) is None:
            _check_argument_order(self.loss)
        self.task = Task.UNKNOWN if builtin is None else _TASKS.get(builtin, Task.REGRESSION)
        options = getattr(self.loss, "keywords", {}) if builtin else {}
        # Whether the loss is known to be a mean of terms, of which each belongs to one row.
        self.has_terms = builtin is not None and options.get("reduction") != "sum"
        self.class_weight = options.get("class_weight") if self.has_terms else None
        self.from_logits = options.get("from_logits")
        # Whether a right output is near its target, as a probability is and a logit is not.
        self.aims_at_one = self.from_logits is False or self.task in (
            Task.BINARY_PROBABILITIES,
            Task.REGRESSION,
        )
        self.assumes_logits = self.task is Task.CLASSES and self.from_logits is None
        self._loss_of_logits = partial(cross_entropy, **options | {"from_logits": True})
        if options.get("axis") not in (None, -1):
            raise ValueError("a Trainer takes classes on the last axis: transpose the output")

        self.names: list[str] = []  # of all the metrics, in the order given
        self.builtin_metrics: dict[str, Metric] = {}
        self.own_metrics: dict[str, Function] = {}
        table = WITH_GAPS if self.task is Task.UNKNOWN else METRICS
        for metric in metrics:
            if not callable(metric):
                name = prefix + check_choice("a metric", metric, METRICS)
                self.builtin_metrics[name] = table[metric]
            elif is_scikit_learns(metric):
                name = prefix + name_of(metric)
                self.own_metrics[name] = ScikitMetric(metric, self.task, self.aims_at_one)
            else:
                _check_argument_order(metric)
                self.own_metrics[name := prefix + name_of(metric)] = metric
            self.names.append(name)
        # Precision, recall and F1 need the same numbers from each row, which are kept once.
        builtins = self.builtin_metrics.values()
        self.class_readers = tuple({m.rows: 0 for m in builtins if m.classifies})
        self.error_readers = tuple({m.rows: 0 for m in builtins if not m.classifies})

    def goal(self) -> Goal:
        classifies, keeps_form = bool(self.class_readers), bool(self.own_metrics)
        needs_all = classifies or ScikitMetric in map(type, self.own_metrics.values())
        allows_gaps = self.task is Task.UNKNOWN and not needs_all
        return Goal(self.task, self.loss, classifies, allows_gaps, keeps_form)

    def pick(self, values: Any) -> Any:
        """This head's part of all the outputs, or of all the targets."""
        return values if self.key is None else values[self.key]

    def terms(self, output: Any, target: Any, rows: int) -> tuple[Tensor, Tensor | None]:
        """The loss, as a scalar or with a row first, and the class weights that are in it."""
        loss = self.loss
        if self.assumes_logits and logits_of(output, "softmax") is None:
            loss = self._loss_of_logits  # `vet` has looked once, so no step needs to
        if self.has_terms:
            return terms_of(loss, output, target)
        values = loss(output, target)
        if not isinstance(values, Tensor):
            raise TypeError(f"a loss must return a Tensor, not a {type(values).__name__}")
        return one_a_row(values, rows, "a loss"), None

    def class_weights(self, target: Array, are_labels: bool) -> Array:
        """The mean of each row's class weights, as `terms` gives them."""
        table = checked_weights(self.class_weight, "class_weight", np.dtype(np.float64))
        try:
            if self.task is Task.CLASSES:
                weights = table[target] if are_labels else target @ table
            else:
                weights = table[0] + target * (table[1] - table[0])
        except (IndexError, ValueError):
            raise ValueError(f"class_weight has {len(table)} weights: not one a class") from None
        return weights.reshape(len(target), -1).mean(axis=1)

    def probabilities(self, output: Tensor) -> Tensor:
        if (
            self.task is Task.BINARY_PROBABILITIES
            or self.from_logits is False
            or (not self.from_logits and behind(output)[0])
        ):
            return output
        if self.task is Task.REGRESSION:
            raise ValueError(
                "a model that is trained on a regression loss, with no final Softmax or Sigmoid, "
                "gives no probabilities: use tm.predict"
            )
        binary = self.task is Task.BINARY_LOGITS or output.shape[1:] in ((), (1,))
        return output.sigmoid() if binary or self.is_multi_label else output.softmax()

    def note_targets(self, target: Array, dtype: np.dtype) -> None:
        """Under the user's own loss, only the targets tell a sigmoid's logits from a softmax's."""
        are_rows = self.reads_both_ways(target.shape, dtype)
        self.is_multi_label = are_rows and bool((abs(target.sum(axis=-1) - 1) > 0.02).any())

    def check_logits(self, output: Tensor) -> None:
        """Refuse rows that would go through a softmax, but are plainly probabilities already."""
        if output.shape[1:] in ((), (1,)) or self.is_multi_label or behind(output)[0]:
            return
        if self.assumes_logits:
            class_logits(output)
        elif self.task is Task.UNKNOWN:
            check_logits(
                output,
                "the outputs are taken for logits, but these rows are probabilities already: use "
                "tm.predict, or train with partial(nn.cross_entropy, from_logits=False)",
            )

    def error_columns(self, output: Tensor, target: Tensor) -> list[Tensor]:
        """What "mae" and its like need. A classifier's errors are those of its probabilities."""
        if self.task not in (Task.REGRESSION, Task.UNKNOWN):
            output = self.probabilities(output)
        if self.task is Task.CLASSES and target.ndim < output.ndim:
            target = one_hot(target, output.shape[-1], dtype=output.dtype)
        return [column for read in self.error_readers for column in read(output, target)]

    def reads_both_ways(self, shape: tuple[int, ...], dtype: np.dtype) -> bool:
        """Whether such targets may be multi-label or one-hot, which only the whole set shows."""
        return self.task is not Task.CLASSES and dtype.kind == "f" and shape[1:] not in ((), (1,))

    def class_columns(self, output: Tensor, target: Tensor) -> list[Tensor]:
        """What "accuracy" and its like need.

        If it `reads_both_ways`, that is followed by whether each row has one class, and by what
        they need if all do.
        """
        if target.ndim < output.ndim:
            return self._read(output, target)
        if self.task is Task.CLASSES:
            return self._read(output, target.argmax(axis=-1))
        scores, threshold = logits_of(output, "sigmoid"), 0.0
        if scores is None:
            scores, threshold = output, 0.5 * self.aims_at_one
        if not self.reads_both_ways(target.shape, target.dtype):
            return self._read(scores.reshape(-1, 1), target.reshape(-1, 1), threshold)
        has_one_class = as_numbers(target > 0.5, scores).sum(axis=-1) == 1
        if self.task is Task.UNKNOWN:  # a distribution need have no share over a half
            has_one_class = has_one_class | ((target.sum(axis=-1) - 1).abs() < 1e-3)
        by_class = self._read(output, target.argmax(axis=-1))
        return [*self._read(scores, target, threshold), has_one_class, *by_class]

    def _read(self, scores: Tensor, target: Tensor, threshold: float = 0.0) -> list[Tensor]:
        return [c for read in self.class_readers for c in read(scores, target, threshold)]


def one_a_row(values: Any, rows: int, what: str) -> Tensor:
    """The result of a loss or a metric of the user's own, as a Tensor."""
    values = values if isinstance(values, Tensor) else Tensor(values, dtype=np.float64)
    if values.shape not in ((), (rows,), (rows, 1)):
        raise ValueError(
            f"{what} must return a scalar or one value a row, "
            f"but it returned shape {values.shape} for {rows} rows"
        )
    return values


def name_of(function: Function) -> str:
    function = function.func if isinstance(function, partial) else function
    return getattr(function, "__name__", type(function).__name__)


def behind(tensor: Tensor) -> tuple[str | None, Tensor]:
    """The softmax or sigmoid that gave `tensor` and its logits, or else None and `tensor`."""
    for kind in ("softmax", "sigmoid"):
        if (logits := logits_of(tensor, kind)) is not None:
            return kind, logits
    return None, tensor


def _check_argument_order(function: Function) -> None:
    if next(iter(inspect.signature(function).parameters), None) == "y_true":
        raise ValueError(
            f"{name_of(function)} takes y_true first, but a loss or a metric is called as "
            "f(output, target): swap its arguments"
        )
